// The command interfaces.
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "console.hpp"

namespace cli {
namespace {

Json to_json(const verbcast::RdmaPort& port) {
  return {{"device", port.device},
          {"port", port.port},
          {"pkey", static_cast<std::uint16_t>(port.pkey)},
          {"gid", port.gid.to_string()},
          {"lid", port.lid},
          {"link", to_string(port.link)},
          {"active", port.active},
          {"mtu", port.mtu},
          {"rate_mbps", port.rate_mbps},
          {"max_groups", port.max_groups},
          {"max_attachments_per_group", port.max_attachments_per_group},
          {"max_attachments", port.max_attachments}};
}

Json to_json(const verbcast::Interface& interface) {
  Json addresses = Json::array();
  for (const verbcast::Prefix& each : interface.addresses) addresses.push_back(each.to_string());
  return {{"name", interface.name},
          {"up", interface.up},
          {"mtu", interface.mtu},
          {"addresses", addresses},
          {"fabric", to_string(interface.fabric)},
          {"rdma", interface.rdma ? to_json(*interface.rdma) : Json()},
          {"index", interface.index},
          {"multicast", interface.multicast}};
}

void describe(const verbcast::Interface& interface, Output& output) {
  output.line(fmt::format("{}: {}, MTU {}, fabric {}{}{}", interface.name,
                          interface.up ? "up" : "down", interface.mtu, to_string(interface.fabric),
                          interface.multicast ? "" : ", no multicast",
                          interface.index != 0 ? "" : ", no IP interface"));
  for (const verbcast::Prefix& each : interface.addresses) output.line("    " + each.to_string());
  if (!interface.rdma) return;
  const verbcast::RdmaPort& port = *interface.rdma;
  output.line(fmt::format("    {}:{}, {}, {}, {:g} Gbit/s, MTU {}", port.device, port.port,
                          to_string(port.link), port.active ? "active" : "not active",
                          port.rate_mbps / 1000.0, port.mtu));
  output.line(fmt::format("    GID {}, P_Key {:#x}{}", port.gid.to_string(),
                          static_cast<std::uint16_t>(port.pkey),
                          port.lid != 0 ? fmt::format(", LID {}", port.lid) : ""));
  output.line(fmt::format("    up to {} groups, and {} queue pairs on each", port.max_groups,
                          port.max_attachments_per_group));
}

Exit run_interfaces(const CommonArguments& arguments) {
  const std::string& name = arguments.endpoint.interface;
  Output output;
  for (const verbcast::Interface& interface :
       name.empty() ? verbcast::list_interfaces() : std::vector{verbcast::find_interface(name)}) {
    if (arguments.json) {
      output.json(to_json(interface));
    } else {
      describe(interface, output);
    }
  }
  output.flush();
  return Exit::done;
}

}  // namespace

void declare_interfaces(CommandSet& commands) {
  commands.add("interfaces", "List interfaces, their addresses and RDMA ports", run_interfaces);
}

}  // namespace cli
