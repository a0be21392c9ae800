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

/// Full and limited members share a partition.
inline bool same_partition(PKey a, PKey b) noexcept {
  return ((static_cast<unsigned>(a) ^ static_cast<unsigned>(b)) & 0x7fffU) == 0;
}

}  // namespace verbcast::detail
