// The Unix socket from a sender to a receiver. It hands the ring over, wakes the receiver, and
// tells it when the sender is gone. Its abstract name keeps it within the network namespace.
#pragma once

#include <optional>

#include "fabric/shm/frame.hpp"

namespace verbcast::detail::shm {

struct Note {
  enum class Kind : std::uint32_t { ring = 1, tally = 2, bell = 3 };

  Kind kind = Kind::bell;
  /// A ring's sender; or where the tally is of.
  Destination about{};
  std::uint64_t epoch = 0;
  /// Where to begin in the ring; or how many were sent before the receiver wanted any.
  std::uint64_t number = 0;
};

/// These throw Error.
Fd listen_as(std::uint64_t name);
/// Nothing if the caller is another user.
std::optional<Fd> accept_line(int listener);
/// Nothing if that endpoint is gone.
std::optional<Fd> connect_line(std::uint64_t name);

/// Returns 0 or an errno. `file` goes with it, unless it is -1.
int send_note(int line, const Note& note, int file = -1) noexcept;

struct Heard {
  enum class What : std::uint8_t { note, nothing, end };

  What what = What::nothing;
  Note note{};
  std::optional<Fd> file{};
};
Heard receive_note(int line);

}  // namespace verbcast::detail::shm
