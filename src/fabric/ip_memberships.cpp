#include "fabric/ip_memberships.hpp"

#include <algorithm>
#include <cstring>

#include "base/socket_address.hpp"

namespace verbcast::detail {
namespace {

sockaddr_storage storage_of(const IpAddress& address, unsigned interface) noexcept {
  const SocketAddress exact(address, 0, interface);
  sockaddr_storage storage{};
  std::memcpy(&storage, exact.get(), exact.size());
  return storage;
}

}  // namespace

Fd open_udp_socket(int family) {
  return {"open a UDP socket",
          [family] { return socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }};
}

void IpMemberships::add(const IpAddress& group, const std::optional<IpAddress>& source) {
  if (const auto held = groups_.find(group); held != groups_.end()) {
    ++held->second.holds;
    return;
  }
  while (true) {
    const auto socket = socket_with_room(family_of(group));
    const int error =
        change(*socket, source ? MCAST_JOIN_SOURCE_GROUP : MCAST_JOIN_GROUP, group, source);
    if (error == 0) {
      ++socket->groups;
      groups_.emplace(group,
                      Held{socket, 1, source ? std::vector{*source} : std::vector<IpAddress>{}});
      joined_at_ = Clock::now();
      if (!is_refreshing_) plan_refresh(joined_at_);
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

void IpMemberships::set_sources(const IpAddress& group, std::span<const IpAddress> sources) {
  Held& held = groups_.at(group);
  if (std::ranges::equal(held.sources, sources)) return;
  const Held wanted{held.socket, held.holds, {sources.begin(), sources.end()}};
  if (const int error = filter(group, wanted)) {
    throw errno_error(
        fmt::format("join {} for {} sources (see the sysctl igmp_max_msf or mld_max_msf)",
                    group.to_string(), sources.size()),
        error);
  }
  held = wanted;
}

// Without privileges, the only way to a report that loses no datagram is to change the source
// filter, here by an address that never sends. The kernel blocks a source only while all sockets
// do, so all processes choose the same moments.
void IpMemberships::refresh() noexcept {
  constexpr Duration overlap = std::chrono::milliseconds(50);
  const Time now = Clock::now();
  if (now < refresh_due_) return;
  is_refreshing_ = !is_refreshing_;
  for (const auto& [group, held] : groups_) {
    const IpAddress nobody = group.is_ipv4() ? IpAddress::from_ipv4(0xc0000008)  // RFC 7600.
                                             : IpAddress{{{1}}};                 // RFC 6666.
    const int begin = held.sources.empty() ? MCAST_BLOCK_SOURCE : MCAST_JOIN_SOURCE_GROUP;
    const int end = held.sources.empty() ? MCAST_UNBLOCK_SOURCE : MCAST_LEAVE_SOURCE_GROUP;
    std::ignore = change(*held.socket, is_refreshing_ ? begin : end, group, nobody);
  }
  is_refreshing_ ? timer_.set(refresh_due_ = now + overlap) : plan_refresh(now);
}

// Switches usually forget after 260 s. It begins far below that, and backs off for their sake.
void IpMemberships::plan_refresh(Time now) noexcept {
  using namespace std::chrono_literals;
  const Duration period = 4s * (1 << std::min<Duration::rep>((now - joined_at_) / 2min, 3));
  refresh_due_ =
      has_switch_ && !groups_.empty() ? now + period - (now.time_since_epoch() % period) : never;
  timer_.set(refresh_due_);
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

int IpMemberships::change(const Socket& socket, int option, const IpAddress& group,
                          const std::optional<IpAddress>& source) const noexcept {
  // A group_req is the start of this.
  const group_source_req request{interface_, storage_of(group, interface_),
                                 storage_of(source.value_or(group), interface_)};
  const int level = socket.family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6;
  const socklen_t size = source ? sizeof request : sizeof(group_req);
  return setsockopt(socket.fd.get(), level, option, &request, size) == 0 ? 0 : errno;
}

int IpMemberships::filter(const IpAddress& group, const Held& held) const {
  std::vector<sockaddr_storage> list;
  list.reserve(held.sources.size());
  for (const IpAddress& each : held.sources) list.push_back(storage_of(each, interface_));
  const SocketAddress address(group, 0, interface_);
  const int result = setsourcefilter(held.socket->fd.get(), interface_, address.get(),
                                     address.size(), list.empty() ? MCAST_EXCLUDE : MCAST_INCLUDE,
                                     static_cast<std::uint32_t>(list.size()), list.data());
  return result == 0 ? 0 : errno;
}

}  // namespace verbcast::detail
