// The checks of the interface itself: its link, its addresses and its MTU.
#include <net/if.h>
#include <sys/ioctl.h>

#include <fmt/core.h>

#include "checks.hpp"
#include "system.hpp"

namespace cli::doctor {
namespace {

using verbcast::FabricKind;

// Interface::up also needs a carrier, and the two have different cures.
bool switched_on(const std::string& name) {
  const auto socket = open_udp_socket(AF_INET);
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  return ioctl(socket.get(), SIOCGIFFLAGS, &request) == 0 && (request.ifr_flags & IFF_UP) != 0;
}

std::string link_command(const Subject& subject, std::string_view setting) {
  return fmt::format("ip link set dev {} {}", shell_word(subject.interface.name), setting);
}

}  // namespace

Finding check_link(const Subject& subject) {
  const verbcast::Interface& interface = subject.interface;
  if (interface.fabric == FabricKind::shm) return Finding::skipped("shared memory needs none");
  if (interface.index == 0) return Finding::skipped("the port has no network interface");
  if (!switched_on(interface.name)) {
    return Finding::failed(interface.name + " is switched off",
                           {"Switch it on.", link_command(subject, "up")});
  }
  if (!interface.up) {
    return Finding::failed(
        interface.name + " has no carrier",
        {subject.on_infiniband() ? "Check the cable, and that a subnet manager runs and has put "
                                   "this port in the interface's partition."
                                 : "Check the cable, and the port at its other end."});
  }
  if (!interface.multicast) {
    return Finding::failed(interface.name + " has multicast switched off",
                           {"Switch it on.", link_command(subject, "multicast on")});
  }
  return Finding::ok("up, with a carrier and multicast");
}

Finding check_address(const Subject& subject) {
  const verbcast::Interface& interface = subject.interface;
  if (subject.fabric == FabricKind::shm) return Finding::skipped("shared memory needs none");
  if (interface.index == 0) {
    if (subject.on_infiniband())
      return Finding::ok("none, so joins go straight to the subnet administrator");
    return Finding::failed(
        interface.name + " has no IP interface in this network namespace",
        {"Run in the namespace of the port's interface, or give that interface an address."});
  }
  if (const verbcast::Prefix* const own = subject.ipv4()) return Finding::ok(own->to_string());
  const Cure cure{
      fmt::format("Give it an address on the subnet of the other members, with `ip address add "
                  "ADDRESS/LENGTH dev {}`.",
                  shell_word(interface.name))};
  if (interface.addresses.empty())
    return Finding::failed(interface.name + " has no IP address", cure);
  return Finding::warning(fmt::format("{} and no IPv4 address, so it can join only IPv6 groups",
                                      interface.addresses.front().to_string()),
                          cure);
}

Finding check_mtu(const Subject& subject) {
  if (subject.fabric == FabricKind::shm) return Finding::skipped("shared memory has none");
  const verbcast::RdmaPort* const port = subject.port();
  if (port != nullptr && (subject.on_infiniband() || subject.interface.index == 0))
    return Finding::ok(fmt::format("{} bytes a datagram, unless the group has less", port->mtu));

  constexpr std::uint32_t smallest_roce_mtu = 256;
  constexpr std::uint32_t usual_roce_mtu = 1024;  // What an Ethernet MTU of 1,500 gives.
  const std::uint32_t mtu = subject.interface.mtu;
  const std::uint32_t headers = subject.ipv4() != nullptr ? 52 : 72;  // IP, UDP, BTH, DETH, ICRC.
  const Cure cure{"Raise it to that of the other members.", link_command(subject, "mtu 1500")};
  // Soft-RoCE claims its smallest MTU even where the link cannot carry it.
  if (mtu < smallest_roce_mtu + headers) {
    return Finding::failed(
        fmt::format("{}, too small for even the smallest RoCE MTU of {}", mtu, smallest_roce_mtu),
        cure);
  }
  const std::uint32_t payload = port != nullptr ? port->mtu : mtu - headers;
  if (payload < usual_roce_mtu) {
    return Finding::warning(
        fmt::format("{}, so datagrams above {} bytes are lost, and members on an ordinary "
                    "Ethernet may send {} or more",
                    mtu, payload, usual_roce_mtu),
        cure);
  }
  const bool jumbo = mtu > 1500 && !subject.interface.loopback;
  return Finding::ok(
      fmt::format("{}{}", mtu, jumbo ? "; every switch and member must take as much" : ""));
}

}  // namespace cli::doctor
