// The kernel's network interfaces and their addresses.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <verbcast/interface.hpp>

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
};

std::vector<Netdev> read_netdevs();

}  // namespace verbcast::detail
