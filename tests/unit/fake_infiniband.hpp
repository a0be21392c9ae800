// An InfiniBand port with its subnet, standing in for rdma-core. It is for what only hardware could
// run; whatever Soft-RoCE can show is tested there.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/rdma_core.hpp"
#include "support/matchers.hpp"
#include "unit/fake_sa.hpp"
#include "unit/hosts.hpp"

namespace verbcast::test {

/// Its endpoints have manual progress, so nothing happens unless the test makes it.
class FakeInfiniband : public testing::Test {
 public:
  static constexpr std::uint32_t mtu = 2048;

  struct Join {
    rdma_cm_id* id = nullptr;
    int family = 0;
    bool send_only = false;
    Gid mgid;
    bool answered = false;
  };
  struct Posted {
    ibv_qp* qp = nullptr;
    ibv_send_wr request{};
    std::vector<ibv_sge> pieces;
    std::string inlined;
  };
  struct QueuePair : ibv_qp {
    ibv_qp_attr attributes{};
    std::deque<std::pair<std::uint64_t, ibv_sge>> buffers;
    std::set<std::pair<Gid, std::uint16_t>> attached;
  };
  struct Handle : ibv_ah {
    ibv_ah_attr path{};
  };

  FakeInfiniband();
  FakeInfiniband(const FakeInfiniband&) = delete;
  FakeInfiniband& operator=(const FakeInfiniband&) = delete;
  ~FakeInfiniband() override;

  /// On "ib0", or on "ib0.8001", its child in another partition.
  static Endpoint open(EndpointOptions options = {}, bool data_path = true);

  /// The subnet administrator answers the joins that it has not yet answered, with an errno or 0.
  void answer_joins(int error = 0);
  /// What the kernel does when the subnet manager restarts.
  void reset_port();
  /// What a driver does that takes a device from its users. Set has_device to bring it back.
  void remove_device();
  /// The device carries out what has been posted.
  void transmit(ibv_wc_status status = IBV_WC_SUCCESS);
  /// A datagram arrives at `qp`. With no destination it has no GRH.
  static void deliver(QueuePair& qp, const std::optional<Gid>& destination, const Peer& source,
                      const std::string& payload, std::optional<__be32> immediate = {});

  FakeSa sa;  ///< Behind libibumad, which this user may not open unless the test allows it.
  bool has_device = true;
  bool has_ipoib = true;
  bool answer_pings = false;  ///< Which takes one more join and queue pair.
  std::uint16_t lid = 7;
  bool sa_answers_at_once = true;
  bool sa_has_send_only = true;
  bool transmits_at_once = true;
  std::set<ibv_context*> contexts;
  std::list<Join> joins;
  std::vector<std::string> leaves;  ///< "full" or "send-only", in order.
  std::list<QueuePair> qps;
  std::list<Handle> handles;
  std::deque<Posted> posted;
  std::size_t doorbells = 0;
  std::size_t armings = 0;  ///< Of completion queues.
  std::size_t live_objects = 0;

 private:
  friend struct FakeVerbs;
  friend struct FakeCm;
  detail::RdmaCore table_;
  std::map<Gid, std::uint16_t> mlids_;
};

}  // namespace verbcast::test
