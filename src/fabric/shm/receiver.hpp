// Reads the rings that senders have handed to an endpoint, and copies out what is for it.
#pragma once

#include <list>
#include <map>
#include <optional>

#include "fabric/fabric.hpp"
#include "fabric/shm/connection.hpp"
#include "fabric/shm/directory.hpp"
#include "runtime/poller.hpp"

namespace verbcast::detail::shm {

class Receiver {
 public:
  /// Throws Error.
  Receiver(Directory& directory, int listener, std::size_t retainable, Counters& counters);

  void join(const Gid& group);
  void leave(const Gid& group) noexcept;

  /// These are as in Fabric.
  std::size_t receive(std::span<Packet> packets, QKey qkey) noexcept;
  bool arm() noexcept;
  [[nodiscard]] int fd() const noexcept { return arrivals_.fd(); }
  [[nodiscard]] SlotPool& pool() noexcept { return *pool_; }

  /// Readable when a sender has gone. Then its ring can be freed, unless it has something for us.
  [[nodiscard]] int departures_fd() const noexcept { return departures_.fd(); }
  void see_to_departures() noexcept;

 private:
  /// The epochs in which a destination is ours.
  struct EpochRange {
    std::uint64_t from = 0;
    std::uint64_t until = UINT64_MAX;
  };
  struct Source {
    explicit Source(Fd socket) : connection(std::move(socket)) {}

    Fd connection;
    std::optional<RingReader> ring;
    Qpn qpn{};
    bool gone = false;
    bool held_back = false;  // Until its endpoint's earlier ring is read.
    std::map<Destination, std::uint64_t> expected;
    // Cached from the last frame that was ours.
    Destination last_to{};
    const EpochRange* last_span = nullptr;
    std::uint64_t* last_expected = nullptr;
  };
  /// A frame that is ours, as it was when its header was copied.
  struct Found {
    FrameHeader header;
    Bytes frame;
  };

  void answer_lines() noexcept;
  void accept();
  void read_control(Source& source);
  void take_control(Source& source, const ControlRead& result);
  void drop_finished() noexcept;

  /// Passes over what is not ours. False if the ring has no more.
  bool find(Source& source, Found& found);
  bool is_ours(Source& source, const FrameHeader& header);
  void refill(QKey qkey);
  void forget_left_groups() noexcept;
  bool next_frame() noexcept;
  std::size_t take_records(std::span<Packet> packets) noexcept;

  Directory& directory_;
  int listener_;
  Counters& counters_;
  Poller arrivals_;
  Poller departures_;
  std::list<Source> sources_;
  std::map<Destination, EpochRange> wanted_;
  std::uint64_t rings_offered_;
  bool any_left_ = false;
  bool any_gone_ = false;
  bool listener_muted_ = false;
  bool armed_ = false;
  bool was_idle_ = true;

  std::shared_ptr<SlotPool> pool_;
  SlotPool::Slot slot_;
  Bytes unread_;
  const std::byte* frame_ = nullptr;  // The header of the frame that `unread_` begins in.
  std::uint32_t left_in_frame_ = 0;
};

}  // namespace verbcast::detail::shm
