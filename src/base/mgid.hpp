// How groups map to MGIDs. These are the kernel's rules, so that we meet other RDMA programs.
#pragma once

#include <verbcast/group.hpp>
#include <verbcast/interface.hpp>

namespace verbcast::detail {

/// `group` has an address.
Gid mgid_on(const RdmaPort& port, const Group& group) noexcept;

/// The port space to join in. A raw MGID with IPoIB's signature belongs to IPoIB's, since its group
/// has IPoIB's Q_Key.
PortSpace port_space_of(const Group& group) noexcept;

/// The MGID of a partition's IPoIB broadcast group.
Gid broadcast_mgid(PKey pkey, std::uint8_t scope) noexcept;

/// Whether it has the signature of those that a subnet administrator assigns.
bool is_assigned(const Gid& mgid) noexcept;

/// The prefix of an IPv6 range, zeros, and 80 random bits: as many as an InfiniBand MGID keeps.
Group random_group(const Prefix& range);

/// Whether it lies in ff15::/16, where `any` comes from on InfiniBand.
bool is_in_ipv6_range_of_any(const Group& group) noexcept;

/// A key as a group's text has it.
template <typename Key>
std::optional<Key> unless_default(Key key, Key default_key) noexcept {
  return key == default_key ? std::nullopt : std::optional(key);
}

inline PKey as_full_member(PKey pkey) noexcept {
  return static_cast<PKey>(static_cast<unsigned>(pkey) | 0x8000U);
}

/// Full and limited members share a partition.
inline bool same_partition(PKey a, PKey b) noexcept {
  return ((static_cast<unsigned>(a) ^ static_cast<unsigned>(b)) & 0x7fffU) == 0;
}

}  // namespace verbcast::detail
