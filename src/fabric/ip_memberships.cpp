#include "fabric/ip_memberships.hpp"

#include <algorithm>
#include <cstring>

#include "base/socket_address.hpp"

namespace verbcast::detail {

Fd open_udp_socket(int family) {
  return {"open a UDP socket",
          [family] { return socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }};
}

void IpMemberships::add(const IpAddress& group) {
  if (const auto held = groups_.find(group); held != groups_.end()) {
    ++held->second.holds;
    return;
  }
  while (true) {
    const auto socket = socket_with_room(family_of(group));
    const int error = change(*socket, MCAST_JOIN_GROUP, group);
    if (error == 0) {
      ++socket->groups;
      groups_.emplace(group, Held{socket, 1});
      return;
    }
    // These mean igmp_max_memberships and optmem_max, which are both per socket.
    if ((error != ENOBUFS && error != ENOMEM) || socket->groups == 0) {
      close_if_unused(socket);
      throw errno_error(fmt::format("join {}", group.to_string()), error);
    }
    socket->full = true;
  }
}

void IpMemberships::drop(const IpAddress& group) noexcept {
  const auto held = groups_.find(group);
  if (--held->second.holds > 0) return;
  const auto socket = held->second.socket;
  groups_.erase(held);
  // It fails only if the interface has gone, and the membership with it.
  std::ignore = change(*socket, MCAST_LEAVE_GROUP, group);
  --socket->groups;
  socket->full = false;
  close_if_unused(socket);
}

IpMemberships::Sockets::iterator IpMemberships::socket_with_room(int family) {
  const auto found = std::ranges::find_if(
      sockets_, [family](const Socket& each) { return each.family == family && !each.full; });
  if (found != sockets_.end()) return found;
  Fd fd = open_udp_socket(family);
  if (opened_) opened_(fd.get(), family);
  return sockets_.insert(sockets_.end(), {std::move(fd), family});
}

void IpMemberships::close_if_unused(Sockets::iterator socket) noexcept {
  if (socket->groups > 0) return;
  if (closing_) closing_(socket->fd.get());
  sockets_.erase(socket);
}

int IpMemberships::change(const Socket& socket, int option, const IpAddress& group) const noexcept {
  const SocketAddress address(group, 0, interface_);
  group_req request{};
  request.gr_interface = interface_;
  std::memcpy(&request.gr_group, address.get(), address.size());
  const int level = socket.family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6;
  return setsockopt(socket.fd.get(), level, option, &request, sizeof request) == 0 ? 0 : errno;
}

}  // namespace verbcast::detail
