// The IPv4 groups that the library keeps for itself: 239.255.47.88/29.
#pragma once

#include <cstdint>

namespace verbcast::detail {

inline constexpr std::uint32_t reserved_block = 0xefff2f58;
/// Where addresses are claimed and defended.
inline constexpr std::uint32_t control_group = reserved_block + 3;
/// Linux has no IPv6 multicast on the loopback interface. There, all IPv6 groups travel in this
/// one, each payload after the 16 bytes of its own group's address.
inline constexpr std::uint32_t loopback_tunnel = reserved_block + 4;

constexpr bool is_reserved(std::uint32_t group) noexcept { return (group & ~7U) == reserved_block; }

}  // namespace verbcast::detail
