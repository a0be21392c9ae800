// An endpoint's send path: payload limits, and memory that the fabric may still be reading.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <verbcast/buffers.hpp>
#include <verbcast/event.hpp>

#include "endpoint/member.hpp"
#include "link/uplink.hpp"

namespace verbcast::detail {

/// The state behind a Region, which owns it: a caller's registered memory.
struct RegionAccount {
  std::uint64_t id = 0;
  Bytes memory{};
  std::unique_ptr<Registration> registration{};  ///< If null, its datagrams are copied.
  // Counts of datagrams: handed to the fabric, no longer read by it, and told of in an event.
  std::uint64_t sent = 0;
  std::uint64_t completed = 0;
  std::uint64_t raised = 0;
};

class SendPath {
 public:
  SendPath(Uplink& uplink, std::size_t depth);
  SendPath(const SendPath&) = delete;
  SendPath& operator=(const SendPath&) = delete;
  /// Deregisters every region.
  ~SendPath();

  /// `region` may be null.
  SendResult send(Member& member, std::span<const Message> batch, RegionAccount* region) noexcept;
  SendResult send(Member& member, std::span<Loan> loans) noexcept;
  SendResult reply(const Peer& peer, std::span<const Message> batch) noexcept;

  Loan loan();
  void add(RegionAccount& region, Bytes memory);
  void remove(RegionAccount& region) noexcept;
  /// Frees the loans, and credits the regions, that the fabric has finished with.
  void collect() noexcept;

  /// Whether a `writable` or a `completed` event is due or still to come.
  [[nodiscard]] bool owes_event() const noexcept { return wants_room_ || unraised_ > 0; }
  /// Those events are made on demand, so they never pile up.
  std::optional<Event> due_event() noexcept;
  void mark_raised(const Event& event) noexcept;

  void add_to(Counters& counters) const noexcept;

  /// As in Uplink::User. Whatever was in flight counts as complete.
  void on_closing() noexcept;
  void on_reopened();

 private:
  /// Either a loan or some datagrams of a region, in use until the fabric reaches `mark`.
  struct InFlight {
    std::uint64_t mark = 0;
    Lease loan{};
    RegionAccount* region = nullptr;
    std::size_t datagrams = 0;
  };

  template <typename Send>
  SendResult send_within(PayloadLimits limits, std::span<const Message> batch, GroupCounters* group,
                         Send send) noexcept;
  SendResult send_on(Member& member, std::span<const Message> batch, const Registration* in_place,
                     std::uint32_t most = UINT32_MAX) noexcept;
  void track(InFlight entry) noexcept;
  void collect_until(std::uint64_t mark) noexcept;

  Uplink& uplink_;
  std::size_t depth_;
  std::shared_ptr<SlotPool> loans_;
  std::unique_ptr<Registration> loans_registration_;
  std::map<std::uint64_t, RegionAccount*> regions_;
  std::vector<InFlight> in_flight_;  // A ring.
  std::size_t oldest_ = 0;
  std::size_t tracked_ = 0;
  std::uint64_t unraised_ = 0;
  bool wants_room_ = false;
  std::uint64_t sent_ = 0;
  std::uint64_t sent_bytes_ = 0;
};

}  // namespace verbcast::detail
