// The limits that senders, receivers and teams share.
#pragma once

#include "base/errors.hpp"
#include "driver/endpoint_port.hpp"
#include "stream/wire/control.hpp"

namespace verbcast::detail {

/// Throws Error unless the option is in its range.
inline void check_window(std::size_t window) {
  require_within<std::size_t>("window", window, 0, std::size_t{1} << 30);
}

/// Throws Error unless each option is in its range.
inline void check_stream_options(std::chrono::milliseconds deadline, std::size_t window,
                                 std::size_t max_message) {
  constexpr std::int64_t day_ms = 86'400'000;
  require_within<std::int64_t>("the deadline in ms", deadline.count(), 300, day_ms);
  check_window(window);
  require_within<std::size_t>("max_message", max_message, 0, 0xffffffff);
}

static_assert(std::byte{PacketHeader::stream_magic} == plain_magic);

/// The largest packet that a joined member can take. Throws Error if that is too small.
inline std::size_t packet_size_of(const EndpointPort& port) {
  const std::size_t size = std::min(port.max_payload(), max_packet_size);
  if (size >= min_packet_size) return size;
  const std::size_t envelope = port.guard().overhead();
  throw make_error(Status::invalid_argument,
                   "{} stream needs datagrams of {} bytes, and {} allows {}",
                   envelope > 0 ? "an encrypted" : "a", min_packet_size + envelope,
                   port.membership().group().to_string(), size + envelope);
}

}  // namespace verbcast::detail
