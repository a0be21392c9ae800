#include "base/mgid.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/random.hpp"

namespace verbcast::detail {
namespace {

constexpr std::uint8_t ipv4_signature = 0x40;
constexpr std::uint8_t ipv6_signature = 0x60;
constexpr std::uint8_t ipoib_signature = 0x1b;
constexpr std::uint8_t rdma_cm_signature = 0x01;

Gid infiniband_mgid(const RdmaPort& port, const IpAddress& address, PortSpace space) noexcept {
  // The kernel takes such an IPv6 address to be the MGID itself.
  if (is_assigned(address.gid)) return address.gid;
  Gid mgid;
  mgid.bytes[0] = 0xff;
  mgid.bytes[1] = static_cast<std::uint8_t>(0x10 | port.scope);
  mgid.bytes[2] = address.is_ipv4() ? ipv4_signature : ipv6_signature;
  mgid.bytes[3] = space == PortSpace::ipoib ? ipoib_signature : rdma_cm_signature;
  store_big(&mgid.bytes[4], static_cast<std::uint16_t>(as_full_member(port.pkey)));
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

Gid broadcast_mgid(PKey pkey, std::uint8_t scope) noexcept {
  Gid mgid =
      infiniband_mgid({.pkey = pkey, .scope = scope}, IpAddress::from_ipv4(0), PortSpace::ipoib);
  store_big(&mgid.bytes[12], 0xffffffffU);
  return mgid;
}

bool is_assigned(const Gid& mgid) noexcept {
  return (load_big<std::uint32_t>(mgid.bytes.data()) & 0xfff0ffff) == 0xff10a01b;
}

Group random_group(const Prefix& range) {
  constexpr std::size_t fixed_bytes = 6;
  auto address = random_value<IpAddress>();
  for (std::size_t i = 0; i < fixed_bytes; ++i) {
    const int bits = std::clamp(range.length - static_cast<int>(8 * i), 0, 8);
    address.gid.bytes[i] = range.address.gid.bytes[i] & static_cast<std::uint8_t>(0xff00 >> bits);
  }
  return Group(address);
}

bool is_in_ipv6_range_of_any(const Group& group) noexcept {
  return group.kind() != Group::Kind::mgid &&
         load_big<std::uint16_t>(group.address().gid.bytes.data()) == 0xff15;
}

PortSpace port_space_of(const Group& group) noexcept {
  const auto bytes = group.address().gid.bytes;
  const bool ipoib_mgid = group.kind() == Group::Kind::mgid && bytes[3] == ipoib_signature &&
                          (bytes[2] == ipv4_signature || bytes[2] == ipv6_signature);
  return ipoib_mgid ? PortSpace::ipoib : group.port_space();
}

}  // namespace verbcast::detail
