// A rank sends large data as a series of messages, its chunks. Both ends can work out their sizes.
#pragma once

#include "stream/send/emitter.hpp"
#include "team/terms.hpp"

namespace verbcast::detail {

/// A chunk is one batch of the sender.
inline constexpr std::size_t packets_per_chunk = Emitter::max_batch;
/// Little goes upward, so that stream has the least window that there is.
inline constexpr std::size_t upward_window = 1;

/// Of all but the last. It fills whole packets, so that a fabric can send them as one batch; and at
/// most a quarter of the window, so that it is copied into the ring and not to the heap.
constexpr std::size_t chunk_size(const TeamTerms& terms, bool upward) noexcept {
  const std::size_t slots = slots_for(upward ? upward_window : terms.window, terms.packet_size);
  return std::min(slots / 4, packets_per_chunk) *
         (terms.packet_size - PacketHeader::size - Symbol::fragment_head);
}

/// Copies a chunk to its place, unless it was received there.
inline void settle_chunk(Bytes chunk, std::byte* place) noexcept {
  if (!chunk.empty() && chunk.data() != place) std::memmove(place, chunk.data(), chunk.size());
}

}  // namespace verbcast::detail
