// RDMA devices as sysfs shows them, which takes neither rdma-core nor any permission.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <verbcast/interface.hpp>

namespace cli::doctor {

struct KernelDevice {
  std::string name;
  std::string port;
  bool soft = false;  ///< Soft-RoCE.

  /// A file of the port, such as "state".
  [[nodiscard]] std::string attribute(std::string_view file) const;
  /// These two give a path in /dev, or nothing if the module that makes it is not loaded.
  [[nodiscard]] std::string verbs_node() const;
  [[nodiscard]] std::string umad_node() const;
};

/// The InfiniBand or RoCE port under an interface.
std::optional<KernelDevice> kernel_device_under(const verbcast::Interface& interface);
/// By DEVICE:PORT[:PKEY].
std::optional<KernelDevice> kernel_device_named(std::string_view name);
/// The name of some Soft-RoCE device of this host, or nothing.
std::string any_soft_device();

}  // namespace cli::doctor
