// How a rank's data is cut into the messages of its stream.
#pragma once

#include "base/errors.hpp"
#include "stream/sender_protocol.hpp"

namespace verbcast::detail {

inline constexpr std::size_t most_packets_per_chunk = 128;

/// The size of the next message. It has whole packets, so that a fabric can send them as one batch.
inline std::size_t next_chunk(const SendWindow& window, std::size_t unsent) noexcept {
  return std::min(
      unsent, std::min(window.slots() / 4, most_packets_per_chunk) * window.fragment_capacity());
}

/// Little is fed at a time, since the first packets should not wait for a long copy.
inline bool wants_chunks(SenderProtocol& sender) noexcept {
  return sender.window().waiting() < 2 * most_packets_per_chunk || sender.backlog() == 0;
}

inline Error broken_protocol(std::size_t rank) {
  return make_error(Status::system, "what comes from rank {} breaks the team's protocol", rank);
}

}  // namespace verbcast::detail
