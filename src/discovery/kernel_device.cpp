#include "discovery/kernel_device.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/sysfs.hpp"

namespace verbcast::detail {
namespace {

using Path = std::filesystem::path;

constexpr const char* devices_folder = "/sys/class/infiniband";

// Only Soft-RoCE has this file.
bool is_soft(const Path& device) { return !first_line(device / "parent").empty(); }

std::vector<KernelDevice> kernel_ports() {
  std::vector<KernelDevice> ports;
  for (const Path& device : entries_of(devices_folder)) {
    if (first_line(device / "node_type").ends_with("RNIC")) continue;  // iWARP has no multicast.
    for (const Path& port : entries_of(device / "ports"))
      ports.push_back({device.filename(), port.filename(), is_soft(device)});
  }
  return ports;
}

// True of IPoIB interfaces and of a NIC's own, but not of VLANs, bonds or Soft-RoCE.
bool shares_hardware(const KernelDevice& device, const Interface& interface) {
  const Path netdev = Path("/sys/class/net") / interface.name;
  // The index tells whether sysfs was mounted in this network namespace.
  return std::ranges::count(device_names_beside(interface.name), device.name) > 0 &&
         first_line(netdev / "ifindex") == std::to_string(interface.index) &&
         std::to_string(std::strtoul(first_line(netdev / "dev_port").c_str(), nullptr, 10) + 1) ==
             device.port;
}

// The name alone proves nothing, as a device is also seen from other network namespaces.
bool has_gid_of(const KernelDevice& device, const Interface& interface) {
  // The kernel takes the first free entry, so there is no need to read a thousand empty ones.
  constexpr int longest_gap = 32;
  for (int index = 0, gap = 0; gap < longest_gap; ++index) {
    const std::string netdev = device.attribute("gid_attrs/ndevs/" + std::to_string(index));
    gap = netdev.empty() ? gap + 1 : 0;
    if (netdev != interface.name) continue;
    const auto gid = IpAddress::parse(device.attribute("gids/" + std::to_string(index)));
    if (gid && std::ranges::count(interface.addresses, *gid, &Prefix::address) > 0) return true;
  }
  return false;
}

std::string node_in(const char* folder, std::string_view prefix, const KernelDevice& device) {
  for (const Path& entry : entries_of(folder)) {
    const std::string port = first_line(entry / "port");  // A uverbs node serves all ports.
    if (entry.filename().native().starts_with(prefix) &&
        first_line(entry / "ibdev") == device.name && (port.empty() || port == device.port)) {
      return "/dev/infiniband" / entry.filename();
    }
  }
  return {};
}

}  // namespace

std::string KernelDevice::attribute(std::string_view file) const {
  return first_line(Path(devices_folder) / name / "ports" / port / file);
}

std::string KernelDevice::verbs_node() const {
  return node_in("/sys/class/infiniband_verbs", "uverbs", *this);
}

std::string KernelDevice::umad_node() const {
  return node_in("/sys/class/infiniband_mad", "umad", *this);
}

std::optional<KernelDevice> kernel_device_under(const Interface& interface) {
  if (const auto& known = interface.rdma)
    return kernel_device_named(known->device + ":" + std::to_string(known->port));
  for (const KernelDevice& device : kernel_ports()) {
    if (shares_hardware(device, interface) || has_gid_of(device, interface)) return device;
  }
  return std::nullopt;
}

std::vector<std::string> device_names_beside(std::string_view interface) {
  std::vector<std::string> names;
  for (const Path& each : entries_of(Path("/sys/class/net") / interface / "device/infiniband"))
    names.push_back(each.filename());
  return names;
}

std::optional<KernelDevice> kernel_device_named(std::string_view name) {
  for (const KernelDevice& device : kernel_ports()) {
    const std::string own = device.name + ":" + device.port;
    if (name == own || name.starts_with(own + ":")) return device;
  }
  return std::nullopt;
}

std::string any_soft_device() {
  for (const KernelDevice& device : kernel_ports()) {
    if (device.soft) return device.name;
  }
  return {};
}

}  // namespace verbcast::detail
