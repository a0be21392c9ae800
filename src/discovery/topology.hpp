// Which interface belongs to which RDMA port, and which one a user means.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <verbcast/interface.hpp>

#include "discovery/netlink.hpp"
#include "discovery/rdma_ports.hpp"

namespace verbcast::detail {

/// A snapshot of this host. It does no I/O.
class Topology {
 public:
  Topology(std::vector<Netdev> netdevs, std::vector<PortTables> ports)
      : netdevs_(std::move(netdevs)), ports_(std::move(ports)) {}

  /// As list_interfaces() and find_interface().
  [[nodiscard]] std::vector<Interface> interfaces() const;
  [[nodiscard]] Interface find(std::string_view name) const;
  /// The usable ones that may lead to other hosts, the best first. `auto` takes that one.
  [[nodiscard]] std::vector<Interface> networks() const;
  /// As find(), but also refuses an interface that cannot multicast now.
  [[nodiscard]] Interface find_usable(std::string_view name) const;

 private:
  [[nodiscard]] Interface describe(const Netdev& netdev,
                                   std::optional<IpAddress> first_address = {}) const;
  [[nodiscard]] std::optional<Interface> by_name(std::string_view name) const;
  [[nodiscard]] std::optional<Interface> by_address(std::string_view text) const;
  [[nodiscard]] std::optional<Interface> by_port(std::string_view text) const;
  [[nodiscard]] std::optional<Interface> by_keyword(std::string_view keyword) const;
  [[nodiscard]] bool is_host_local(const Interface& interface) const;
  [[nodiscard]] std::string usable_ones() const;

  std::vector<Netdev> netdevs_;
  std::vector<PortTables> ports_;
};

/// Whether `name` is the keyword "local".
bool names_local(std::string_view name);

/// The host as it is now, with as much of it as is needed to find `name`.
Topology read_topology(std::string_view name = {});
/// The same on a host with these interfaces.
Topology read_topology(std::string_view name, std::vector<Netdev> netdevs);

/// The address that an endpoint sends from in one family.
std::optional<IpAddress> source_address(const Interface& interface, bool ipv4) noexcept;

}  // namespace verbcast::detail
