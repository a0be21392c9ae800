#include "unit/on_fake_device.hpp"

#include "endpoint/access.hpp"
#include "endpoint/core.hpp"

namespace verbcast::test {
namespace {

std::vector<detail::Netdev> interfaces_of(const DeviceProfile& profile) {
  if (profile.infiniband) {
    return {ipoib("ib0", 5, "10.2.0.1/24", gid("fe80::a"), 0xffff),
            ipoib("ib0.8001", 6, "10.3.0.1/24", gid("fe80::a"), 0x8001)};
  }
  // A join on RoCE is a socket's, and only the loopback interface keeps its reports on this host.
  constexpr unsigned loopback_index = 1;
  detail::Netdev roce = netdev("roce0", loopback_index, {"127.2.0.1/24"});
  roce.interface.mtu = 9000;
  return {roce};
}

}  // namespace

OnFakeDevice::OnFakeDevice(const DeviceProfile& kind)
    : FakeRdma(kind, interfaces_of(kind),
               testing::TempDir() + "verbcast-device-" + std::to_string(getpid())) {
  sa.open_error = EACCES;
  if (profile.infiniband) pkeys = {0xffff, 0x0001, 0x8001};
}

Endpoint OnFakeDevice::open(EndpointOptions options, bool data_path) {
  if (options.interface.empty()) options.interface = netdevs.front().interface.name;
  options.progress = Progress::manual;
  options.answer_pings = answer_pings;
  detail::Settings settings = detail::settle(
      options, detail::read_topology(options.interface, has_ipoib ? netdevs : decltype(netdevs){}));
  settings.fabric.data_path = data_path;
  settings.fabric.own_protocol = own_protocol;
  if (!waits_for_switches) settings.fabric.settle_time = {};
  return detail::Access::make_endpoint(std::make_shared<detail::Core>(std::move(settings)));
}

}  // namespace verbcast::test
