// RDMA devices and their ports, as libibverbs describes them.
#pragma once

#include <string_view>
#include <vector>

#include <verbcast/interface.hpp>

#include "base/rdma_core.hpp"

namespace verbcast::detail {

struct GidEntry {
  Gid gid{};
  std::uint32_t index = 0;
  unsigned netdev = 0;  ///< An interface index, in the network namespace of that interface.
  bool roce_v2 = false;
};

struct PortTables {
  RdmaPort port{};  ///< With the first GID and P_Key.
  std::vector<GidEntry> gids{};
  std::vector<PKey> pkeys{};  ///< By index; unused entries are zero.
};

using DeviceContext = RdmaHandle<ibv_context, &RdmaCore::ibv_close_device>;

/// Throws Error.
DeviceContext open_device(std::string_view name);
/// All zero if the device does not answer.
ibv_port_attr query_port(ibv_context& device, std::uint8_t port) noexcept;
std::vector<PortTables> read_ports(ibv_context& device);
/// The ports of every device that this user may open.
std::vector<PortTables> read_all_ports();

}  // namespace verbcast::detail
