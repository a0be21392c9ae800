#include "discovery/device_drops.hpp"

#include <array>
#include <cstdlib>

#include "base/sysfs.hpp"

namespace verbcast::detail {
namespace {

constexpr std::array of_drivers{
    "hw_counters/out_of_buffer",  // mlx5: a queue pair had no receive buffer.
    "hw_counters/ip4InDiscards",  // irdma.
    "hw_counters/ip6InDiscards",
};
constexpr std::array of_links{
    "counters/port_rcv_errors",
    "counters/port_xmit_discards",
    "counters/port_rcv_constraint_errors",  // A wrong P_Key.
    "counters/port_xmit_constraint_errors",
};

}  // namespace

DeviceDrops::DeviceDrops(const std::filesystem::path& port, bool with_link) {
  const auto add = [&](const auto& names) {
    for (const char* const name : names) {
      if (const std::string text = first_line(port / name); !text.empty())
        at_start_[port / name] = std::strtoull(text.c_str(), nullptr, 10);
    }
  };
  add(of_drivers);
  if (with_link) add(of_links);
}

DropCounts DeviceDrops::since_start() const {
  DropCounts grown;
  for (const auto& [file, before] : at_start_) {
    const std::uint64_t now = std::strtoull(first_line(file).c_str(), nullptr, 10);
    if (now > before) grown[file.filename()] = now - before;
  }
  return grown;
}

std::string to_string(const DropCounts& counts) {
  std::string text;
  for (const auto& [name, count] : counts)
    text += (text.empty() ? "" : ", ") + name + " " + std::to_string(count);
  return text;
}

}  // namespace verbcast::detail
