// Addresses and keys. All are plain values.
#pragma once

#include <array>
#include <bit>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <verbcast/export.h>

namespace verbcast {

/// A receiver drops the datagrams that do not carry its Q_Key.
enum class QKey : std::uint32_t {};
/// Names an InfiniBand partition. The top bit marks full membership.
enum class PKey : std::uint16_t {};
/// A queue pair number: which endpoint on a host.
enum class Qpn : std::uint32_t {};

/// librdmacm's Q_Key, so that by default its programs can share our groups.
inline constexpr QKey default_qkey{0x01234567};
inline constexpr PKey default_pkey{0xffff};

/// The 128-bit address of an RDMA port or, as an MGID, of a group; in network byte order.
struct VERBCAST_API Gid {
  std::array<std::uint8_t, 16> bytes{};

  /// In IPv6 notation: "ff12:401b:ffff::1", "::ffff:239.1.2.3".
  [[nodiscard]] std::string to_string() const;
  [[nodiscard]] std::size_t hash() const noexcept;
  friend auto operator<=>(const Gid&, const Gid&) = default;
  friend constexpr bool operator==(const Gid& a, const Gid& b) noexcept {
    // The default would call memcmp, once for every datagram.
    const auto x = std::bit_cast<std::array<std::uint64_t, 2>>(a);
    const auto y = std::bit_cast<std::array<std::uint64_t, 2>>(b);
    return x[0] == y[0] && x[1] == y[1];
  }
};

/// An IPv4 or IPv6 address, held as the GID that RoCE gives it (IPv4 as ::ffff:a.b.c.d).
struct VERBCAST_API IpAddress {
  Gid gid{};

  /// Empty unless all of `text` is an address.
  static std::optional<IpAddress> parse(std::string_view text);
  /// `address` is in host byte order.
  static IpAddress from_ipv4(std::uint32_t address) noexcept;

  [[nodiscard]] bool is_ipv4() const noexcept;
  [[nodiscard]] bool is_multicast() const noexcept;
  /// In host byte order. Meaningful if is_ipv4().
  [[nodiscard]] std::uint32_t ipv4() const noexcept;
  [[nodiscard]] std::string to_string() const;
  friend auto operator<=>(const IpAddress&, const IpAddress&) = default;
};

/// An address with a prefix length: an interface's "10.0.0.2/24" or the range "239.192.0.0/14".
struct VERBCAST_API Prefix {
  IpAddress address{};
  std::uint8_t length = 0;  ///< Up to 32 for IPv4, and 128 for IPv6.

  /// Throws Error unless `text` is ADDRESS/LENGTH.
  static Prefix parse(std::string_view text);
  [[nodiscard]] std::string to_string() const;
  friend auto operator<=>(const Prefix&, const Prefix&) = default;
};

/// One endpoint on the network: who sent a datagram, and where a reply goes.
struct VERBCAST_API Peer {
  Gid gid{};  ///< Its IP address or, on InfiniBand, the GID of its port.
  Qpn qpn{};
  std::uint16_t lid = 0;  ///< InfiniBand only.

  /// "10.0.0.2#1234".
  [[nodiscard]] std::string to_string() const;
  friend auto operator<=>(const Peer&, const Peer&) = default;
};

}  // namespace verbcast

template <>
struct std::hash<verbcast::Gid> {
  std::size_t operator()(const verbcast::Gid& gid) const noexcept { return gid.hash(); }
};

template <>
struct std::hash<verbcast::Peer> {
  std::size_t operator()(const verbcast::Peer& peer) const noexcept {
    return peer.gid.hash() ^ static_cast<std::size_t>(peer.qpn);
  }
};
