#include "network.hpp"

#include <algorithm>
#include <system_error>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "base/descriptor.hpp"
#include "base/environment.hpp"
#include "base/socket_address.hpp"
#include "discovery/kernel_device.hpp"
#include "discovery/subnet.hpp"

namespace cli::launch {
namespace {

using verbcast::EndpointOptions;
using verbcast::FabricKind;
using verbcast::Interface;
using verbcast::IpAddress;
using verbcast::Prefix;
using verbcast::detail::same_subnet;
using verbcast::detail::SocketAddress;

constexpr std::uint16_t roce_port = 4791;
constexpr std::uint16_t port_beside_roce = 4793;

// A login may lack the permissions or the locked memory for a device that is there.
bool can_open_verbs(const Interface& interface) try {
  if (interface.fabric != FabricKind::verbs) return false;
  const verbcast::Endpoint trial({.interface = interface.name});
  return true;
} catch (const verbcast::Error&) {
  return false;
}

Networks networks_of(const std::vector<Interface>& interfaces) {
  // Soft-RoCE binds the port on every interface of its host.
  const bool has_soft_roce = !verbcast::detail::any_soft_device().empty();
  Networks networks;
  for (const Interface& interface : interfaces) {
    const auto device = verbcast::detail::kernel_device_under(interface);
    const bool has_verbs = can_open_verbs(interface);
    const bool taken = has_soft_roce || (device && device->is_roce_hardware());
    for (const Prefix& address : interface.addresses) {
      if (!verbcast::detail::is_link_local(address.address))
        networks.push_back({interface.name, address, has_verbs, taken});
    }
  }
  return networks;
}

/// The local address of a UDP socket after `place`, which is bind() or connect(). Neither sends.
std::optional<SocketAddress> local_end(int (*place)(int, const sockaddr*, socklen_t),
                                       const IpAddress& address, std::uint16_t port) {
  const verbcast::detail::Descriptor probe(
      socket(verbcast::detail::family_of(address), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const SocketAddress target(address, port, 0);
  SocketAddress local;
  socklen_t size = local.size();
  if (place(probe.get(), target.get(), target.size()) < 0 ||
      getsockname(probe.get(), local.get(), &size) < 0) {
    return std::nullopt;
  }
  return local;
}

/// That one of `own` from which the routes would send to `peer`, or null.
const Network* routed_to(const IpAddress& peer, const Networks& own) {
  const auto source = local_end(connect, peer, roce_port);
  // If the peer's address is ours too, it is that of a bridge for containers.
  if (!source || source->address() == peer) return nullptr;
  const auto found = std::ranges::find(own, source->address(),
                                       [](const Network& each) { return each.address.address; });
  return found == own.end() ? nullptr : &*found;
}

/// The network of `host` that is in the subnet of `ours`, or null.
const Network* neighbour_of(const Network& ours, const Networks& host, bool is_this_host) {
  const auto found = std::ranges::find_if(host, [&](const Network& each) {
    // A container bridge has the same subnet on every host, but also the same address.
    return same_subnet(each.address, ours.address) &&
           (is_this_host || each.address != ours.address);
  });
  return found == host.end() ? nullptr : &*found;
}

/// Who would take part if the launcher sent from one of its networks.
struct Reach {
  std::vector<Network> neighbours{};  // One for each host in its subnet.
  std::size_t routed = 0;             // Hosts that share no subnet with us, and lie that way.

  [[nodiscard]] auto merit() const {
    return std::pair(neighbours.size() + routed, neighbours.size());
  }
};

std::vector<Reach> reach_of_each(const Networks& candidates, std::span<const Networks> hosts) {
  const Networks all_own = own_networks();
  std::vector<Reach> reaches(candidates.size());
  for (const Networks& host : hosts) {
    bool is_near = false;
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      const Network* const neighbour = neighbour_of(candidates[i], host, host == all_own);
      if (neighbour != nullptr) reaches[i].neighbours.push_back(*neighbour);
      is_near |= neighbour != nullptr;
    }
    for (std::size_t i = 0; i < candidates.size() && !is_near; ++i) {
      const auto leads_there = [&](const Network& each) {
        return routed_to(each.address.address, candidates) == &candidates[i];
      };
      if (std::ranges::any_of(host, leads_there)) ++reaches[i].routed;
    }
  }
  return reaches;
}

// A mix of fabrics has limits: on InfiniBand they share no multicast, and on RoCE only small
// packets. Every host can use sockets, though, if they keep off the port that devices take.
void choose_fabric(EndpointOptions& endpoint, const std::vector<Network>& members) {
  if (!endpoint.fabric) {
    endpoint.fabric =
        std::ranges::all_of(members, &Network::has_verbs) ? FabricKind::verbs : FabricKind::udp;
  }
  if (endpoint.udp_port != 0) return;
  const bool avoids_roce =
      endpoint.fabric == FabricKind::udp && std::ranges::any_of(members, &Network::roce_port_taken);
  endpoint.udp_port = avoids_roce ? port_beside_roce : roce_port;
}

/// As EndpointOptions::interface. That address then comes first, and so decides the IP family.
std::string designation(const Network& network) {
  return fmt::format("{}%{}", network.address.address.to_string(), network.interface);
}

Network network_towards(const Prefix& launcher, const std::string& its_interface) {
  const Networks own = own_networks();
  Networks near = own;
  std::erase_if(near, [&](const Network& each) { return !same_subnet(each.address, launcher); });
  const auto namesake = std::ranges::find(near, its_interface, &Network::interface);
  if (!near.empty()) return namesake != near.end() ? *namesake : near.front();
  if (const Network* const routed = routed_to(launcher.address, own)) return *routed;
  throw verbcast::Error(
      verbcast::Status::no_such_interface,
      fmt::format("it has no address in the subnet of {}, and no route there that can multicast; "
                  "-i chooses another network",
                  launcher.to_string()));
}

template <typename T>
Json number_or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

template <typename T>
void read_optional(const Json& value, std::optional<T>& target) {
  if (!value.is_null()) target = value.get<T>();
}

}  // namespace

Networks own_networks() { return networks_of(verbcast::list_networks()); }

Json to_message(const Networks& networks) {
  Json message = Json::array();
  for (const Network& each : networks) {
    message.push_back({{"interface", each.interface},
                       {"address", each.address.to_string()},
                       {"has_verbs", each.has_verbs},
                       {"roce_port_taken", each.roce_port_taken}});
  }
  return message;
}

Networks networks_in(const Json& message) {
  Networks networks;
  for (const Json& each : message) {
    networks.push_back({each.at("interface"), Prefix::parse(each.at("address").get<std::string>()),
                        each.at("has_verbs"), each.at("roce_port_taken")});
  }
  return networks;
}

std::optional<Interface> named_interface(const EndpointOptions& given) {
  const std::string_view name = given.interface.empty()
                                    ? verbcast::detail::environment::text("VERBCAST_INTERFACE")
                                    : given.interface;
  if (name.empty()) return std::nullopt;
  return verbcast::find_interface(name);
}

NetworkPlan plan_network(const EndpointOptions& given, std::span<const Networks> hosts) {
  NetworkPlan plan{given};
  if (given.udp_port == 0) {
    plan.endpoint.udp_port = static_cast<std::uint16_t>(
        verbcast::detail::environment::number("VERBCAST_UDP_PORT", 1, 65535).value_or(0));
  }
  const std::optional<Interface> named = named_interface(given);
  const Networks candidates = named ? networks_of({*named}) : own_networks();
  if (candidates.empty() || (named && named->loopback)) {
    const bool is_local = !named || named->fabric == FabricKind::shm;
    plan.interface = plan.endpoint.interface = is_local ? "local" : named->name;
    return plan;
  }

  // Of equals the first is taken, which list_networks() ranks highest.
  std::vector<Reach> reaches = reach_of_each(candidates, hosts);
  const auto best = std::ranges::max_element(reaches, {}, &Reach::merit);
  const Network& chosen = candidates[static_cast<std::size_t>(best - reaches.begin())];
  best->neighbours.push_back(chosen);
  choose_fabric(plan.endpoint, best->neighbours);
  plan.endpoint.interface = designation(chosen);
  plan.interface = chosen.interface;
  plan.address = chosen.address;
  return plan;
}

verbcast::Group group_with_via(const NetworkPlan& plan) {
  if (!plan.address) return verbcast::Group::any();
  const IpAddress address = plan.address->address;
  std::uint16_t port = plan.endpoint.unicast_port;
  if (port == 0) {
    const auto bound = local_end(bind, address, 0);
    if (!bound) {
      throw std::system_error(errno, std::generic_category(),
                              "cannot find a free UDP port on " + address.to_string());
    }
    port = bound->port();
  }
  return verbcast::Group::any().with_via(fmt::format("[{}]:{}", address.to_string(), port));
}

Json to_message(const NetworkPlan& plan) {
  const EndpointOptions& endpoint = plan.endpoint;
  return {{"interface", plan.interface},
          {"address", plan.address ? Json(plan.address->to_string()) : Json()},
          {"fabric", number_or_null(endpoint.fabric)},
          {"qkey", number_or_null(endpoint.qkey)},
          {"traffic_class", number_or_null(endpoint.traffic_class)},
          {"service_level", number_or_null(endpoint.service_level)},
          {"hop_limit", endpoint.hop_limit},
          {"unicast_hop_limit", endpoint.unicast_hop_limit},
          {"udp_port", endpoint.udp_port},
          {"unicast_port", endpoint.unicast_port},
          {"udp_offload", endpoint.udp_offload},
          {"answer_pings", endpoint.answer_pings}};
}

EndpointOptions endpoint_in(const Json& plan) {
  EndpointOptions endpoint{.interface = plan.at("interface"),
                           .answer_pings = plan.at("answer_pings"),
                           .hop_limit = plan.at("hop_limit"),
                           .udp_port = plan.at("udp_port"),
                           .udp_offload = plan.at("udp_offload"),
                           .unicast_port = plan.at("unicast_port"),
                           .unicast_hop_limit = plan.at("unicast_hop_limit")};
  read_optional(plan.at("fabric"), endpoint.fabric);
  read_optional(plan.at("qkey"), endpoint.qkey);
  read_optional(plan.at("traffic_class"), endpoint.traffic_class);
  read_optional(plan.at("service_level"), endpoint.service_level);
  if (plan.at("address").is_null()) return endpoint;

  const Prefix launcher = Prefix::parse(plan.at("address").get<std::string>());
  const Network own = network_towards(launcher, endpoint.interface);
  endpoint.interface = designation(own);
  if (own.address == launcher) endpoint.unicast_port = 0;  // The launcher has that port.
  // A host that the plan did not count with may not fit it. At worst it is relayed.
  if (!own.has_verbs) endpoint.fabric = FabricKind::udp;
  if (endpoint.fabric == FabricKind::udp && endpoint.udp_port == roce_port && own.roce_port_taken)
    endpoint.udp_port = port_beside_roce;
  return endpoint;
}

}  // namespace cli::launch
