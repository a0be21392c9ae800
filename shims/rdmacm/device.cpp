#include "device.hpp"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <list>

#include <fmt/format.h>

#include "engine.hpp"
#include "settings.hpp"

namespace standin {
namespace {

using verbcast::Interface;

// As a RoCE device reckons it: room for IPv6, UDP, the longest transport headers and the ICRC.
ibv_mtu mtu_within(std::uint32_t link_mtu) noexcept {
  constexpr std::uint32_t headers = 96;
  for (const ibv_mtu mtu : {IBV_MTU_4096, IBV_MTU_2048, IBV_MTU_1024, IBV_MTU_512}) {
    if ((128U << mtu) + headers <= link_mtu) return mtu;
  }
  return IBV_MTU_256;
}

// The EUI-64 of the MAC address. An interface that has none makes do with its index.
__be64 guid_of(const Interface& interface) {
  ifreq request{};
  interface.name.copy(request.ifr_name, IFNAMSIZ - 1);
  const Descriptor any_socket = opened(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  std::uint64_t mac = 0;
  if (ioctl(any_socket.get(), SIOCGIFHWADDR, &request) == 0) {
    for (int i = 0; i < ETHERNET_LL_SIZE; ++i)
      mac = mac << 8 | static_cast<std::uint8_t>(request.ifr_hwaddr.sa_data[i]);
  }
  if (mac == 0) mac = interface.index;
  return htobe64((mac >> 24 ^ 0x020000) << 40 | std::uint64_t{0xfffe} << 24 | (mac & 0xffffff));
}

class DeviceTable {
 public:
  std::vector<Device*> refresh() {
    const std::string& chosen = settings().interface;
    const std::scoped_lock lock(mutex_);
    if (!chosen.empty() && devices_.empty()) {
      const Interface interface = verbcast::find_interface(chosen);
      devices_.emplace_back(interface, interface.fabric == verbcast::FabricKind::shm);
    }
    const std::vector<Interface> interfaces = verbcast::list_interfaces();
    std::vector<Device*> present;
    for (Device& device : devices_) {
      const auto found = std::ranges::find(interfaces, device.index(), &Interface::index);
      device.update(found != interfaces.end() ? &*found : nullptr);
      if (!device.removed()) present.push_back(&device);
    }
    for (const Interface& interface : interfaces) {
      if (chosen.empty() && !interface.addresses.empty() &&
          std::ranges::count(present, interface.index, &Device::index) == 0)
        present.push_back(&devices_.emplace_back(interface, false));
    }
    std::ranges::stable_sort(present, {}, [](const Device* each) {
      return std::pair(!each->active(), each->loopback());
    });
    return present;
  }

  void watch() {
    const std::scoped_lock lock(mutex_);
    if (monitor_) return;
    auto monitor = std::make_shared<Monitor>(*this);
    monitor->watch.emplace(monitor->notices.get(), monitor);
    monitor_ = std::move(monitor);
  }

  std::atomic<void (*)()> listener{nullptr};

 private:
  struct Monitor final : Served {
    explicit Monitor(DeviceTable& owner) : table(owner) {
      const sockaddr_nl groups{AF_NETLINK, 0, 0,
                               RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
      if (bind(notices.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) < 0)
        fail(errno);
    }

    // What a notice says does not matter, nor that some were lost: the table is read anew.
    Again serve() override {
      while (recv(notices.get(), nullptr, 0, MSG_DONTWAIT) >= 0 || errno == ENOBUFS) {
      }
      table.refresh();
      if (const auto tell = table.listener.load()) tell();
      if (watch) watch->renew();
      return Again::when_ready;
    }

    DeviceTable& table;
    Descriptor notices = opened(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
    std::optional<Watch> watch;
  };

  std::mutex mutex_;
  std::list<Device> devices_;
  std::shared_ptr<Monitor> monitor_;
};

}  // namespace

// The paths stay empty, since sysfs knows nothing of this device.
Device::Device(const Interface& interface, bool local)
    : ibv_device{},
      index_(interface.index),
      guid_(guid_of(interface)),
      loopback_(interface.loopback),
      local_(local) {
  node_type = IBV_NODE_CA;
  transport_type = IBV_TRANSPORT_IB;
  fmt::format_to_n(name, sizeof name - 1, "vc_{}", interface.name);
  update(&interface);
}

std::optional<IpAddress> Device::gid(unsigned gid_index) const {
  const std::scoped_lock lock(mutex_);
  return gid_index < gids_.size() ? gids_[gid_index] : std::nullopt;
}

std::optional<std::uint8_t> Device::index_of(const IpAddress& address) const {
  const std::scoped_lock lock(mutex_);
  const auto* const found = std::ranges::find(gids_, std::optional(address));
  if (found == gids_.end()) return std::nullopt;
  return static_cast<std::uint8_t>(found - gids_.begin());
}

std::optional<IpAddress> Device::first_address(std::optional<bool> ipv4) const {
  const std::scoped_lock lock(mutex_);
  for (const std::optional<IpAddress>& each : gids_) {
    if (each && each->is_ipv4() == ipv4.value_or(each->is_ipv4())) return each;
  }
  return std::nullopt;
}

verbcast::EndpointOptions Device::endpoint_options(const IpAddress& source) const {
  verbcast::EndpointOptions options = settings();
  const std::scoped_lock lock(mutex_);
  options.interface = local_ ? "local" : source.to_string() + "%" + interface_name_;
  return options;
}

void Device::report_to(const std::shared_ptr<Session>& session) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(sessions_, [](const auto& each) { return each.expired(); });
  sessions_.push_back(session);
}

void Device::update(const Interface* interface) {
  const std::scoped_lock lock(mutex_);
  if (removed_) return;
  const bool up = interface != nullptr && interface->up;
  if (active_.exchange(up) != up) raise(up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
  if (interface == nullptr) {
    gids_ = {};
    removed_ = true;
    raise(IBV_EVENT_DEVICE_FATAL);
    return;
  }
  interface_name_ = interface->name;
  mtu_ = mtu_within(interface->mtu);
  if (update_gids(interface->addresses)) raise(IBV_EVENT_GID_CHANGE);
}

bool Device::update_gids(const std::vector<verbcast::Prefix>& addresses) {
  const auto before = gids_;
  for (std::optional<IpAddress>& each : gids_) {
    if (each && std::ranges::count(addresses, *each, &verbcast::Prefix::address) == 0) each.reset();
  }
  for (const verbcast::Prefix& prefix : addresses) {
    if (std::ranges::count(gids_, std::optional(prefix.address)) > 0) continue;
    auto* const free = std::ranges::find(gids_, std::optional<IpAddress>());
    if (free != gids_.end()) *free = prefix.address;
  }
  return gids_ != before;
}

void Device::raise(ibv_event_type type) {
  for (const std::weak_ptr<Session>& each : sessions_) {
    if (const auto session = each.lock()) session->events.push({{{.port_num = the_port}, type}});
  }
}

std::vector<Device*> current_devices() { return per_process<DeviceTable>().refresh(); }

void watch_devices() { per_process<DeviceTable>().watch(); }

void on_device_change(void (*listener)()) { per_process<DeviceTable>().listener = listener; }

}  // namespace standin
