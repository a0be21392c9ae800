// The 40 bytes that come before a payload in a receive buffer. RoCE v2 puts the IP header there:
// all of them for IPv6, and the last 20 for IPv4.
#pragma once

#include <array>
#include <cstddef>

#include "device.hpp"

namespace standin {

using RouteHeader = std::array<std::byte, sizeof(ibv_grh)>;

/// Rebuilds the header, since a UDP socket does not show it. `carried` counts the payload and the
/// immediate. The traffic class and the IPv4 id are 0, and the hop limit is our own.
RouteHeader route_header(const IpAddress& source, const IpAddress& destination,
                         std::size_t carried);

/// The way back to the sender of a unicast datagram.
ibv_ah_attr way_back(const Device& device, const ibv_wc& completion, const ibv_grh* header);

}  // namespace standin
