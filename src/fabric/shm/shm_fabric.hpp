// Datagrams between the processes of one host, through shared memory.
#pragma once

#include <memory>

#include "fabric/fabric.hpp"

namespace verbcast::detail {

/// Throws Error.
std::unique_ptr<Fabric> open_shm_fabric(const FabricConfig& config);

}  // namespace verbcast::detail
