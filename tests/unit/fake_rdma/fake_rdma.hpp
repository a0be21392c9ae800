// One port of an RDMA device with its network, standing in for rdma-core. It is for what only
// hardware could run; whatever Soft-RoCE can show is tested there.
#pragma once

#include <deque>
#include <filesystem>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include <verbcast/datagram.hpp>

#include "base/clock.hpp"
#include "base/descriptor.hpp"
#include "base/rdma_core.hpp"
#include "discovery/netlink.hpp"
#include "unit/fake_rdma/profiles.hpp"

namespace verbcast::test {

/// A process has one at a time.
class FakeRdma {
 public:
  static constexpr std::uint32_t ipoib_qkey = 0xb1b;

  /// What a packet's headers say.
  struct Headers {
    bool is_global = true;
    Gid destination{};
    std::uint16_t destination_lid = 0;
    std::uint32_t destination_qp = 0;
    std::uint64_t destination_mac = 0;
    Peer source{};
    std::uint32_t qkey = RDMA_UDP_QKEY;
    std::uint16_t pkey = 0xffff;
    std::uint8_t service_level = 0;
    std::optional<__be32> immediate{};
  };
  struct Posted {
    ibv_qp* qp = nullptr;
    ibv_send_wr request{};
    std::vector<ibv_sge> pieces;
    std::string inlined;
  };
  struct QueuePair : ibv_qp {
    ibv_qp_cap sizes{};
    ibv_qp_attr attributes{};
    std::deque<std::pair<std::uint64_t, ibv_sge>> buffers;
    std::set<std::pair<Gid, std::uint16_t>> attached;
    std::map<Gid, detail::Descriptor> places;  ///< Each holds a lock on its place in a group.
    std::size_t unreaped_sends = 0;
    std::size_t unsignalled = 0;
  };
  struct Handle : ibv_ah {
    Handle() : ibv_ah{} {}
    ibv_ah_attr path{};
    std::uint64_t mac = 0;
  };
  struct Join {
    rdma_cm_id* id = nullptr;
    int family = 0;
    bool send_only = false;
    Gid mgid;
    bool answered = false;
    bool is_member = false;
  };
  /// What the subnet administrator knows of a group.
  struct SaGroup {
    std::uint16_t mlid = 0;
    std::uint32_t qkey = RDMA_UDP_QKEY;
    std::uint32_t rate_gbps = 0;
    std::uint32_t mtu = 0;
    bool has_other_ports = false;
    detail::Time forwarded_from{};  ///< When the switches learn of our port.
  };

  /// `interfaces` are on the port, and its sysfs goes into `folder`.
  FakeRdma(const DeviceProfile& kind, std::vector<detail::Netdev> interfaces,
           std::filesystem::path folder);
  FakeRdma(const FakeRdma&) = delete;
  FakeRdma& operator=(const FakeRdma&) = delete;
  virtual ~FakeRdma();

  /// The subnet administrator answers the joins that it has not yet answered, with an errno or 0.
  void answer_joins(int error = 0);
  /// What the kernel does when the subnet manager restarts.
  void reset_port();
  /// What it does when a bond fails over.
  void tell_ids(rdma_cm_event_type type);
  /// What a driver does that takes a device from its users. Set has_device to bring it back.
  void remove_device();
  void raise(ibv_event_type type);
  /// The device carries out what has been posted.
  void transmit(ibv_wc_status status = IBV_WC_SUCCESS);
  /// A packet comes to the port, from the switch or from another process of the host.
  void arrive(const Headers& headers, const std::string& payload);
  /// A datagram reaches `qp`. With no destination it has no GRH.
  void deliver(QueuePair& qp, const std::optional<Gid>& destination, const Peer& source,
               const std::string& payload, std::optional<__be32> immediate = {});
  [[nodiscard]] std::vector<ibv_gid_entry> gids() const;

  const DeviceProfile profile;
  std::vector<detail::Netdev> netdevs;
  const std::filesystem::path sysfs;
  std::recursive_mutex mutex;

  // The port.
  ibv_device device{};
  bool has_device = true;
  Gid port_gid;  ///< On InfiniBand, as are the next two.
  std::uint16_t lid = 7;
  std::vector<std::uint16_t> pkeys{0xffff};
  std::uint32_t rate_gbps = 100;
  std::uint32_t mtu = 4096;
  bool loops_multicast_back = true;  ///< To the queue pair that sent it.
  bool transmits_at_once = true;

  // The kernel and the network.
  std::uint8_t kernels_port = 1;  ///< Which librdmacm binds its ids to.
  bool sa_answers_at_once = true;
  bool sa_has_send_only = true;
  bool kernel_asks_sa_first = false;  ///< As those of about 5.8, before a send-only join.
  detail::Duration time_to_program_switches{};
  std::map<Gid, SaGroup> sa_groups;
  /// The MAC address of a neighbour; 0 if it does not answer.
  std::function<std::uint64_t(const Gid&)> mac_of = [](const Gid&) { return 1; };
  std::function<void(const Headers&, const std::string&)> on_wire = [](auto&, auto&) {};

  // What has been asked of it.
  std::set<ibv_context*> contexts;
  std::set<rdma_cm_id*> ids;
  std::set<const ibv_mr*> regions;
  std::list<Join> joins;
  std::list<QueuePair> qps;
  std::list<Handle> handles;
  std::deque<Posted> posted;
  std::uint32_t last_qpn = 100;
  std::size_t doorbells = 0;
  std::size_t armings = 0;  ///< Of completion queues.
  std::size_t pkey_queries = 0;
  std::size_t live_objects = 0;
  /// Its memberships that OpenSM has ended with no event.
  std::size_t silent_losses = 0;

 private:
  void count_missing_buffer();

  detail::RdmaCore table_;
  std::uint64_t missing_buffers_ = 0;
};

}  // namespace verbcast::test
