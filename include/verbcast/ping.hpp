// Asking which verbcast endpoints are in a group.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <verbcast/export.h>
#include <verbcast/group.hpp>
#include <verbcast/options.hpp>

namespace verbcast {

namespace detail {
struct PingerState;
}

/// One endpoint's answer, for one role that it has in the group.
struct PingAnswer {
  std::uint64_t sequence = 0;  ///< What Pinger::send() returned.
  std::chrono::nanoseconds round_trip{};
  Peer source{};  ///< As Membership::source() there.
  Role role = Role::full;
  QKey qkey{};  ///< Members hear each other only if they have the same.
  std::uint32_t pid = 0;
  std::string host{};             ///< As the member sent it: escape it before you show it.
  std::string program{};          ///< Likewise.
  std::uint32_t max_payload = 0;  ///< As Membership::max_payload() there; 0 if it does not say.
};

/// It does not join the group: pings and answers travel apart from the group's own datagrams, and
/// no program sees them. One thread at a time may use it, and one that was moved from may only be
/// assigned to or destroyed.
class VERBCAST_API Pinger {
 public:
  /// Returns at once. `group` must have an address. Throws Error.
  explicit Pinger(const Group& group, const EndpointOptions& options = {});
  Pinger(Pinger&& other) noexcept;
  Pinger& operator=(Pinger&& other) noexcept;
  ~Pinger();

  /// Blocks until send() can work. Throws Error as Membership::wait() does.
  void wait_ready(std::chrono::nanoseconds timeout);
  /// Sends up to 64 pings as one batch, and returns the last one's number. They count from 1.
  /// Throws Error.
  std::uint64_t send(std::size_t count = 1);
  /// The next answer to one of the last 1,024 pings, waiting up to `timeout` for one. Its round
  /// trip lasts until this call reads it.
  std::optional<PingAnswer> next_answer(std::chrono::nanoseconds timeout = {});

 private:
  std::unique_ptr<detail::PingerState> state_;
};

}  // namespace verbcast
