// The groups that the library keeps for itself: 239.255.47.88/29 and ff15::efff:2f58/125.
#pragma once

#include <cstdint>

#include <verbcast/address.hpp>

#include "base/bytes.hpp"

namespace verbcast::detail {

inline constexpr std::uint32_t reserved_block = 0xefff2f58;
/// Where addresses are claimed and defended, and members are pinged.
inline constexpr std::uint32_t control_group = reserved_block + 3;
/// Linux has no IPv6 multicast on the loopback interface. There, all IPv6 groups travel in this
/// one, each payload after the 16 bytes of its own group's address.
inline constexpr std::uint32_t loopback_tunnel = reserved_block + 4;

constexpr bool is_reserved(std::uint32_t group) noexcept { return (group & ~7U) == reserved_block; }

/// What stands for a reserved IPv4 group on IPv6 and on InfiniBand.
inline IpAddress ipv6_twin(std::uint32_t group) noexcept {
  IpAddress twin{{{0xff, 0x15}}};
  store_big(&twin.gid.bytes[12], group);
  return twin;
}

inline bool is_reserved(const IpAddress& group) noexcept {
  const auto last = load_big<std::uint32_t>(&group.gid.bytes[12]);
  return is_reserved(last) && (group.is_ipv4() || group == ipv6_twin(last));
}

}  // namespace verbcast::detail
