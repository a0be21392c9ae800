// Between socket addresses, GIDs and verbcast's addresses. On RoCE v2 all have the same bits.
#pragma once

#include <bit>
#include <optional>

#include <verbcast/address.hpp>

#include "abi.hpp"

namespace standin {

using verbcast::IpAddress;

inline IpAddress ip_of(const ibv_gid& gid) noexcept { return std::bit_cast<IpAddress>(gid); }
inline ibv_gid gid_of(const IpAddress& address) noexcept { return std::bit_cast<ibv_gid>(address); }

/// 0.0.0.0 or ::.
bool is_wildcard(const IpAddress& address) noexcept;

/// A sockaddr_in, a sockaddr_in6 or a sockaddr_ib.
class SocketAddress {
 public:
  /// Fails with EINVAL for anything else.
  explicit SocketAddress(const sockaddr* address);
  /// `scope` is the interface of a link-local address.
  explicit SocketAddress(const IpAddress& address, unsigned scope = 0) noexcept;

  [[nodiscard]] const sockaddr* get() const noexcept { return &as_.any; }
  [[nodiscard]] socklen_t size() const noexcept;
  [[nodiscard]] IpAddress ip() const noexcept;
  /// 0 unless it names an interface.
  [[nodiscard]] unsigned scope() const noexcept;
  /// In network byte order.
  [[nodiscard]] in_port_t port() const noexcept;
  void set_port(in_port_t port) noexcept;

  void copy_to(sockaddr_storage& storage) const noexcept { storage = as_.storage; }
  /// Byte for byte, as librdmacm finds the group to leave.
  bool operator==(const SocketAddress& other) const noexcept;

 private:
  union {
    sockaddr_storage storage;
    sockaddr any;
    sockaddr_in ipv4;
    sockaddr_in6 ipv6;
    sockaddr_ib ib;
  } as_{};
};

/// The address that the kernel's routes would send from, if there is a route. Sends nothing.
std::optional<SocketAddress> routed_source(const SocketAddress& destination);

}  // namespace standin
