// Which interface and fabric the launcher and each of its agents use.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <verbcast/verbcast.hpp>

#include "../console.hpp"

namespace cli::launch {

/// One address of a host.
struct Network {
  std::string interface{};
  verbcast::Prefix address{};
  bool has_verbs = false;        ///< An endpoint on `verbs` can be opened there.
  bool roce_port_taken = false;  ///< By an RDMA device, so that `udp` needs another.

  friend bool operator==(const Network&, const Network&) = default;
};
/// Those of one host, the best first.
using Networks = std::vector<Network>;

Networks own_networks();
Json to_message(const Networks& networks);
Networks networks_in(const Json& message);

struct NetworkPlan {
  verbcast::EndpointOptions endpoint{};  ///< The launcher's.
  std::string interface{};               ///< Its name.
  /// Empty on an interface that has no way to other hosts by IP: `local`, or a bare RDMA port.
  std::optional<verbcast::Prefix> address{};
};

/// That of -i or $VERBCAST_INTERFACE, if either is given. Throws Error if there is none such.
std::optional<verbcast::Interface> named_interface(const verbcast::EndpointOptions& given);
/// At the launcher: takes the network that reaches most of `hosts`, among those of the interface
/// that `given` names, if it names one. Throws Error.
NetworkPlan plan_network(const verbcast::EndpointOptions& given, std::span<const Networks> hosts);
/// An unused group, whose `via` is a free port of the launcher.
verbcast::Group group_with_via(const NetworkPlan& plan);
Json to_message(const NetworkPlan& plan);

/// At an agent: its own endpoint in that plan. Throws Error if it cannot reach the launcher.
verbcast::EndpointOptions endpoint_in(const Json& plan);

}  // namespace cli::launch
