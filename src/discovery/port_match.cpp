#include "discovery/port_match.hpp"

#include <algorithm>
#include <span>

#include "base/bytes.hpp"

namespace verbcast::detail {
namespace {

constexpr std::size_t mac_size = 6;
constexpr std::size_t ipoib_address_size = 20;  // Flags and a QPN in 4 bytes, then a GID.
constexpr std::size_t guid_size = 8;

// The subnet manager may change a GID's prefix, so only the port's GUID is compared. A child
// interface has its parent's address, and its own P_Key in its broadcast address.
std::optional<RdmaPort> match_ipoib(const Netdev& netdev, const PortTables& tables) {
  if (netdev.hardware_address.size() != ipoib_address_size ||
      netdev.broadcast_address.size() != ipoib_address_size) {
    return std::nullopt;
  }
  const auto entry = std::ranges::find_if(tables.gids, [&](const GidEntry& each) {
    return std::ranges::equal(std::span(each.gid.bytes).last(guid_size),
                              std::span(netdev.hardware_address).last(guid_size));
  });
  if (entry == tables.gids.end()) return std::nullopt;
  RdmaPort port = tables.port;
  port.gid = entry->gid;
  port.scope = netdev.broadcast_address[5] & 0x0f;
  port.pkey = PKey{load_big<std::uint16_t>(&netdev.broadcast_address[8])};
  return port;
}

// An iWARP port's one GID begins with the MAC address, which VLANs share.
bool matches_iwarp(const Netdev& netdev, const PortTables& tables) {
  return !netdev.interface.loopback &&
         std::ranges::equal(netdev.hardware_address,
                            std::span(tables.port.gid.bytes).first(mac_size));
}

// The GID that a RoCE port has even with no IP address.
Gid default_gid(std::span<const std::uint8_t> mac) {
  if (mac.size() != mac_size) return {};
  return {{0xfe, 0x80, 0, 0, 0, 0, 0, 0, static_cast<std::uint8_t>(mac[0] ^ 2U), mac[1], mac[2],
           0xff, 0xfe, mac[3], mac[4], mac[5]}};
}

// A VLAN or a macvlan may have a smaller MTU than the interface that the port has its own from.
std::uint32_t fit_mtu(std::uint32_t of_port, std::uint32_t of_interface) noexcept {
  constexpr std::uint32_t least = 256;
  constexpr std::uint32_t headers = 76;  // IPv6, UDP, BTH, DETH, an immediate and the ICRC.
  while (of_port > least && of_port + headers > of_interface) of_port /= 2;
  return of_port;
}

// Each address of an interface, or of a VLAN on it, is a GID that names that interface's index. The
// index alone proves nothing, as a device is also seen from other network namespaces.
std::optional<RdmaPort> match_roce(const Netdev& netdev, const PortTables& tables) {
  std::vector<Gid> candidates;
  candidates.reserve(netdev.interface.addresses.size() + 1);
  for (const Prefix& prefix : netdev.interface.addresses) candidates.push_back(prefix.address.gid);
  candidates.push_back(default_gid(netdev.hardware_address));
  for (const Gid& gid : candidates) {
    if (std::ranges::any_of(tables.gids, [&](const GidEntry& entry) {
          return entry.netdev == netdev.interface.index && entry.gid == gid;
        })) {
      RdmaPort port = tables.port;
      port.gid = gid;
      port.mtu = fit_mtu(port.mtu, netdev.interface.mtu);
      return port;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<RdmaPort> port_under(const Netdev& netdev, const PortTables& tables) {
  const LinkType link = tables.port.link;
  if (netdev.ipoib != (link == LinkType::infiniband)) return std::nullopt;
  if (netdev.ipoib) return match_ipoib(netdev, tables);
  if (link != LinkType::iwarp) return match_roce(netdev, tables);
  return matches_iwarp(netdev, tables) ? std::optional(tables.port) : std::nullopt;
}

}  // namespace verbcast::detail
