// Telling from addresses alone whether an interface sits on an RDMA port.
#pragma once

#include <optional>

#include "discovery/netlink.hpp"
#include "discovery/rdma_ports.hpp"

namespace verbcast::detail {

/// `tables.port` with the P_Key, GID and scope that `netdev` gives it, if it is that port's.
std::optional<RdmaPort> port_under(const Netdev& netdev, const PortTables& tables);

}  // namespace verbcast::detail
