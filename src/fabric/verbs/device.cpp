#include "fabric/verbs/device.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <bit>

#include "base/bytes.hpp"
#include "base/errors.hpp"
#include "base/mgid.hpp"
#include "runtime/fd.hpp"

namespace verbcast::detail {
namespace {

PortTables tables_of(ibv_context& context, const RdmaPort& port) {
  std::vector<PortTables> ports = read_ports(context, port.pkey);
  if (port.port > ports.size() || !ports[port.port - 1U].port.active) {
    throw make_error(Status::network_down, "port {} of {} is not active{}", port.port, port.device,
                     port.link == LinkType::infiniband ? "; is a subnet manager running?" : "");
  }
  return std::move(ports[port.port - 1U]);
}

// A table may hold a partition twice. The full membership reaches more peers.
std::uint16_t pkey_index_in(const PortTables& tables, const RdmaPort& port) {
  auto found = std::ranges::find(tables.pkeys, as_full_member(port.pkey));
  if (found == tables.pkeys.end()) {
    found = std::ranges::find_if(tables.pkeys,
                                 [&](PKey each) { return same_partition(each, port.pkey); });
  }
  if (found == tables.pkeys.end()) {
    throw make_error(Status::network_down, "the subnet manager has not given {}:{} the P_Key {:#x}",
                     port.device, port.port, static_cast<unsigned>(port.pkey));
  }
  return static_cast<std::uint16_t>(found - tables.pkeys.begin());
}

}  // namespace

Device::Device(const FabricConfig& config, const RdmaPort& port) : config_(config), port_(port) {
  {
    const auto lock = hold_off_fork();
    context_ = open_device(port.device);
    commands_ = CloseInChild(context_->cmd_fd);
    async_events_ = adopt_descriptor(context_->async_fd);
  }
  tables_ = tables_of(*context_, port);
  pkey_index_ = pkey_index_in(tables_, port);
  for (const auto& [name, depth] :
       {std::pair("send_depth", config.send_depth), {"receive_depth", config.receive_depth}}) {
    if (config.data_path && depth > tables_.port.max_queue_depth) {
      throw make_error(Status::no_resources, "{} is {}, but a queue of {} holds at most {}", name,
                       depth, port.device, tables_.port.max_queue_depth);
    }
  }
  domain_.reset(rdma().ibv_alloc_pd(context_.get()));
  if (!domain_) throw errno_error(fmt::format("allocate a protection domain on {}", port.device));
}

void Device::fail(const Error& cause) noexcept {
  if (!fault_) fault_ = cause;
  has_fault_.set(true);
}

// On InfiniBand each join hears for itself of a port that goes down, and the queue pair survives.
void Device::take_events() {
  bool tables_changed = false;
  ibv_async_event event{};
  while (rdma().ibv_get_async_event(context(), &event) == 0) {
    rdma().ibv_ack_async_event(&event);
    const ibv_event_type type = event.event_type;
    if (type == IBV_EVENT_DEVICE_FATAL) {
      fault_ = make_error(Status::network_down,
                          "the RDMA device {} has failed, or is being removed", port_.device);
      return;
    }
    // After these there may be no completion to tell of the error.
    if (type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_CQ_ERR) {
      fault_ = make_error(Status::network_down, "{} has given up a {}", port_.device,
                          type == IBV_EVENT_CQ_ERR ? "completion queue" : "queue pair");
    }
    if (type == IBV_EVENT_PORT_ERR && event.element.port_num == port_.port && !infiniband())
      fault_ = make_error(Status::network_down, "port {} of {} is down", port_.port, port_.device);
    tables_changed =
        tables_changed || type == IBV_EVENT_GID_CHANGE || type == IBV_EVENT_PKEY_CHANGE;
  }
  if (tables_changed && !fault_) check_tables();
}

// A send with an index that has gone stale would put the queue pair in error, or name another host.
void Device::check_tables() try {
  tables_ = tables_of(*context_, port_);
  const auto has_moved = [this](const auto& source) {
    return index_of(source.first) != source.second;
  };
  if (pkey_index_in(tables_, port_) != pkey_index_ || std::ranges::any_of(sources_, has_moved)) {
    throw make_error(Status::network_down, "the GID or P_Key table of {} has changed",
                     port_.device);
  }
} catch (const Error& error) {
  fault_ = error;
}

std::unique_ptr<MemoryRegion> Device::register_memory(Bytes memory, int access) const {
  ibv_mr* const region =
      rdma().ibv_reg_mr(domain(), const_cast<std::byte*>(memory.data()), memory.size(), access);
  if (region != nullptr) return std::make_unique<MemoryRegion>(memory, region);
  const int error = errno;
  throw pinning_error(fmt::format("register {} KiB", (memory.size() + 1023) / 1024), error);
}

Error Device::pinning_error(std::string_view action, int error) const {
  rlimit limit{};
  if ((error == ENOMEM || error == EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
      limit.rlim_cur != RLIM_INFINITY) {
    return make_error(Status::no_resources,
                      "cannot {} with {}: locked memory is limited to {} KiB; raise `ulimit -l`, "
                      "or lower the endpoint's send and receive depths",
                      action, port_.device, limit.rlim_cur / 1024);
  }
  return errno_error(fmt::format("{} with {}", action, port_.device), error);
}

std::uint16_t Device::lid() const noexcept {
  return infiniband() ? query_port(*context_, port_.port).lid : 0;
}

Gid Device::source_for(const Gid& destination) const {
  return infiniband() ? port_.gid : require_source(config_, IpAddress{destination}.is_ipv4()).gid;
}

std::uint8_t Device::index_of(const Gid& source) const {
  const auto entry = std::ranges::find_if(tables_.gids, [&](const GidEntry& each) {
    return each.gid == source &&
           (infiniband() || (each.netdev == config_.interface.index &&
                             each.roce_v2 == (port_.link == LinkType::roce_v2)));
  });
  if (entry == tables_.gids.end()) {
    throw make_error(Status::network_down, "{} has no GID for the address {}", port_.device,
                     IpAddress{source}.to_string());
  }
  return static_cast<std::uint8_t>(entry->index);
}

ibv_ah_attr Device::path_to(const Gid& destination, std::uint16_t lid) const {
  ibv_ah_attr path{};
  path.port_num = port_.port;
  path.sl = group_level_;
  path.dlid = lid;
  if (destination != Gid{}) {
    path.is_global = 1;
    path.grh.dgid = std::bit_cast<ibv_gid>(destination);
    const Gid source = source_for(destination);
    path.grh.sgid_index = index_of(source);
    note_source(source, path.grh.sgid_index);
  }
  return with_settings(path);
}

ibv_ah_attr Device::with_settings(ibv_ah_attr path) const noexcept {
  // A device enforces this, but a group's rate is only the least that a member's port must have.
  path.static_rate = 0;
  path.grh.hop_limit = IpAddress{load<Gid>(&path.grh.dgid)}.is_multicast()
                           ? config_.hop_limit
                           : config_.unicast_hop_limit;
  path.grh.traffic_class = config_.traffic_class.value_or(path.grh.traffic_class);
  path.sl = config_.service_level.value_or(path.sl);
  return path;
}

AddressHandle Device::create_handle(ibv_ah_attr path) const {
  if (AddressHandle handle{rdma().ibv_create_ah(domain(), &path)}) return handle;
  const int error = errno;
  throw errno_error(
      fmt::format("make an address handle for {}", load<IpAddress>(&path.grh.dgid).to_string()),
      error);
}

}  // namespace verbcast::detail
