// The checks of what the udp fabric asks of its sockets: room, and a port.
#include <netinet/in.h>

#include <algorithm>

#include <fmt/core.h>

#include "checks.hpp"
#include "system.hpp"

namespace cli::doctor {
namespace {

/// 0 or an errno. It binds as the fabric does, so it can share the port with running members.
int try_to_bind(int family, std::uint16_t port) {
  const auto socket = open_udp_socket(family);
  set_socket_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  const auto bind_to = [&](const auto& wildcard) {
    const auto* const address = reinterpret_cast<const sockaddr*>(&wildcard);
    return bind(socket.get(), address, sizeof wildcard) == 0 ? 0 : errno;
  };
  if (family == AF_INET) return bind_to(sockaddr_in{AF_INET, htons(port), {}, {}});
  set_socket_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 1);
  return bind_to(sockaddr_in6{AF_INET6, htons(port), 0, {}, 0});
}

Finding port_of_device(const std::string& device, const Subject& subject) {
  const bool has_verbs = subject.interface.fabric == verbcast::FabricKind::verbs;
  return Finding::failed(fmt::format("{} belongs to the RoCE device {}", roce_udp_port, device),
                         {fmt::format("{} VERBCAST_UDP_PORT=4793, or --udp-port, on all members.",
                                      has_verbs ? "Use the verbs fabric. Or set" : "Set")});
}

}  // namespace

Finding check_socket_buffers(const Subject& subject) {
  if (subject.fabric != verbcast::FabricKind::udp)
    return Finding::skipped("only the udp fabric uses them");
  // Asked of a socket, since older kernels show net.core.rmem_max in the first namespace only.
  constexpr int wanted = 4 << 20;  // On links of up to 10 Gbit/s.
  const auto socket = open_udp_socket(AF_INET);
  set_socket_option(socket.get(), SOL_SOCKET, SO_RCVBUF, wanted);
  int granted = 0;
  socklen_t size = sizeof granted;
  getsockopt(socket.get(), SOL_SOCKET, SO_RCVBUF, &granted, &size);
  granted /= 2;  // The kernel doubles it, for its own bookkeeping.
  if (granted >= wanted) return Finding::ok(fmt::format("{} KiB to receive into", granted / 1024));
  return Finding::warning(
      fmt::format("{} KiB of the {} that an endpoint asks for, so bursts may be dropped",
                  granted / 1024, wanted / 1024),
      {"Raise the limit; in a container, on its host.",
       fmt::format("sysctl -w net.core.rmem_max={}", wanted)});
}

Finding check_udp_port(const Subject& subject) {
  if (subject.fabric != verbcast::FabricKind::udp)
    return Finding::skipped("only the udp fabric binds one");
  const std::uint16_t port = subject.udp_port;
  // Hardware takes these frames off the wire itself, so there a bind may succeed and hear nothing.
  if (port == roce_udp_port && subject.device &&
      subject.device->attribute("link_layer") == "Ethernet") {
    return port_of_device(subject.device->name, subject);
  }

  const bool ipv6 = !std::ranges::all_of(subject.interface.addresses, &verbcast::IpAddress::is_ipv4,
                                         &verbcast::Prefix::address);
  int error = try_to_bind(AF_INET, port);
  if (error == 0 && ipv6) error = try_to_bind(AF_INET6, port);
  if (error == 0) return Finding::ok(fmt::format("{} can be bound", port));
  if (error != EADDRINUSE) {
    return Finding::failed(fmt::format("cannot bind {}: {}", port, error_text(error)),
                           {"Give all members a --udp-port that this user may bind."});
  }
  // Soft-RoCE binds the port for the whole host, whichever interface it is on.
  if (const std::string soft = verbcast::detail::any_soft_device();
      port == roce_udp_port && !soft.empty())
    return port_of_device(soft, subject);
  return Finding::failed(
      fmt::format("{} is held by a program that does not share it", port),
      {fmt::format("End the program that `ss -ulpn sport = :{}` shows, or give all members "
                   "another --udp-port.",
                   port)});
}

}  // namespace cli::doctor
