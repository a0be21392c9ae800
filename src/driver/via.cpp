#include "driver/via.hpp"

#include <netdb.h>

#include <cstring>

#include "base/errors.hpp"
#include "base/group_sender.hpp"
#include "base/socket_address.hpp"
#include "fabric/fabric.hpp"

namespace verbcast::detail {

EndpointOptions listening_at_via(const Group& group, EndpointOptions options) {
  if (group.via().empty()) return options;
  const ViaAddress via = ViaAddress::parse(group.via());
  if (options.unicast_port != 0 && options.unicast_port != via.port) {
    throw make_error(Status::invalid_argument,
                     "receivers will look for the sender at port {}, and not at its unicast port; "
                     "write via={} at both ends",
                     via.port, ViaAddress{via.host, options.unicast_port}.to_string());
  }
  options.unicast_port = via.port;
  return options;
}

Peer resolve_via(const Group& group, const Endpoint& receiver) {
  const ViaAddress via = ViaAddress::parse(group.via());
  // A sender on `udp` takes unicast in the family of its group, and one on `verbs` in its first.
  const std::vector<Prefix>& own = receiver.interface().addresses;
  const bool is_by_group = receiver.fabric() == FabricKind::udp && group.address() != IpAddress{};
  const bool ipv4 =
      is_by_group ? group.address().is_ipv4() : own.empty() || own.front().address.is_ipv4();
  addrinfo hints{};
  hints.ai_family = ipv4 ? AF_INET : AF_INET6;
  hints.ai_socktype = SOCK_DGRAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(via.host.c_str(), nullptr, &hints, &found); error != 0) {
    throw make_error(Status::invalid_argument, "cannot find an {} address for via={}: {}",
                     ipv4 ? "IPv4" : "IPv6", via.host, gai_strerror(error));
  }
  SocketAddress address;
  std::memcpy(address.get(), found->ai_addr, std::min(found->ai_addrlen, address.size()));
  freeaddrinfo(found);
  return {address.address().gid, qpn_of_port(via.port)};
}

}  // namespace verbcast::detail
