// Fixtures for endpoints on a fake device.
#pragma once

#include "support/matchers.hpp"
#include "unit/fake_rdma/fake_rdma.hpp"
#include "unit/fake_sa.hpp"
#include "unit/hosts.hpp"

namespace verbcast::test {

/// Its endpoints have manual progress, so nothing happens unless the test makes it.
class OnFakeDevice : public testing::Test, public FakeRdma {
 public:
  /// An InfiniBand port has "ib0", and "ib0.8001" in another partition. A RoCE port has "roce0".
  explicit OnFakeDevice(const DeviceProfile& kind);
  OnFakeDevice(const OnFakeDevice&) = delete;
  OnFakeDevice& operator=(const OnFakeDevice&) = delete;
  ~OnFakeDevice() override { remove_all(sysfs); }

  /// By default on the first interface.
  Endpoint open(EndpointOptions options = {}, bool data_path = true);

  FakeSa sa;  ///< Behind libibumad, which this user may not open unless the test allows it.
  bool has_ipoib = true;
  bool answer_pings = false;  ///< Which takes one more join and queue pair.
  bool own_protocol = false;  ///< As for a stream or a team.
  bool waits_for_switches = false;
};

class FakeInfiniband : public OnFakeDevice {
 public:
  FakeInfiniband() : OnFakeDevice(mlx5_infiniband) {}
};

}  // namespace verbcast::test
