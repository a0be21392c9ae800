// The command rdma.
#include <cstdlib>

#include "base/environment.hpp"
#include "commands.hpp"
#include "preload.hpp"

namespace cli {
namespace {

struct RdmaArguments : CommonArguments {
  std::vector<std::string> program;
};

Exit run_rdma(const RdmaArguments& arguments) {
  const verbcast::EndpointOptions& options = arguments.endpoint;
  if (!options.interface.empty()) setenv("VERBCAST_INTERFACE", options.interface.c_str(), 1);
  if (options.udp_port != 0)
    setenv("VERBCAST_RDMA_UDP_PORT", std::to_string(options.udp_port).c_str(), 1);

  // The program would only report that it found no device. And the library cannot look up the name
  // of an RDMA port, since it hides the real ones.
  if (const auto name = verbcast::detail::environment::text("VERBCAST_INTERFACE"); !name.empty()) {
    const verbcast::Interface chosen = verbcast::find_interface(name);
    if (chosen.addresses.empty()) throw std::runtime_error(chosen.name + " has no IP address");
    if (chosen.rdma)
      setenv("VERBCAST_INTERFACE",
             (chosen.addresses.front().address.to_string() + "%" + chosen.name).c_str(), 1);
  }
  preload("libverbcast-rdma.so");
  become(arguments.program);
}

}  // namespace

void declare_rdma(CommandSet& commands) {
  auto [rdma, to] =
      commands.add("rdma", "Run a librdmacm multicast program on a host with no RDMA", run_rdma);
  rdma.interface_help("The only one to offer as a device [$VERBCAST_INTERFACE, or all]")
      .integer<std::uint16_t>("--udp-port", "All members must agree [4791]", to.endpoint.udp_port,
                              1)
      .program(to.program);
}

}  // namespace cli
