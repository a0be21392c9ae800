// The 40 bytes that a device puts before each UD payload.
#pragma once

#include <netinet/ip.h>

#include <cstddef>

#include "base/bytes.hpp"
#include "base/rdma_core.hpp"

namespace verbcast::detail {

inline constexpr std::size_t route_header_size = sizeof(ibv_grh);
static_assert(route_header_size == 40);

struct RouteHeader {
  IpAddress source;
  IpAddress destination;
};

/// They are a GRH or an IPv6 header, which are alike; or, on RoCE v2, 20 undefined bytes and an
/// IPv4 header. Those may be left over from an IPv6 packet, and then only a checksum tells them
/// apart.
inline RouteHeader read_route_header(const std::byte* area, bool roce_v2) noexcept {
  const std::byte* const tail = area + route_header_size - sizeof(iphdr);
  const auto checksum_is_right = [tail] {
    std::uint32_t sum = 0;
    for (std::size_t i = 0; i < sizeof(iphdr); i += 2) sum += load<std::uint16_t>(tail + i);
    return sum % 0xffff == 0;
  };
  if (roce_v2 && tail[0] == std::byte{0x45} &&
      ((area[0] >> 4) != std::byte{6} || checksum_is_right())) {
    return {IpAddress::from_ipv4(load_big<std::uint32_t>(tail + offsetof(iphdr, saddr))),
            IpAddress::from_ipv4(load_big<std::uint32_t>(tail + offsetof(iphdr, daddr)))};
  }
  return {load<IpAddress>(area + offsetof(ibv_grh, sgid)),
          load<IpAddress>(area + offsetof(ibv_grh, dgid))};
}

}  // namespace verbcast::detail
