// The kernel's network interfaces and their addresses.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include <verbcast/interface.hpp>

#include "runtime/fd.hpp"

struct nlmsghdr;

namespace verbcast::detail {

struct Netdev {
  /// An address with a label of its own, such as "eth0:1".
  struct Alias {
    std::string label;
    IpAddress address;
  };

  Interface interface{};  ///< Without its RDMA port.
  bool ipoib = false;
  std::vector<std::uint8_t> hardware_address{};
  std::vector<std::uint8_t> broadcast_address{};
  std::vector<Alias> aliases{};
  std::vector<std::string> altnames{};
  std::string kind{};   ///< Of a virtual interface: "bridge", "veth".
  unsigned master = 0;  ///< The index of its bridge or bond.

  [[nodiscard]] bool has_name(std::string_view name) const noexcept {
    return interface.name == name || std::ranges::find(altnames, name) != altnames.end();
  }
};

/// Of an RTM_NEWLINK message. It has no addresses.
Netdev parse_link(const nlmsghdr& message);
std::vector<Netdev> read_netdevs();
/// From now on read_netdevs() gives each interface to `disguise` first. For tests, which cannot
/// make an IPoIB interface.
void disguise_netdevs(void (*disguise)(Netdev&)) noexcept;
/// The hosts on that interface that have not answered ARP or neighbour discovery.
std::vector<IpAddress> unresolved_neighbours(unsigned interface);

struct NetdevChange {
  enum class Kind : std::uint8_t { link, deleted, address_added, address_deleted };

  Kind kind = Kind::link;
  /// The interface as it is now. For a change of address, only its index and that address are set.
  Interface interface{};
};

/// Hears of each change to the interfaces of the network namespace that it was made in.
class NetdevMonitor {
 public:
  NetdevMonitor();

  [[nodiscard]] int fd() const noexcept { return socket_.get(); }
  /// Appends what has happened since the last call. False if the kernel has dropped messages.
  bool read(std::vector<NetdevChange>& changes);

 private:
  Fd socket_;
};

}  // namespace verbcast::detail
