#include "link/settings.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>

#include "base/environment.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"
#include "discovery/kernel_device.hpp"
#include "runtime/log.hpp"

namespace verbcast::detail {
namespace {

// Soft-RoCE takes 4791 on every interface of its host, and `local` must work there too.
constexpr std::uint16_t local_port = 4792;
constexpr std::uint32_t max_depth = 65536;
constexpr std::uint32_t least_automatic_depth = 512;
// Receive buffers that Endpoint::retain() may hold; beyond these it copies.
constexpr std::uint32_t retainable = 128;

void check_range(const Prefix& range) {
  const bool ipv4 = range.address.is_ipv4();
  if (!range.address.is_multicast() || range.length < (ipv4 ? 4 : 8) ||
      (ipv4 && range.length > 32)) {
    throw make_error(Status::invalid_argument, "the range {} does not lie within multicast's {}",
                     range.to_string(), ipv4 ? "224.0.0.0/4" : "ff00::/8");
  }
  if (!ipv4 && (range.length < 16 || range.length > 48)) {
    throw make_error(
        Status::invalid_argument,
        "the IPv6 range {} must be /16 to /48, to fix the scope and leave 80 random bits",
        range.to_string());
  }
}

void check(const EndpointOptions& options) {
  require_within<std::int64_t>("send_depth", options.send_depth, 1, max_depth);
  require_within<std::int64_t>("receive_depth", options.receive_depth, 0, max_depth);
  require_within<std::int64_t>("the claim time in ms", options.claim_time.count(), 1, 60'000);
  require_within<std::int64_t>("the hop limit", options.hop_limit, 1, 255);
  require_within<std::int64_t>("the service level", options.service_level.value_or(0), 0, 15);
  if (options.range) check_range(*options.range);
}

// A socket there could be bound, and would hear nothing.
void check_udp_port(const FabricConfig& config) {
  if (config.kind != FabricKind::udp || config.udp_port != roce_port) return;
  const Interface& interface = config.interface;
  const auto device = kernel_device_under(interface);
  if (!device || !device->is_roce_hardware()) return;
  const char* why = "cannot be opened here ('verbcast doctor' says why)";
  if (interface.rdma)
    why = interface.fabric == FabricKind::verbs ? "serves the verbs fabric" : "cannot multicast";
  throw make_error(Status::unsupported,
                   "the RoCE device {} of {} takes all frames to UDP port {}, and {}; for the udp "
                   "fabric, set VERBCAST_UDP_PORT={} or --udp-port on all members",
                   device->name, interface.name, roce_port, why, suggested_udp_port);
}

std::uint32_t receive_depth_for(const Interface& interface, FabricKind kind) noexcept {
  constexpr std::size_t largest_buffer = 4096;
  if (kind != FabricKind::verbs || !interface.rdma || interface.rdma->mtu == 0)
    return automatic_receive_depth(interface.rate_mbps, largest_buffer);
  // The buffers are pinned, and a process may have several endpoints and a window for each.
  rlimit locked{};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  const auto depth = static_cast<std::uint32_t>(
      std::clamp<rlim_t>(locked.rlim_cur / 8 / largest_buffer, least_automatic_depth,
                         automatic_receive_depth(interface.rate_mbps, interface.rdma->mtu)));
  const std::uint32_t most = interface.rdma->max_queue_depth;
  return most != 0 ? std::min(depth, most) : depth;
}

Prefix range_for(const EndpointOptions& options, const FabricConfig& config) {
  const bool ip_network = config.on_ip_network();
  if (ip_network && options.range) return *options.range;
  const bool ipv4 = ip_network && config.interface.addresses.front().address.is_ipv4();
  return Prefix::parse(ipv4 ? "239.192.0.0/14" : "ff15::/16");
}

}  // namespace

// A lossless link does not protect a queue pair that has no buffer posted.
std::uint32_t automatic_receive_depth(std::uint32_t rate_mbps, std::size_t buffer_size) noexcept {
  constexpr std::uint64_t absence_us = 1400;  // About a scheduler's time slice.
  constexpr std::uint64_t most = 4096;        // As UCX and UCC post.
  return static_cast<std::uint32_t>(std::clamp<std::uint64_t>(
      rate_mbps * absence_us / 8 / buffer_size, least_automatic_depth, most));
}

Settings settle(const EndpointOptions& options) {
  read_log_level();
  EndpointOptions named = options;
  if (named.interface.empty()) named.interface = environment::text("VERBCAST_INTERFACE");
  if (named.interface.empty()) named.interface = "local";
  if (named.udp_port == 0) {
    named.udp_port =
        static_cast<std::uint16_t>(environment::number("VERBCAST_UDP_PORT", 1, 65535).value_or(0));
  }
  Settings settings = settle(named, read_topology(named.interface));
  FabricConfig& config = settings.fabric;
  check_udp_port(config);
  config.watched = config.kind != FabricKind::shm && config.interface.index != 0;
  // `auto` chooses once. Another interface would be another network, with other groups.
  const bool chosen =
      names_local(named.interface) || lower_case(trimmed(named.interface)) == "auto";
  config.given_name = chosen ? config.interface.name : std::string(trimmed(named.interface));
  config.find_again = [name = config.given_name] { return read_topology(name).find_usable(name); };
  return settings;
}

Settings settle(const EndpointOptions& options, const Topology& topology) {
  check(options);
  Interface interface = topology.find_usable(options.interface);
  const bool local = interface.fabric == FabricKind::shm;
  const FabricKind kind = options.fabric.value_or(interface.fabric);
  if (local && kind == FabricKind::udp) interface = topology.find_usable(interface.name);
  if (kind == FabricKind::shm && !interface.loopback) {
    throw make_error(Status::unsupported,
                     "the shm fabric stays on this host, and cannot use {}; name 'local'",
                     interface.name);
  }
  if (kind == FabricKind::udp && interface.addresses.empty()) {
    throw make_error(Status::unsupported, "the udp fabric needs an IP interface, and {} has none",
                     interface.name);
  }
  const std::uint16_t default_port = local ? local_port : roce_port;
  const std::uint32_t receive_depth =
      options.receive_depth != 0 ? options.receive_depth : receive_depth_for(interface, kind);
  FabricConfig config{
      .interface = std::move(interface),
      .kind = kind,
      .hop_limit = options.hop_limit,
      .unicast_hop_limit = std::max(options.hop_limit, options.unicast_hop_limit),
      .traffic_class = options.traffic_class,
      .service_level = options.service_level,
      .udp_port =
          kind == FabricKind::udp && options.udp_port != 0 ? options.udp_port : default_port,
      .unicast_port = options.unicast_port,
      .udp_offload = options.udp_offload,
      .send_depth = options.send_depth,
      .receive_depth = receive_depth,
      .retainable = retainable,
      .settle_time = options.claim_time,
  };
  config.given_name = config.interface.name;
  config.find_again = [same = config.interface] { return same; };
  const Prefix range = range_for(options, config);
  return {std::move(config),  options.qkey,        options.loopback, options.progress, range,
          options.claim_time, options.answer_pings};
}

}  // namespace verbcast::detail
