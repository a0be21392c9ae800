#include "discovery/topology.hpp"

#include <algorithm>
#include <tuple>

#include "base/errors.hpp"
#include "base/mgid.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "discovery/kernel_device.hpp"
#include "discovery/port_match.hpp"

namespace verbcast {
namespace detail {
namespace {

FabricKind fabric_for(const RdmaPort& port) noexcept {
  return port.link != LinkType::iwarp && port.max_groups > 0 ? FabricKind::verbs : FabricKind::udp;
}

Interface without_netdev(const RdmaPort& port) {
  return {.name = fmt::format("{}:{}", port.device, port.port),
          .up = port.active,
          .multicast = fabric_for(port) == FabricKind::verbs,
          .mtu = port.mtu,
          .rdma = port,
          .fabric = fabric_for(port),
          .rate_mbps = port.rate_mbps};
}

bool is_on(const Interface& interface, const RdmaPort& port) noexcept {
  return interface.rdma && interface.rdma->device == port.device &&
         interface.rdma->port == port.port;
}

bool on_infiniband(const Interface& interface) noexcept {
  return interface.fabric == FabricKind::verbs && interface.rdma &&
         interface.rdma->link == LinkType::infiniband;
}

/// Why an endpoint cannot be opened there, or nothing.
std::string obstacle(const Interface& interface) {
  if (interface.index == 0 && on_infiniband(interface)) {
    return interface.up ? "" : "is not active; check its cable, and that a subnet manager runs";
  }
  if (interface.index == 0) {
    return "has no IP interface; give it one with an address";
  }
  if (!interface.up) {
    return fmt::format("is down; check its cable, or run `ip link set {} up`", interface.name);
  }
  if (!interface.multicast) return "cannot multicast";
  if (interface.addresses.empty()) return "has no IP address";
  return {};
}

bool is_configured(const Interface& interface) noexcept {
  return std::ranges::any_of(interface.addresses,
                             [](const Prefix& prefix) { return !is_link_local(prefix.address); });
}

/// How well an interface suits multicast; greater is better.
auto merit(const Interface& interface) {
  const bool verbs = interface.fabric == FabricKind::verbs;
  return std::tuple(obstacle(interface).empty(), is_configured(interface), verbs,
                    verbs && interface.rdma ? interface.rdma->rate_mbps : 0, interface.mtu);
}

std::optional<Interface> best_of(const std::vector<Interface>& interfaces) {
  const auto best = std::ranges::max_element(interfaces, {}, merit);
  return best == interfaces.end() ? std::nullopt : std::optional(*best);
}

}  // namespace

Interface Topology::describe(const Netdev& netdev, std::optional<IpAddress> first_address) const {
  Netdev ordered = netdev;
  std::ranges::stable_partition(ordered.interface.addresses,
                                [&](const Prefix& each) { return each.address == first_address; });
  for (const PortTables& tables : ports_) {
    if (auto port = port_under(ordered, tables)) {
      ordered.interface.fabric = fabric_for(*port);
      if (port->rate_mbps != 0) ordered.interface.rate_mbps = port->rate_mbps;
      ordered.interface.rdma = std::move(port);
      break;
    }
  }
  return ordered.interface;
}

std::vector<Interface> Topology::interfaces() const {
  std::vector<Interface> all;
  all.reserve(netdevs_.size());
  for (const Netdev& netdev : netdevs_) all.push_back(describe(netdev));
  for (const PortTables& tables : ports_) {
    if (std::ranges::none_of(all,
                             [&](const Interface& each) { return is_on(each, tables.port); })) {
      all.push_back(without_netdev(tables.port));
    }
  }
  return all;
}

// Such as docker0 and virbr0: a bridge that has only containers and virtual machines on it. Within
// a container the way out is a veth too, but has the name of a NIC.
bool Topology::is_host_local(const Interface& interface) const {
  const auto self = std::ranges::find(netdevs_, interface.index,
                                      [](const Netdev& each) { return each.interface.index; });
  if (self == netdevs_.end() || self->kind != "bridge")
    return self != netdevs_.end() && self->kind == "dummy";
  return std::ranges::none_of(netdevs_, [&](const Netdev& port) {
    const bool is_guest = port.kind == "tun" || port.kind == "dummy" ||
                          (port.kind == "veth" && !port.interface.name.starts_with('e'));
    return port.master == interface.index && !is_guest;
  });
}

std::vector<Interface> Topology::networks() const {
  std::vector<Interface> all = interfaces();
  std::erase_if(all,
                [](const Interface& each) { return each.loopback || !obstacle(each).empty(); });
  std::ranges::stable_sort(all, std::greater(), merit);
  std::ranges::stable_partition(
      all, [this](const Interface& each) { return !is_host_local(each) && is_configured(each); });
  return all;
}

std::optional<Interface> Topology::by_name(std::string_view name) const {
  for (const Netdev& netdev : netdevs_) {
    if (netdev.has_name(name)) return describe(netdev);
    for (const Netdev::Alias& alias : netdev.aliases) {
      if (alias.label == name) return describe(netdev, alias.address);
    }
  }
  return std::nullopt;
}

std::optional<Interface> Topology::by_address(std::string_view text) const {
  const std::size_t percent = text.find('%');
  const std::string_view zone = percent == std::string_view::npos ? "" : text.substr(percent + 1);
  // "10.0.0.2/24" is how listings show an address.
  const auto address = IpAddress::parse(text.substr(0, text.find_first_of("%/")));
  if (!address) return std::nullopt;

  std::vector<Interface> owners;
  for (const Netdev& netdev : netdevs_) {
    if ((zone.empty() || netdev.has_name(zone)) &&
        std::ranges::count(netdev.interface.addresses, *address, &Prefix::address) > 0) {
      owners.push_back(describe(netdev, address));
    }
  }
  std::ranges::stable_partition(owners, &Interface::up);
  if (owners.size() > 1 && owners[1].up) {
    throw make_error(Status::invalid_argument,
                     "both {0} and {1} have {2}; write {2}%{0} or {2}%{1}", owners[0].name,
                     owners[1].name, address->to_string());
  }
  return owners.empty() ? std::nullopt : std::optional(owners.front());
}

std::optional<Interface> Topology::by_port(std::string_view text) const {
  const std::size_t first = text.find(':');
  if (first == std::string_view::npos) return std::nullopt;
  const std::size_t second = text.find(':', first + 1);
  const auto number = parse_number(text.substr(first + 1, second - first - 1), 0xff);
  const auto tables = std::ranges::find_if(ports_, [&](const PortTables& each) {
    return each.port.device == text.substr(0, first) && each.port.port == number;
  });
  if (tables == ports_.end()) return std::nullopt;

  RdmaPort port = tables->port;
  if (second != std::string_view::npos) {
    const auto wanted = parse_number(text.substr(second + 1), 0xffff).value_or(0);
    const auto pkey = std::ranges::find_if(
        tables->pkeys, [&](PKey each) { return same_partition(each, static_cast<PKey>(wanted)); });
    if (same_partition(static_cast<PKey>(wanted), PKey{}) || pkey == tables->pkeys.end()) {
      throw make_error(Status::no_such_interface, "{}:{} is in no partition with the P_Key {}",
                       port.device, port.port, quoted(text.substr(second + 1)));
    }
    port.pkey = *pkey;
  }
  std::vector<Interface> candidates = interfaces();
  std::erase_if(candidates, [&](const Interface& each) {
    // An InfiniBand port can do without an IPoIB interface that is down or has no address.
    return !each.rdma || !is_on(each, port) || !same_partition(each.rdma->pkey, port.pkey) ||
           (on_infiniband(each) && !obstacle(each).empty());
  });
  return best_of(candidates).value_or(without_netdev(port));
}

std::optional<Interface> Topology::by_keyword(std::string_view keyword) const {
  if (lower_case(keyword) == "auto") {
    // Where `auto` finds no network, its members must meet those who named `local`.
    if (const std::vector<Interface> all = networks(); !all.empty() && is_configured(all.front()))
      return all.front();
  } else if (!names_local(keyword)) {
    return std::nullopt;
  }
  const auto loopback =
      std::ranges::find_if(netdevs_, [](const Netdev& each) { return each.interface.loopback; });
  if (loopback == netdevs_.end()) return std::nullopt;
  Interface local = loopback->interface;
  local.fabric = FabricKind::shm;
  local.up = true;  // Shared memory needs no network at all.
  if (!source_address(local, true))
    local.addresses.insert(local.addresses.begin(), Prefix::parse("127.0.0.1/8"));
  return local;
}

std::string Topology::usable_ones() const {
  std::string list;
  for (const Interface& each : interfaces()) {
    if (!obstacle(each).empty()) continue;
    list += fmt::format(
        "{}{} ({})", list.empty() ? "" : ", ", each.name,
        each.addresses.empty() ? "no IPoIB" : each.addresses.front().address.to_string());
  }
  return list.empty() ? "no interface is usable" : "usable interfaces: " + list;
}

Interface Topology::find(std::string_view name) const {
  name = trimmed(name);
  for (const auto lookup :
       {&Topology::by_keyword, &Topology::by_name, &Topology::by_address, &Topology::by_port}) {
    if (auto found = (this->*lookup)(name)) return *std::move(found);
  }
  throw make_error(Status::no_such_interface, "no interface has the name or address {}; {}",
                   quoted(name), usable_ones());
}

Interface Topology::find_usable(std::string_view name) const {
  Interface interface = find(name);
  if (const std::string reason = obstacle(interface); !reason.empty()) {
    throw make_error(Status::network_down, "{} {}; {}", interface.name, reason, usable_ones());
  }
  return interface;
}

bool names_local(std::string_view name) { return lower_case(trimmed(name)) == "local"; }

Topology read_topology(std::string_view name) { return read_topology(name, read_netdevs()); }

Topology read_topology(std::string_view name, std::vector<Netdev> netdevs) {
  if (names_local(name)) return {std::move(netdevs), {}};
  name = trimmed(name);
  PortSearch search{device_names_beside(name)};
  if (std::ranges::count(name, ':') == 2) {
    if (const auto pkey = parse_number(name.substr(name.rfind(':') + 1), 0xffff))
      search.partition = static_cast<PKey>(*pkey);
  }
  const auto named =
      std::ranges::find_if(netdevs, [name](const Netdev& each) { return each.has_name(name); });
  if (named != netdevs.end() && lower_case(name) != "auto") {
    search.is_over = [&named](const std::vector<PortTables>& ports) {
      return std::ranges::any_of(
          ports, [&](const PortTables& each) { return port_under(*named, each).has_value(); });
    };
  }
  std::vector<PortTables> ports = search_ports(search);
  return {std::move(netdevs), std::move(ports)};
}

std::optional<IpAddress> source_address(const Interface& interface, bool ipv4) noexcept {
  for (const Prefix& prefix : interface.addresses) {
    if (prefix.address.is_ipv4() == ipv4) return prefix.address;
  }
  return std::nullopt;
}

}  // namespace detail

std::vector<Interface> list_interfaces() { return detail::read_topology().interfaces(); }

std::vector<Interface> list_networks() { return detail::read_topology().networks(); }

Interface find_interface(std::string_view name) { return detail::read_topology(name).find(name); }

const char* to_string(FabricKind fabric) noexcept {
  switch (fabric) {
    case FabricKind::verbs: return "verbs";
    case FabricKind::udp: return "udp";
    case FabricKind::shm: return "shm";
  }
  return "unknown";
}

const char* to_string(LinkType link) noexcept {
  switch (link) {
    case LinkType::infiniband: return "infiniband";
    case LinkType::roce_v1: return "roce_v1";
    case LinkType::roce_v2: return "roce_v2";
    case LinkType::iwarp: return "iwarp";
  }
  return "unknown";
}

}  // namespace verbcast
