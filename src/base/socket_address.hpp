// IP addresses as the socket API wants them.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>

#include <verbcast/address.hpp>

namespace verbcast::detail {

inline int family_of(const IpAddress& address) noexcept {
  return address.is_ipv4() ? AF_INET : AF_INET6;
}

bool is_link_local(const IpAddress& address) noexcept;

class SocketAddress {
 public:
  /// Room for the kernel to fill.
  SocketAddress() = default;
  /// `interface` scopes a link-local IPv6 address.
  SocketAddress(const IpAddress& address, std::uint16_t port, unsigned interface) noexcept;
  /// INADDR_ANY or its IPv6 equal.
  static SocketAddress wildcard(int family, std::uint16_t port) noexcept;

  [[nodiscard]] const sockaddr* get() const noexcept {
    return reinterpret_cast<const sockaddr*>(&storage_);
  }
  [[nodiscard]] sockaddr* get() noexcept { return reinterpret_cast<sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t size() const noexcept {
    return storage_.sin6_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  }
  [[nodiscard]] IpAddress address() const noexcept;
  [[nodiscard]] std::uint16_t port() const noexcept { return ntohs(storage_.sin6_port); }

 private:
  sockaddr_in6
      storage_{};  // A sockaddr_in is shorter, and has its family and port in the same place.
};

}  // namespace verbcast::detail
