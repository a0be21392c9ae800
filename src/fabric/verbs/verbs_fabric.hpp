// InfiniBand and RoCE, through librdmacm and one UD queue pair. It needs no root.
#pragma once

#include <memory>

#include "fabric/fabric.hpp"

namespace verbcast::detail {

std::unique_ptr<Fabric> open_verbs_fabric(const FabricConfig& config, const RdmaPort& port);

}  // namespace verbcast::detail
