#include "fabric/fabric.hpp"

#include "base/errors.hpp"
#include "discovery/topology.hpp"
#include "fabric/shm/shm_fabric.hpp"
#include "fabric/udp/udp_fabric.hpp"
#include "fabric/verbs/verbs_fabric.hpp"

namespace verbcast::detail {

std::unique_ptr<Fabric> open_fabric(const FabricConfig& config) {
  if (config.kind == FabricKind::udp) return open_udp_fabric(config);
  if (config.kind == FabricKind::shm) return open_shm_fabric(config);
  const Interface& interface = config.interface;
  if (!interface.rdma) {
    throw make_error(
        Status::unsupported,
        "the verbs fabric needs an RDMA device, and {} has none that rdma-core can open",
        interface.name);
  }
  if (interface.fabric != FabricKind::verbs) {
    throw make_error(Status::unsupported,
                     "{}, the {} device of {}, cannot multicast; use the udp fabric",
                     interface.rdma->device, to_string(interface.rdma->link), interface.name);
  }
  return open_verbs_fabric(config, *interface.rdma);
}

IpAddress require_source(const FabricConfig& config, bool ipv4) {
  if (const auto address = source_address(config.interface, ipv4)) return *address;
  throw make_error(Status::network_down,
                   "an IPv{0} group needs an IPv{0} address, and {1} has none", ipv4 ? 4 : 6,
                   config.interface.name);
}

}  // namespace verbcast::detail
