// Which interface the nodes of a job multicast on.
#pragma once

#include <string>

#include <verbcast/team.hpp>

namespace pmpi {

/// Collective over the nodes. Gives the interface of node `own`, as an endpoint takes it: the one
/// that is named, or one on a subnet that all share, RDMA first. All use the same fabric, since
/// unicast must reach every node from every other. Throws Error, at all alike.
std::string choose_interface(std::size_t own, std::size_t nodes,
                             const verbcast::Exchange& exchange);

}  // namespace pmpi
