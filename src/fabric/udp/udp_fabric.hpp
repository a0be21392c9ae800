// RoCE v2 frames on ordinary UDP sockets. It needs no device, no root and no sysctl.
#pragma once

#include <memory>

#include "fabric/fabric.hpp"

namespace verbcast::detail {

std::unique_ptr<Fabric> open_udp_fabric(const FabricConfig& config);

}  // namespace verbcast::detail
