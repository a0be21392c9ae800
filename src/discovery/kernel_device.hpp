// RDMA devices as sysfs shows them, which takes neither rdma-core nor any permission.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <verbcast/interface.hpp>

namespace verbcast::detail {

struct KernelDevice {
  std::string name;
  std::string port;
  bool soft = false;  ///< Soft-RoCE.

  /// A file of the port, such as "state".
  [[nodiscard]] std::string attribute(std::string_view file) const;
  /// Whether the NIC takes the frames to RoCE's UDP port for itself, before any socket sees them.
  [[nodiscard]] bool is_roce_hardware() const {
    return !soft && attribute("link_layer") == "Ethernet";
  }
  /// These two give a path in /dev, or nothing if the module that makes it is not loaded.
  [[nodiscard]] std::string verbs_node() const;
  [[nodiscard]] std::string umad_node() const;
};

/// The InfiniBand or RoCE port under an interface.
std::optional<KernelDevice> kernel_device_under(const Interface& interface);
/// The devices on the same hardware as the interface of that name. A VLAN or a bond has none.
std::vector<std::string> device_names_beside(std::string_view interface);
/// By DEVICE:PORT[:PKEY].
std::optional<KernelDevice> kernel_device_named(std::string_view name);
/// The name of some Soft-RoCE device of this host, or nothing.
std::string any_soft_device();

}  // namespace verbcast::detail
