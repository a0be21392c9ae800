#include "addresses.hpp"

#include <cstring>

#include "boundary.hpp"

namespace standin {

bool is_wildcard(const IpAddress& address) noexcept {
  return address == IpAddress{} || address == IpAddress::from_ipv4(0);
}

SocketAddress::SocketAddress(const sockaddr* address) {
  as_.any.sa_family = given(address).sa_family;
  require(size() != 0);
  std::memcpy(&as_, address, size());
}

SocketAddress::SocketAddress(const IpAddress& address, unsigned scope) noexcept {
  if (address.is_ipv4()) {
    as_.ipv4.sin_family = AF_INET;
    as_.ipv4.sin_addr.s_addr = htonl(address.ipv4());
  } else {
    as_.ipv6.sin6_family = AF_INET6;
    as_.ipv6.sin6_addr = std::bit_cast<in6_addr>(address);
    if (IN6_IS_ADDR_LINKLOCAL(&as_.ipv6.sin6_addr)) as_.ipv6.sin6_scope_id = scope;
  }
}

socklen_t SocketAddress::size() const noexcept {
  switch (as_.any.sa_family) {
    case AF_INET: return sizeof as_.ipv4;
    case AF_INET6: return sizeof as_.ipv6;
    case AF_IB: return sizeof as_.ib;
    default: return 0;
  }
}

IpAddress SocketAddress::ip() const noexcept {
  switch (as_.any.sa_family) {
    case AF_INET: return IpAddress::from_ipv4(ntohl(as_.ipv4.sin_addr.s_addr));
    case AF_INET6: return std::bit_cast<IpAddress>(as_.ipv6.sin6_addr);
    default: return std::bit_cast<IpAddress>(as_.ib.sib_addr);
  }
}

unsigned SocketAddress::scope() const noexcept {
  return as_.any.sa_family == AF_INET6 ? as_.ipv6.sin6_scope_id : 0;
}

// Both IP families have the port in the same place. InfiniBand's ends its service id.
in_port_t SocketAddress::port() const noexcept {
  if (as_.any.sa_family != AF_IB) return as_.ipv4.sin_port;
  return htons(static_cast<std::uint16_t>(be64toh(as_.ib.sib_sid)));
}

void SocketAddress::set_port(in_port_t port) noexcept {
  if (as_.any.sa_family == AF_IB) {
    as_.ib.sib_sid = htobe64((be64toh(as_.ib.sib_sid) & ~RDMA_IB_IP_PORT_MASK) | ntohs(port));
  } else {
    as_.ipv4.sin_port = port;
  }
}

bool SocketAddress::operator==(const SocketAddress& other) const noexcept {
  return std::memcmp(get(), other.get(), size()) == 0;
}

std::optional<SocketAddress> routed_source(const SocketAddress& destination) {
  const SocketAddress target =
      destination.get()->sa_family == AF_IB ? SocketAddress(destination.ip()) : destination;
  const Descriptor probe = opened(socket(target.get()->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_storage storage{};
  auto* const source = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  if (connect(probe.get(), target.get(), target.size()) < 0 ||
      getsockname(probe.get(), source, &size) < 0) {
    return std::nullopt;
  }
  return SocketAddress(source);
}

}  // namespace standin
