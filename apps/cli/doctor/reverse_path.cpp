// The check of rp_filter, which drops a datagram if the route back to its sender looks wrong. Our
// own echo is spared, so no trial on one host would show it.
#include <arpa/inet.h>
#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include <fmt/core.h>

#include "checks.hpp"
#include "system.hpp"

namespace cli::doctor {
namespace {

using verbcast::IpAddress;

constexpr long strict_filter = 1;  // Any higher value is loose.

/// Whether the kernel would route this packet; it sends none. An `arrival` of 0 is one of our own.
bool kernel_routes(std::uint32_t source, std::uint32_t destination, unsigned arrival) {
  alignas(nlmsghdr) std::array<char, 8192> buffer{};
  nlmsghdr* const message = mnl_nlmsg_put_header(buffer.data());
  message->nlmsg_type = RTM_GETROUTE;
  message->nlmsg_flags = NLM_F_REQUEST;
  auto* const route = static_cast<rtmsg*>(mnl_nlmsg_put_extra_header(message, sizeof(rtmsg)));
  route->rtm_family = AF_INET;
  route->rtm_src_len = route->rtm_dst_len = 32;
  mnl_attr_put_u32(message, RTA_SRC, htonl(source));
  mnl_attr_put_u32(message, RTA_DST, htonl(destination));
  if (arrival != 0) mnl_attr_put_u32(message, RTA_IIF, arrival);

  const std::unique_ptr<mnl_socket, decltype(&mnl_socket_close)> socket(
      mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC), mnl_socket_close);
  if (!socket || mnl_socket_sendto(socket.get(), message, message->nlmsg_len) < 0 ||
      mnl_socket_recvfrom(socket.get(), buffer.data(), buffer.size()) < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot ask the kernel for a route");
  }
  return message->nlmsg_type == RTM_NEWROUTE;
}

// The kernel's own verdict covers policy rules, multipath routes and VRFs. It needs a group that is
// joined, and every interface is in that of all hosts.
bool accepts_from(std::uint32_t sender, const Subject& subject) {
  return kernel_routes(sender, INADDR_ALLHOSTS_GROUP, subject.interface.index);
}

/// An address that another host on the subnet could have.
std::optional<std::uint32_t> some_neighbour(const verbcast::Prefix& own) {
  std::vector<IpAddress> ours;
  for (const verbcast::Interface& interface : verbcast::list_interfaces()) {
    for (const verbcast::Prefix& each : interface.addresses) ours.push_back(each.address);
  }
  const std::uint64_t size = std::uint64_t{1} << (32 - own.length);
  const std::uint64_t network = own.address.ipv4() & ~(size - 1);
  const std::uint64_t reserved = size > 2 ? 1 : 0;  // At each end, except in a /31.
  for (std::uint64_t host = reserved; host < size - reserved; ++host) {
    const auto address = static_cast<std::uint32_t>(network + host);
    if (std::ranges::count(ours, IpAddress::from_ipv4(address)) == 0) return address;
  }
  return std::nullopt;
}

// With slashes, since a dot may be part of the name.
std::string filter_key(const std::string& name) { return "net/ipv4/conf/" + name + "/rp_filter"; }

long filter_of(const std::string& name) {
  return std::strtol(first_line("/proc/sys/" + filter_key(name)).c_str(), nullptr, 10);
}

// The higher of `all` and the interface's own counts. So loose mode, which any route satisfies,
// takes one setting, and switching the filter off may take both.
Cure admit(std::uint32_t sender, const std::string& name) {
  if (kernel_routes(0, sender, 0)) {
    return {"Make the filter loose on this interface.",
            "sysctl -w " + shell_word(filter_key(name) + "=2")};
  }
  const std::string advice = "Add a route to the senders, or switch the filter off";
  const std::string command = "sysctl -w " + shell_word(filter_key(name) + "=0");
  if (filter_of("all") == 0) return {advice + ".", command};
  return {advice + "; other interfaces then go by their own settings.",
          command + " " + filter_key("all") + "=0"};
}

}  // namespace

Finding check_reverse_path(const Subject& subject) {
  const verbcast::Interface& interface = subject.interface;
  if (!subject.uses_ip_stack() || interface.loopback)
    return Finding::skipped("these datagrams do not pass the filter");
  const verbcast::Prefix* const own = subject.ipv4();
  if (own == nullptr) return Finding::skipped("only IPv4 has the filter");
  const long mode = std::max(filter_of("all"), filter_of(interface.name));
  if (mode == 0) return Finding::ok("the filter is off");
  const char* const kind = mode == strict_filter ? "strict" : "loose";
  if (!interface.up) return Finding::skipped(fmt::format("{}, and the link is down", kind));

  if (const auto neighbour = some_neighbour(*own);
      neighbour && !accepts_from(*neighbour, subject)) {
    return Finding::failed(
        fmt::format("the {} filter drops even neighbours such as {}, since no route to them is "
                    "preferred on {}",
                    kind, IpAddress::from_ipv4(*neighbour).to_string(), interface.name),
        admit(*neighbour, interface.name));
  }
  constexpr std::uint32_t stranger = 0xc6336401;  // 198.51.100.1, which no network may use.
  if (!accepts_from(stranger, subject)) {
    return Finding::warning(
        fmt::format("the {} filter drops senders on subnets that are not routed through {}", kind,
                    interface.name),
        admit(stranger, interface.name));
  }
  return Finding::ok(fmt::format("the {} filter lets senders through", kind));
}

}  // namespace cli::doctor
