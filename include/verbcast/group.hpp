// The address of a multicast group, with the settings that all its members must share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <verbcast/export.h>
#include <verbcast/address.hpp>

struct sockaddr;

namespace verbcast {

/// On InfiniBand, which of the kernel's two mappings turns an IP group into an MGID. It also fixes
/// the Q_Key: librdmacm's for `udp`, and the IPoIB broadcast group's for `ipoib`.
enum class PortSpace : std::uint8_t { udp = 0, ipoib = 1 };

/// A plain value. Its text form is all that a peer needs in order to join:
///
///     239.1.2.3    ff15::1    mgid:ff12:401b:ffff::1    any    any:sa
///
/// in any letter case, then any of `,qkey=N` `,pkey=N` `,space=udp|ipoib` `,payload=BYTES`
/// `,via=HOST[:PORT]` `,source=ADDRESS`.
/// Whatever makes a Group throws Error (invalid_argument) for an address that is not multicast.
class VERBCAST_API Group {
 public:
  enum class Kind : std::uint8_t {
    none = 0,    ///< No group: what a unicast reply has.
    ip = 1,      ///< An IPv4 or IPv6 multicast address.
    mgid = 2,    ///< A raw MGID. On RoCE and `udp` that is the IP address of the same bits.
    any = 3,     ///< An address that nobody uses, chosen by the join.
    any_sa = 4,  ///< Likewise, but assigned by the InfiniBand subnet administrator.
  };

  /// The longest text that parse() reads or to_string() gives.
  static constexpr std::size_t max_text_size = 255;

  Group() = default;
  explicit Group(const IpAddress& address);
  static Group parse(std::string_view text);
  /// From a sockaddr_in, a sockaddr_in6 or a sockaddr_ib. The zero address means any().
  static Group from_sockaddr(const sockaddr* address, std::size_t size);
  static Group from_mgid(const Gid& mgid);
  static Group any() noexcept;
  static Group any_sa() noexcept;

  [[nodiscard]] Kind kind() const noexcept { return kind_; }
  /// The IP address or the MGID; zero for the other kinds.
  [[nodiscard]] IpAddress address() const noexcept { return address_; }
  /// Empty: the Q_Key of the endpoint that joins.
  [[nodiscard]] std::optional<QKey> qkey() const noexcept { return qkey_; }
  /// Empty: the P_Key of the interface.
  [[nodiscard]] std::optional<PKey> pkey() const noexcept { return pkey_; }
  [[nodiscard]] PortSpace port_space() const noexcept { return port_space_; }
  /// The most that members may send in a datagram. Empty: whatever their own link allows.
  [[nodiscard]] std::optional<std::uint16_t> payload_limit() const noexcept { return payload_; }
  /// Where the sender of a stream takes unicast, as HOST or HOST:PORT; empty if that is not given.
  /// Receivers that multicast does not reach find it there, and are served by relay.
  [[nodiscard]] const std::string& via() const noexcept;
  /// The only host whose datagrams are taken. On InfiniBand it is a port's GID.
  [[nodiscard]] std::optional<IpAddress> source() const noexcept;

  [[nodiscard]] Group with_qkey(std::optional<QKey> qkey) const noexcept;
  [[nodiscard]] Group with_pkey(std::optional<PKey> pkey) const noexcept;
  [[nodiscard]] Group with_port_space(PortSpace space) const noexcept;
  /// Throws Error for a limit of zero.
  [[nodiscard]] Group with_payload_limit(std::optional<std::uint16_t> bytes) const;
  /// These two throw Error for what cannot be a sender. Empty removes the setting.
  [[nodiscard]] Group with_via(std::string_view host_and_port) const;
  [[nodiscard]] Group with_source(std::optional<IpAddress> source) const;
  /// The settings of this group on the address of `other`.
  [[nodiscard]] Group with_address_of(const Group& other) const noexcept;

  [[nodiscard]] std::string to_string() const;
  /// Compares the settings too.
  friend bool operator==(const Group&, const Group&) = default;

 private:
  IpAddress address_{};
  std::optional<QKey> qkey_;
  std::optional<PKey> pkey_;
  std::optional<std::uint16_t> payload_;
  Kind kind_ = Kind::none;
  PortSpace port_space_ = PortSpace::udp;
  std::uint16_t sender_ = 0;  // Stands for via() and source().
};

}  // namespace verbcast

template <>
struct std::hash<verbcast::Group> {
  std::size_t operator()(const verbcast::Group& group) const noexcept {
    return group.address().gid.hash();
  }
};
