#include "base/socket_address.hpp"

#include <cstddef>
#include <cstring>

#include "base/bytes.hpp"

namespace verbcast::detail {

static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
static_assert(offsetof(sockaddr_in, sin_addr) == offsetof(sockaddr_in6, sin6_flowinfo));

bool is_link_local(const IpAddress& address) noexcept {
  return load_big<std::uint16_t>(address.gid.bytes.data()) >> 6 == 0xfe80 >> 6;
}

SocketAddress::SocketAddress(const IpAddress& address, std::uint16_t port,
                             unsigned interface) noexcept {
  storage_.sin6_family = static_cast<sa_family_t>(family_of(address));
  storage_.sin6_port = htons(port);
  if (address.is_ipv4()) {
    storage_.sin6_flowinfo = htonl(address.ipv4());
  } else {
    std::memcpy(&storage_.sin6_addr, address.gid.bytes.data(), sizeof storage_.sin6_addr);
    storage_.sin6_scope_id = interface;
  }
}

SocketAddress SocketAddress::wildcard(int family, std::uint16_t port) noexcept {
  return {family == AF_INET ? IpAddress::from_ipv4(INADDR_ANY) : IpAddress{}, port, 0};
}

IpAddress SocketAddress::address() const noexcept {
  if (storage_.sin6_family == AF_INET) return IpAddress::from_ipv4(ntohl(storage_.sin6_flowinfo));
  return {load<Gid>(&storage_.sin6_addr)};
}

}  // namespace verbcast::detail
