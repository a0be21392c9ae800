#include "fabric/udp/sockets.hpp"

#include <linux/errqueue.h>
#include <linux/sock_diag.h>
#include <netinet/udp.h>

#include <array>

#include "base/bytes.hpp"
#include "base/socket_address.hpp"
#include "fabric/ip_memberships.hpp"

namespace verbcast::detail {
namespace {

template <typename Value>
bool try_option(int fd, int level, int name, const Value& value) noexcept {
  return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

template <typename Value = int>
void set_option(int fd, int level, int name, const Value& value = 1) {
  if (!try_option(fd, level, name, value)) {
    throw errno_error(fmt::format("set socket option {} of level {}", name, level));
  }
}

std::array<std::uint32_t, SK_MEMINFO_VARS> memory_info(int fd) noexcept {
  std::array<std::uint32_t, SK_MEMINFO_VARS> info{};
  socklen_t size = sizeof info;
  getsockopt(fd, SOL_SOCKET, SO_MEMINFO, info.data(), &size);
  return info;
}

void prepare_to_receive(const FabricConfig& config, int fd, int family) {
  constexpr int bytes_per_datagram = 8192;
  set_option(fd, SOL_SOCKET, SO_RCVBUF,
             static_cast<int>(config.receive_depth) * bytes_per_datagram);
  if (config.udp_offload) try_option(fd, SOL_UDP, UDP_GRO, 1);  // Since Linux 5.0.
  if (family == AF_INET) {
    set_option(fd, IPPROTO_IP, IP_RECVORIGDSTADDR);  // IP_PKTINFO would cost a route look-up.
    set_option(fd, IPPROTO_IP, IP_MULTICAST_ALL, 0);
  } else {
    set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY);
    set_option(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO);
    try_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_ALL, 0);  // Since Linux 4.20.
    set_option(fd, SOL_UDP, UDP_NO_CHECK6_RX);            // RoCE devices send no UDP checksum.
  }
}

// Without UNICAST_IF the routes choose the way out, which of two interfaces in a subnet is always
// the same. Without RECVERR the kernel drops a packet at a full device queue and reports success.
void prepare_to_send(const FabricConfig& config, int fd, int family) {
  const int index = static_cast<int>(config.interface.index);
  const int hops = config.hop_limit;
  const int unicast_hops = config.unicast_hop_limit;
  const int traffic_class = config.traffic_class.value_or(0);
  if (family == AF_INET) {
    set_option(fd, IPPROTO_IP, IP_MULTICAST_IF, ip_mreqn{{}, {}, index});
    set_option(fd, IPPROTO_IP, IP_MULTICAST_TTL, hops);
    set_option(fd, IPPROTO_IP, IP_TTL, unicast_hops);
    set_option(fd, IPPROTO_IP, IP_UNICAST_IF, htonl(config.interface.index));
    set_option(fd, IPPROTO_IP, IP_TOS, traffic_class);
    set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);  // The ICRC needs its ids.
    set_option(fd, IPPROTO_IP, IP_RECVERR);
  } else {
    set_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_IF, index);
    set_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_HOPS, hops);
    set_option(fd, IPPROTO_IPV6, IPV6_UNICAST_HOPS, unicast_hops);
    set_option(fd, IPPROTO_IPV6, IPV6_UNICAST_IF, htonl(config.interface.index));
    set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, traffic_class);
    set_option(fd, IPPROTO_IPV6, IPV6_DONTFRAG);
    set_option(fd, IPPROTO_IPV6, IPV6_RECVERR);
  }
}

}  // namespace

Fd open_own_socket(const FabricConfig& config, const IpAddress& source, std::uint16_t port) {
  const int family = family_of(source);
  Fd socket = open_udp_socket(family);
  prepare_to_receive(config, socket.get(), family);
  prepare_to_send(config, socket.get(), family);
  const SocketAddress address(source, port, config.interface.index);
  if (bind(socket.get(), address.get(), address.size()) < 0) {
    throw errno_error(port == 0
                          ? fmt::format("send from {}", source.to_string())
                          : fmt::format("take unicast on UDP port {} of {}, which --unicast-port "
                                        "or the group's via=HOST:PORT can change",
                                        port, source.to_string()));
  }
  return socket;
}

// The option is set only now, so that the kernel has chosen a port that nobody else has.
Fd share_own_port(const FabricConfig& config, int own, const SocketAddress& address) {
  const int family = address.get()->sa_family;
  Fd socket = open_udp_socket(family);
  prepare_to_receive(config, socket.get(), family);
  for (const int each : {own, socket.get()}) set_option(each, SOL_SOCKET, SO_REUSEPORT);
  if (bind(socket.get(), address.get(), address.size()) < 0)
    throw errno_error(fmt::format("share UDP port {}", address.port()));
  return socket;
}

void prepare_group_socket(const FabricConfig& config, int fd, int family) {
  prepare_to_receive(config, fd, family);
  set_option(fd, SOL_SOCKET, SO_REUSEADDR);
  const SocketAddress address = SocketAddress::wildcard(family, config.udp_port);
  if (bind(fd, address.get(), address.size()) == 0) return;
  if (errno != EADDRINUSE) throw errno_error(fmt::format("bind UDP port {}", config.udp_port));
  throw make_error(Status::no_resources,
                   "UDP port {} is taken, by a RoCE device or a program that does not share it; "
                   "use the verbs fabric, or set VERBCAST_UDP_PORT or --udp-port on all members",
                   config.udp_port);
}

std::uint64_t overflow_of(int fd) noexcept { return memory_info(fd)[SK_MEMINFO_DROPS]; }
std::size_t receive_buffer_of(int fd) noexcept { return memory_info(fd)[SK_MEMINFO_RCVBUF]; }
std::size_t received_memory_of(int fd) noexcept { return memory_info(fd)[SK_MEMINFO_RMEM_ALLOC]; }
std::size_t send_buffer_of(int fd) noexcept { return memory_info(fd)[SK_MEMINFO_SNDBUF]; }

bool clear_errors(int fd, const std::function<void(const SocketAddress&)>& on_refusal) noexcept {
  constexpr int most = 64;
  int cleared = 0;
  for (; cleared < most; ++cleared) {
    SocketAddress destination;
    alignas(cmsghdr) std::array<std::byte, 256> control{};
    msghdr header{destination.get(), destination.size(), nullptr, 0,
                  control.data(),    control.size(),     0};
    if (recvmsg(fd, &header, MSG_ERRQUEUE) < 0) break;
    for (cmsghdr* each = CMSG_FIRSTHDR(&header); each != nullptr;
         each = CMSG_NXTHDR(&header, each)) {
      const bool is_error = (each->cmsg_level == IPPROTO_IP && each->cmsg_type == IP_RECVERR) ||
                            (each->cmsg_level == IPPROTO_IPV6 && each->cmsg_type == IPV6_RECVERR);
      if (on_refusal && is_error &&
          load<sock_extended_err>(CMSG_DATA(each)).ee_errno == ECONNREFUSED)
        on_refusal(destination);
    }
  }
  return cleared > 0;
}

}  // namespace verbcast::detail
