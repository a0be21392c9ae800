// The Unix socket from a sender to a receiver. It hands the ring over, wakes the receiver, and
// tells it when the sender is gone. Its abstract name keeps it within the network namespace.
#pragma once

#include <optional>

#include "fabric/shm/frame.hpp"

namespace verbcast::detail::shm {

struct ControlMessage {
  enum class Kind : std::uint32_t { ring = 1, tally = 2, wake_up = 3 };

  Kind kind = Kind::wake_up;
  /// For `ring`, the ring's sender. For `tally`, the destination whose datagrams it counts.
  Destination about{};
  std::uint64_t epoch = 0;
  /// For `ring`, where to begin reading. For `tally`, how many datagrams were sent before the
  /// receiver joined.
  std::uint64_t number = 0;
};

/// These throw Error.
Fd listen_as(std::uint64_t name);
/// Nothing if the caller is another user.
std::optional<Fd> accept_connection(int listener);
/// Nothing if that endpoint is gone.
std::optional<Fd> connect_to(std::uint64_t name);

/// Returns 0 or an errno. The descriptor `file` is passed along, unless it is -1.
int send_control(int connection, const ControlMessage& message, int file = -1) noexcept;

struct ControlRead {
  enum class What : std::uint8_t { message, nothing, end };

  What what = What::nothing;
  ControlMessage message{};
  std::optional<Fd> file{};
};
ControlRead receive_control(int connection);

}  // namespace verbcast::detail::shm
