// RDMA devices and their ports, as libibverbs describes them.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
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
  RdmaPort port{};  ///< With the first GID, and the first P_Key of a full member.
  std::vector<GidEntry> gids{};
  /// By index, as far as the full membership that was asked for. Unused entries are zero.
  std::vector<PKey> pkeys{};
};

using DeviceContext = RdmaHandle<ibv_context, &RdmaCore::ibv_close_device>;

/// Throws Error.
DeviceContext open_device(std::string_view name);
/// All zero if the device does not answer.
ibv_port_attr query_port(ibv_context& device, std::uint8_t port) noexcept;
/// The port's folder in sysfs.
std::filesystem::path folder_of(const ibv_context& device, std::uint8_t port);
/// With no `partition`, a full membership of any will do.
std::vector<PortTables> read_ports(ibv_context& device, std::optional<PKey> partition);

/// Which devices to read. To open one takes milliseconds, and a host may have a dozen.
struct PortSearch {
  std::vector<std::string> likely_devices{};
  std::optional<PKey> partition{};
  /// Whether the ports that have been read so far are enough.
  std::function<bool(const std::vector<PortTables>&)> is_over{};
};
/// Of the devices that this user may open.
std::vector<PortTables> search_ports(const PortSearch& search = {});

}  // namespace verbcast::detail
