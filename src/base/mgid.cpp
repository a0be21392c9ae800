#include "base/mgid.hpp"

#include <algorithm>

#include "base/bytes.hpp"

namespace verbcast::detail {
namespace {

constexpr std::uint8_t ipv4_signature = 0x40;
constexpr std::uint8_t ipv6_signature = 0x60;
constexpr std::uint8_t ipoib_signature = 0x1b;
constexpr std::uint8_t rdma_cm_signature = 0x01;
constexpr std::uint16_t full_membership = 0x8000;

// The kernel takes an IPv6 address of the form ff1x:a01b:: to be an MGID that the SA assigned.
bool is_assigned_mgid(const IpAddress& address) noexcept {
  return (load_big<std::uint32_t>(address.gid.bytes.data()) & 0xfff0ffff) == 0xff10a01b;
}

Gid infiniband_mgid(const RdmaPort& port, const IpAddress& address, PortSpace space) noexcept {
  if (is_assigned_mgid(address)) return address.gid;
  Gid mgid;
  mgid.bytes[0] = 0xff;
  mgid.bytes[1] = static_cast<std::uint8_t>(0x10 | port.scope);
  mgid.bytes[2] = address.is_ipv4() ? ipv4_signature : ipv6_signature;
  mgid.bytes[3] = space == PortSpace::ipoib ? ipoib_signature : rdma_cm_signature;
  store_big<std::uint16_t>(&mgid.bytes[4], static_cast<std::uint16_t>(port.pkey) | full_membership);
  if (address.is_ipv4()) {
    store_big(&mgid.bytes[12], address.ipv4() & 0x0fffffff);
  } else {
    std::copy_n(&address.gid.bytes[6], 10, &mgid.bytes[6]);
  }
  return mgid;
}

}  // namespace

Gid mgid_on(const RdmaPort& port, const Group& group) noexcept {
  const IpAddress address = group.address();
  if (group.kind() == Group::Kind::mgid && !address.is_ipv4()) return address.gid;
  if (port.link == LinkType::infiniband) return infiniband_mgid(port, address, group.port_space());
  Gid mgid = address.gid;
  if (port.link == LinkType::roce_v1 && address.is_ipv4()) {
    store_big<std::uint16_t>(mgid.bytes.data(), 0xff0e);
  }
  return mgid;
}

PortSpace port_space_of(const Group& group) noexcept {
  const auto bytes = group.address().gid.bytes;
  const bool ipoib_mgid = group.kind() == Group::Kind::mgid && bytes[3] == ipoib_signature &&
                          (bytes[2] == ipv4_signature || bytes[2] == ipv6_signature);
  return ipoib_mgid ? PortSpace::ipoib : group.port_space();
}

}  // namespace verbcast::detail
