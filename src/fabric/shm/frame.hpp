// What lies in a ring: the datagrams of one send, in the host's byte order.
#pragma once

#include <verbcast/address.hpp>

#include "fabric/shm/ring.hpp"

namespace verbcast::detail::shm {

/// A group, or with a zero MGID, the endpoint that a reply is for.
struct Destination {
  Gid group{};
  Qpn qpn{};

  friend auto operator<=>(const Destination&, const Destination&) = default;
  friend bool operator==(const Destination&, const Destination&) = default;
};

struct FrameHeader {
  std::uint32_t word = 0;  ///< The ring's size word. In a receiver's copy, the sender's QPN.
  std::uint32_t count = 0;
  Destination to{};
  QKey qkey{};
  std::uint64_t epoch =
      0;  ///< The directory's epoch, so that nobody gets what was sent before it joined.
  std::uint64_t first = 0;  ///< The datagrams that its sender had sent to that destination before.
};

/// Goes before each payload, which is padded to a multiple of its size.
struct RecordHeader {
  static constexpr std::uint32_t has_immediate = 0x80000000;

  std::uint32_t size = 0;
  std::uint32_t immediate = 0;
};
static_assert(sizeof(FrameHeader) == 48 && sizeof(RecordHeader) == 8);

constexpr std::size_t record_size(std::size_t payload) noexcept {
  return sizeof(RecordHeader) + ((payload + 7) / 8 * 8);
}

inline constexpr std::uint32_t largest_payload = max_frame_size - cache_line;

inline constexpr Gid host_gid{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1}};

inline Peer peer_of(Qpn qpn) noexcept { return {host_gid, qpn}; }

}  // namespace verbcast::detail::shm
