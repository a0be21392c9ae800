// Which interface the nodes of a job multicast on.
#pragma once

#include <string>

#include "host.hpp"

namespace pmpi {

/// Collective over `nodes`, which has one rank of each. Gives this node's interface, as an endpoint
/// takes it: the one that is named, or one on a subnet that all share, RDMA first. All use the same
/// fabric, since unicast must reach every node from every other. Throws Error, at all alike.
std::string choose_interface(MPI_Comm nodes);

}  // namespace pmpi
