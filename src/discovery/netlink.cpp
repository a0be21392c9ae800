#include "discovery/netlink.hpp"

#include <libmnl/libmnl.h>
#include <linux/ethtool.h>
#include <linux/if_arp.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <utility>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/errors.hpp"
#include "base/socket_address.hpp"

namespace verbcast::detail {
namespace {

using Visitor = std::function<void(const nlmsghdr&)>;

void (*current_disguise)(Netdev&) = nullptr;

/// The attributes of one message, by type.
class Attributes {
 public:
  Attributes(const nlmsghdr& message, std::size_t header_size) {
    mnl_attr_parse(&message, static_cast<unsigned>(header_size), store, this);
  }
  explicit Attributes(std::span<const std::uint8_t> nest) {
    if (!nest.empty()) mnl_attr_parse_payload(nest.data(), nest.size(), store, this);
  }

  std::span<const std::uint8_t> operator[](int type) const {
    return table_.at(static_cast<std::size_t>(type));
  }
  [[nodiscard]] std::vector<std::uint8_t> bytes(int type) const {
    return {(*this)[type].begin(), (*this)[type].end()};
  }
  [[nodiscard]] std::string text(int type) const {
    return {(*this)[type].begin(), std::ranges::find((*this)[type], 0)};
  }
  [[nodiscard]] std::uint32_t number(int type) const {
    return (*this)[type].size() == 4 ? load<std::uint32_t>((*this)[type].data()) : 0;
  }

 private:
  static int store(const nlattr* attribute, void* self) {
    auto& table = static_cast<Attributes*>(self)->table_;
    if (const auto type = mnl_attr_get_type(attribute); type < table.size()) {
      table[type] = {static_cast<const std::uint8_t*>(mnl_attr_get_payload(attribute)),
                     mnl_attr_get_payload_len(attribute)};
    }
    return MNL_CB_OK;
  }

  std::array<std::span<const std::uint8_t>, IFLA_PROP_LIST + 1> table_{};
};

int visit_message(const nlmsghdr* message, void* visitor) {
  (*static_cast<Visitor*>(visitor))(*message);
  return MNL_CB_OK;
}

/// False if the table changed while it was being read.
bool dump(std::uint16_t type, std::size_t header_size, Visitor visit) {
  const std::unique_ptr<mnl_socket, decltype(&mnl_socket_close)> socket(
      mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC), mnl_socket_close);
  if (!socket || mnl_socket_bind(socket.get(), 0, MNL_SOCKET_AUTOPID) < 0) {
    throw errno_error("open a netlink socket");
  }
  std::vector<char> buffer(std::size_t{64} * 1024);
  nlmsghdr* const request = mnl_nlmsg_put_header(buffer.data());
  request->nlmsg_type = type;
  request->nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP;
  mnl_nlmsg_put_extra_header(request, header_size);
  if (mnl_socket_sendto(socket.get(), request, request->nlmsg_len) < 0) {
    throw errno_error("ask the kernel for its interfaces");
  }

  int state = MNL_CB_OK;
  while (state == MNL_CB_OK) {
    const ssize_t size = mnl_socket_recvfrom(socket.get(), buffer.data(), buffer.size());
    state = size < 0 ? MNL_CB_ERROR
                     : mnl_cb_run(buffer.data(), static_cast<std::size_t>(size), 0, 0,
                                  visit_message, &visit);
  }
  if (state == MNL_CB_ERROR && errno != EINTR) throw errno_error("read the kernel's interfaces");
  return state == MNL_CB_STOP;
}

std::vector<std::string> altnames_in(std::span<const std::uint8_t> properties) {
  std::vector<std::string> names;
  const auto store = [](const nlattr* property, void* all) {
    if (mnl_attr_get_type(property) == IFLA_ALT_IFNAME)
      static_cast<std::vector<std::string>*>(all)->emplace_back(mnl_attr_get_str(property));
    return MNL_CB_OK;
  };
  if (!properties.empty())
    mnl_attr_parse_payload(properties.data(), properties.size(), store, &names);
  return names;
}

// In connected mode IPoIB's MTU holds for unicast alone. Multicast has the broadcast group's, which
// only the subnet administrator would tell, and which is 2,048 bytes unless it was raised. A bond
// does not tell its mode, but no datagram mode has more than 4,092.
std::uint32_t multicast_mtu(const ifinfomsg& link, const Attributes& attributes) {
  constexpr std::uint32_t usual_ipoib = 2044;
  constexpr std::uint32_t largest_datagram_mode = 4092;
  const std::uint32_t mtu = attributes.number(IFLA_MTU);
  if (link.ifi_type != ARPHRD_INFINIBAND) return mtu;
  const Attributes info(attributes[IFLA_LINKINFO]);
  const auto mode = Attributes(info[IFLA_INFO_DATA])[IFLA_IPOIB_MODE];
  const bool connected = info.text(IFLA_INFO_KIND) == "ipoib" && mode.size() == 2 &&
                         load<std::uint16_t>(mode.data()) == IPOIB_MODE_CONNECTED;
  return connected || mtu > largest_datagram_mode ? std::min(mtu, usual_ipoib) : mtu;
}

}  // namespace

Netdev parse_link(const nlmsghdr& message) {
  const auto link = load<ifinfomsg>(mnl_nlmsg_get_payload(&message));
  const Attributes attributes(message, sizeof link);
  // IFF_RUNNING can lag a second behind the carrier.
  constexpr unsigned up = IFF_UP | IFF_LOWER_UP;
  return {
      .interface = {.name = attributes.text(IFLA_IFNAME),
                    .index = static_cast<unsigned>(link.ifi_index),
                    .up = (link.ifi_flags & up) == up,
                    .loopback = (link.ifi_flags & IFF_LOOPBACK) != 0,
                    .multicast = (link.ifi_flags & (IFF_MULTICAST | IFF_LOOPBACK)) != 0,
                    .mtu = multicast_mtu(link, attributes)},
      .ipoib = link.ifi_type == ARPHRD_INFINIBAND,
      .hardware_address = attributes.bytes(IFLA_ADDRESS),
      .broadcast_address = attributes.bytes(IFLA_BROADCAST),
      .altnames = altnames_in(attributes[IFLA_PROP_LIST]),
      .kind = Attributes(attributes[IFLA_LINKINFO]).text(IFLA_INFO_KIND),
      .master = attributes.number(IFLA_MASTER),
  };
}

namespace {

std::optional<IpAddress> address_in(int family, std::span<const std::uint8_t> bytes) noexcept {
  if (family == AF_INET && bytes.size() == 4)
    return IpAddress::from_ipv4(load_big<std::uint32_t>(bytes.data()));
  if (family == AF_INET6 && bytes.size() == 16) return IpAddress{load<Gid>(bytes.data())};
  return std::nullopt;
}

/// False if the message has no address that could be used.
bool add_address(Netdev& netdev, const nlmsghdr& message) {
  const auto header = load<ifaddrmsg>(mnl_nlmsg_get_payload(&message));
  if ((header.ifa_flags & IFA_F_DADFAILED) != 0) return false;

  const Attributes attributes(message, sizeof header);
  // On a point-to-point link IFA_ADDRESS is the other end.
  const auto address = address_in(
      header.ifa_family, attributes[attributes[IFA_LOCAL].empty() ? IFA_ADDRESS : IFA_LOCAL]);
  if (!address) return false;
  netdev.interface.addresses.push_back({*address, header.ifa_prefixlen});
  if (auto label = attributes.text(IFA_LABEL); !label.empty() && label != netdev.interface.name) {
    netdev.aliases.push_back({std::move(label), *address});
  }
  return true;
}

unsigned owner_of_address(const nlmsghdr& message) {
  return load<ifaddrmsg>(mnl_nlmsg_get_payload(&message)).ifa_index;
}

void add_address(std::vector<Netdev>& netdevs, const nlmsghdr& message) {
  const auto netdev = std::ranges::find(netdevs, owner_of_address(message),
                                        [](const Netdev& each) { return each.interface.index; });
  if (netdev != netdevs.end()) add_address(*netdev, message);
}

void add_change(std::vector<NetdevChange>& changes, const nlmsghdr& message) {
  using Kind = NetdevChange::Kind;
  const unsigned type = message.nlmsg_type;
  if (type == RTM_NEWADDR || type == RTM_DELADDR) {
    Netdev netdev{.interface = {.index = owner_of_address(message)}};
    if (!add_address(netdev, message)) return;
    changes.push_back(
        {type == RTM_NEWADDR ? Kind::address_added : Kind::address_deleted, netdev.interface});
  } else if (type == RTM_NEWLINK || type == RTM_DELLINK) {
    // A bridge tells of its ports in the same words, under a family of its own.
    if (load<ifinfomsg>(mnl_nlmsg_get_payload(&message)).ifi_family != AF_UNSPEC) return;
    changes.push_back(
        {type == RTM_NEWLINK ? Kind::link : Kind::deleted, parse_link(message).interface});
  }
}

// IPv4 in the kernel's order, which has the primary address first; link-local IPv6 last.
void sort_addresses(Interface& interface) {
  std::ranges::stable_sort(interface.addresses, {}, [](const Prefix& prefix) {
    return std::pair(!prefix.address.is_ipv4(), is_link_local(prefix.address));
  });
}

std::uint32_t rate_mbps_of(const Interface& interface, const Descriptor& any_socket) noexcept {
  ethtool_cmd settings{};
  settings.cmd = ETHTOOL_GSET;
  ifreq request{};
  interface.name.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_data = &settings;
  if (!interface.up || ioctl(any_socket.get(), SIOCETHTOOL, &request) < 0) return 0;
  const std::uint32_t speed = ethtool_cmd_speed(&settings);
  return speed == static_cast<std::uint32_t>(SPEED_UNKNOWN) ? 0 : speed;
}

}  // namespace

void disguise_netdevs(void (*disguise)(Netdev&)) noexcept { current_disguise = disguise; }

std::vector<Netdev> read_netdevs() {
  constexpr int attempts = 20;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    std::vector<Netdev> netdevs;
    if (dump(RTM_GETLINK, sizeof(ifinfomsg),
             [&](const nlmsghdr& message) { netdevs.push_back(parse_link(message)); }) &&
        dump(RTM_GETADDR, sizeof(ifaddrmsg),
             [&](const nlmsghdr& message) { add_address(netdevs, message); })) {
      const Descriptor any_socket(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
      for (Netdev& netdev : netdevs) {
        sort_addresses(netdev.interface);
        netdev.interface.rate_mbps = rate_mbps_of(netdev.interface, any_socket);
        if (current_disguise != nullptr) current_disguise(netdev);
      }
      return netdevs;
    }
  }
  throw Error(Status::system, "cannot list the interfaces: they keep changing; try again");
}

std::vector<IpAddress> unresolved_neighbours(unsigned interface) {
  std::vector<IpAddress> hosts;
  dump(RTM_GETNEIGH, sizeof(ndmsg), [&](const nlmsghdr& message) {
    const auto neighbour = load<ndmsg>(mnl_nlmsg_get_payload(&message));
    if (std::cmp_not_equal(neighbour.ndm_ifindex, interface) ||
        (neighbour.ndm_state & (NUD_INCOMPLETE | NUD_FAILED)) == 0)
      return;
    const Attributes attributes(message, sizeof neighbour);
    if (const auto host = address_in(neighbour.ndm_family, attributes[NDA_DST]))
      hosts.push_back(*host);
  });
  return hosts;
}

NetdevMonitor::NetdevMonitor()
    : socket_("open a netlink socket", [] {
        return socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
      }) {
  sockaddr_nl groups{};
  groups.nl_family = AF_NETLINK;
  groups.nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR;
  if (bind(fd(), reinterpret_cast<sockaddr*>(&groups), sizeof groups) < 0)
    throw errno_error("ask the kernel for news of its interfaces");
}

bool NetdevMonitor::read(std::vector<NetdevChange>& changes) {
  constexpr int most_messages = 4096;
  Visitor visit = [&](const nlmsghdr& message) { add_change(changes, message); };
  alignas(nlmsghdr) std::array<char, 16384> buffer;  // NOLINT(*-member-init): recv() fills it
  bool complete = true;
  for (int count = 0; count < most_messages; ++count) {
    const ssize_t size = recv(fd(), buffer.data(), buffer.size(), MSG_TRUNC);
    if (size < 0 && errno != ENOBUFS) break;
    if (size < 0 || static_cast<std::size_t>(size) > buffer.size()) {
      complete = false;
    } else {
      mnl_cb_run(buffer.data(), static_cast<std::size_t>(size), 0, 0, visit_message, &visit);
    }
  }
  return complete;
}

}  // namespace verbcast::detail
