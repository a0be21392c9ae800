// One join to one group.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include <verbcast/export.h>
#include <verbcast/buffers.hpp>
#include <verbcast/datagram.hpp>
#include <verbcast/group.hpp>

namespace verbcast {

namespace detail {
struct MemberState;
}

/// Made by Endpoint::join(), and used by the thread that owns the endpoint. Destroying it leaves.
/// If the endpoint goes first, or in a forked child, its state is `left` and sends say `closed`.
class VERBCAST_API Membership {
 public:
  enum class State : std::uint8_t {
    joining = 0,  ///< For the first time, or again after a `lost` event.
    joined = 1,
    failed = 2,
    lost = 3,  ///< For good: the group was assigned by a subnet administrator.
    left = 4,
  };

  Membership() noexcept;
  Membership(Membership&& other) noexcept;
  Membership& operator=(Membership&& other) noexcept;
  ~Membership();

  /// Identifies this membership in events. Never 0, and never used again by its endpoint.
  [[nodiscard]] std::uint64_t id() const noexcept;
  [[nodiscard]] State state() const noexcept;
  /// Why it failed, or was lost and is not yet back. Otherwise empty.
  [[nodiscard]] std::string reason() const;
  [[nodiscard]] GroupCounters counters() const noexcept;
  /// Blocks until the join is complete. Throws Error if it failed or has ended, and with timed_out
  /// if it is still pending. The join's event stays in the queue.
  void wait(std::chrono::nanoseconds timeout);
  /// Leaves, or cancels a pending join. Returns at once; a `left` event follows.
  void leave() noexcept;

  /// Once joined, what to tell peers: `any` has become an address, and the settings are those that
  /// differ from the default.
  [[nodiscard]] Group group() const noexcept;
  /// These four are zero until joined. The last three may differ after each `joined` event.
  [[nodiscard]] Gid mgid() const noexcept;
  /// What receivers see as Datagram::source.
  [[nodiscard]] Peer source() const noexcept;
  [[nodiscard]] std::size_t max_payload() const noexcept;
  /// Up to 4 bytes less, on `udp`.
  [[nodiscard]] std::size_t max_payload_with_immediate() const noexcept;

  /// No send blocks. After queue_full, a `writable` event or Endpoint::wait_writable() tells when
  /// to go on. These three copy the payload. A batch of equal sizes is the fastest way to send.
  SendResult send(std::span<const Message> batch) noexcept;
  SendResult send(const Message& message) noexcept { return send({&message, 1}); }
  SendResult send(Bytes payload) noexcept { return send(Message{.payload = payload}); }
  /// Sends loans of this endpoint. Those sent become empty; the rest stay yours.
  SendResult send(std::span<Loan> loans) noexcept;
  SendResult send(Loan& loan) noexcept { return send(std::span(&loan, 1)); }
  /// Sends the pieces that lie within `region` from where they are, and copies any others.
  SendResult send(std::span<const Message> batch, Region& region) noexcept;

 private:
  friend detail::Access;
  std::unique_ptr<detail::MemberState> state_;
};

/// The enumerator's name.
VERBCAST_API const char* to_string(Membership::State state) noexcept;

}  // namespace verbcast
