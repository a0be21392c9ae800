// The packets that an RDMA port has dropped. Drivers count them in sysfs, for the whole host.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

namespace verbcast::detail {

/// By the driver's own names.
using DropCounts = std::map<std::string, std::uint64_t>;

class DeviceDrops {
 public:
  /// `port` is the port's folder. Each of the link's own counters costs a command to the firmware,
  /// so they are read only `with_link`.
  explicit DeviceDrops(const std::filesystem::path& port, bool with_link = false);

  /// The counters that have grown since this was made, and by how much.
  [[nodiscard]] DropCounts since_start() const;

 private:
  std::map<std::filesystem::path, std::uint64_t> at_start_;
};

/// "out_of_buffer 12, port_rcv_errors 1".
std::string to_string(const DropCounts& counts);

}  // namespace verbcast::detail
