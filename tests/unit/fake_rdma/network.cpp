// Puts a fake device under the interface of any program that is linked with this, so that the
// conformance suite runs on it. FAKE_DEVICE names the profile, FAKE_SYSFS a folder for each host,
// and VERBCAST_INTERFACE the interface. Processes and hosts exchange their packets in UDP
// broadcasts. Each has a subnet administrator of its own.
#include <arpa/inet.h>
#include <pthread.h>

#include <csignal>
#include <thread>

#include "base/bytes.hpp"
#include "unit/fake_rdma/objects.hpp"
#include "unit/hosts.hpp"

namespace verbcast::test {
namespace {

using fake_rdma::fake;

std::string setting(const char* name) {
  const char* const value = secure_getenv(name);
  return value != nullptr ? value : throw std::runtime_error(std::string(name) + " is not set");
}

const DeviceProfile& chosen_profile() {
  static const std::map<std::string, DeviceProfile> all{
      {"mlx5_infiniband", mlx5_infiniband}, {"mlx5_roce", mlx5_roce}, {"irdma", irdma}};
  return all.at(setting("FAKE_DEVICE"));
}

std::uint8_t host_number(const detail::Netdev& netdev) {
  return netdev.interface.addresses.front().address.gid.bytes.back();
}

Gid port_gid_of(const detail::Netdev& netdev) {
  return gid(("fe80::" + std::to_string(host_number(netdev))).c_str());
}

void disguise_as_ipoib(detail::Netdev& netdev) {
  if (netdev.interface.name != setting("VERBCAST_INTERFACE")) return;
  const Interface real = netdev.interface;
  netdev = ipoib("", real.index, "10.0.0.1/8", port_gid_of(netdev), 0xffff);
  netdev.interface = real;
}

struct Frame {
  pid_t process = 0;
  FakeRdma::Headers headers{};
};

int wire = -1;

// A thread stands for the NIC, which fills buffers while the program does something else.
void listen_to_wire() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  for (std::string bytes(8192, 0);;) {
    const ssize_t size = recv(wire, bytes.data(), bytes.size(), 0);
    if (std::cmp_less(size, sizeof(Frame))) continue;
    const auto frame = detail::load<Frame>(bytes.data());
    const std::scoped_lock lock(fake->mutex);
    if (frame.process != getpid())
      fake->arrive(frame.headers,
                   bytes.substr(sizeof frame, static_cast<std::size_t>(size) - sizeof frame));
  }
}

void plug_in() {
  const std::string name = setting("VERBCAST_INTERFACE");
  std::vector<detail::Netdev> netdevs = detail::read_netdevs();
  std::erase_if(netdevs, [&](const detail::Netdev& each) { return !each.has_name(name); });
  // It lasts as long as the process, as its thread does.
  auto& device = *new FakeRdma(chosen_profile(), netdevs, setting("FAKE_SYSFS"));
  device.port_gid = port_gid_of(netdevs.at(0));
  device.lid = host_number(netdevs.at(0));
  device.last_qpn = static_cast<std::uint32_t>(getpid() % 0x3f00) << 10;
  device.time_to_program_switches = std::chrono::milliseconds(5);
  if (!device.profile.infiniband) device.mtu = 1024;

  wire = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  for (const auto& [option, value] :
       {std::pair(SO_REUSEADDR, 1), {SO_BROADCAST, 1}, {SO_RCVBUF, 4 << 20}})
    setsockopt(wire, SOL_SOCKET, option, &value, sizeof value);
  setsockopt(wire, SOL_SOCKET, SO_BINDTODEVICE, name.data(), static_cast<socklen_t>(name.size()));
  const sockaddr_in everybody{AF_INET, htons(14791), {INADDR_BROADCAST}, {}};
  if (bind(wire, reinterpret_cast<const sockaddr*>(&everybody), sizeof everybody) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot bind the fake's wire");
  device.on_wire = [everybody](const FakeRdma::Headers& headers, const std::string& payload) {
    const Frame frame{getpid(), headers};
    const std::string bytes =
        std::string(reinterpret_cast<const char*>(&frame), sizeof frame) + payload;
    sendto(wire, bytes.data(), bytes.size(), 0, reinterpret_cast<const sockaddr*>(&everybody),
           sizeof everybody);
  };
  std::thread(listen_to_wire).detach();
}

// A child inherits no queue pair and no place in a group.
void plug_in_child() {
  for (FakeRdma::QueuePair& each : fake->qps) each.places.clear();
  close(wire);
  plug_in();
}

const bool is_plugged_in = [] {
  if (chosen_profile().infiniband) detail::disguise_netdevs(disguise_as_ipoib);
  plug_in();
  return pthread_atfork([] { fake->mutex.lock(); }, [] { fake->mutex.unlock(); }, plug_in_child) ==
         0;
}();

}  // namespace
}  // namespace verbcast::test
