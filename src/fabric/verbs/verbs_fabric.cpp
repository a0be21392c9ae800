#include "fabric/verbs/verbs_fabric.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/mgid.hpp"
#include "fabric/idle_fabric.hpp"
#include "fabric/verbs/peer_book.hpp"
#include "fabric/verbs/verbs_join.hpp"

namespace verbcast::detail {
namespace {

/// Joins groups and carries nothing: the caller has a queue pair of its own.
class JoiningFabric : public IdleFabric {
 public:
  JoiningFabric(const FabricConfig& config, const RdmaPort& port)
      : IdleFabric(port.mtu, Status::unsupported),
        device_(config, port),
        manager_(config),
        kernel_(device_, manager_),
        administrator_(device_.infiniband() ? std::make_unique<Administrator>(port, news_)
                                            : nullptr),
        joins_{device_, kernel_, administrator_.get(), nullptr, IpMemberships(config.interface)} {
    for (const int fd : {device_.events_fd(), device_.fault_fd(), manager_.fd(), kernel_.timer.fd(),
                         joins_.settle_timer.fd(), joins_.listeners.fd()})
      news_.watch(fd);
  }

  [[nodiscard]] Gid mgid_of(const Group& group) const noexcept override {
    return mgid_on(device_.port(), group);
  }
  std::unique_ptr<GroupJoin> join(const Group& group, Role role) override {
    return std::make_unique<VerbsJoin>(joins_, group, role);
  }
  [[nodiscard]] int progress_fd() const noexcept override { return news_.fd(); }
  void progress(std::vector<GroupJoin*>& changed) override {
    device_.take_events();
    manager_.dispatch();
    kernel_.look_at_roles();
    if (administrator_) administrator_->progress();
    joins_.complete_settled();
    joins_.listeners.refresh();
    changed.insert(changed.end(), joins_.changed.begin(), joins_.changed.end());
    joins_.changed.clear();
  }

  [[nodiscard]] std::optional<Error> fault() const override { return device_.fault(); }
  [[nodiscard]] bool sends_from(const IpAddress& address) const noexcept override {
    return device_.sends_from(address.gid);
  }
  void readdress(const std::vector<Prefix>& addresses) override { device_.readdress(addresses); }
  void abort() noexcept override {
    if (administrator_) administrator_->abort();
  }

  std::unique_ptr<Registration> register_memory(Bytes /*memory*/) override {
    throw Error(Status::unsupported, "this endpoint only joins; it has no queue pair to send with");
  }

 protected:
  [[nodiscard]] VerbsJoinContext& joins() noexcept { return joins_; }

 private:
  Poller news_;
  Device device_;
  ConnectionManager manager_;
  KernelJoins kernel_;
  std::unique_ptr<Administrator> administrator_;
  VerbsJoinContext joins_;
};

class VerbsFabric final : public JoiningFabric {
 public:
  VerbsFabric(const FabricConfig& config, const RdmaPort& port)
      : JoiningFabric(config, port),
        qp_(joins().device, counters_),
        peers_(joins().device, joins().kernel.manager, qp_, counters_),
        drops_(folder_of(*joins().device.context(), port.port)),
        receive_depth_(config.receive_depth),
        enough_room_(std::max<std::size_t>(config.send_depth / 4, 1)) {
    joins().qp = &qp_;
  }

  void progress(std::vector<GroupJoin*>& changed) override {
    JoiningFabric::progress(changed);
    peers_.release_waiting();
  }
  void set_qkey(QKey qkey) override { qp_.set_qkey(qkey); }
  void abort() noexcept override {
    JoiningFabric::abort();
    qp_.sends().stop();
    qp_.receives().stop();
    counters_.dropped_unsent += peers_.waiting();
  }

  std::size_t receive(std::span<Packet> packets) noexcept override {
    if (!peers_.has_room()) [[unlikely]]
      peers_.release_waiting();
    return qp_.receive(packets);
  }
  [[nodiscard]] SlotPool* receive_pool() noexcept override { return &qp_.receives().pool(); }
  [[nodiscard]] int receive_fd() const noexcept override {
    return qp_.receives().completions().fd();
  }
  bool arm_receive() noexcept override { return qp_.receives().arm(); }
  [[nodiscard]] std::size_t receive_capacity() const noexcept override { return receive_depth_; }

  SendResult send_to(const Peer& peer, std::span<const Message> batch) noexcept override {
    return peers_.send(peer, batch);
  }
  std::unique_ptr<Registration> register_memory(Bytes memory) override {
    return joins().device.register_memory(memory, 0);
  }
  [[nodiscard]] std::uint64_t send_mark() const noexcept override { return qp_.sends().posted(); }
  std::uint64_t completed_mark() noexcept override { return qp_.reap(); }

  bool has_room() noexcept override {
    peers_.release_waiting();
    qp_.reap();
    return qp_.sends().room() >= enough_room_ && peers_.has_room();
  }
  bool drained() noexcept override {
    peers_.release_waiting();
    return qp_.reap() == send_mark() && peers_.waiting() == 0;
  }
  [[nodiscard]] int send_fd() const noexcept override { return qp_.sends().completions().fd(); }
  void arm_send(bool wanted) noexcept override {
    qp_.sends().completions().quiet();
    if (wanted) qp_.sends().completions().arm();
  }
  [[nodiscard]] Counters counters() const noexcept override { return counters_; }
  [[nodiscard]] DropCounts device_drops() const override { return drops_.since_start(); }

 private:
  Counters counters_;
  QueuePair qp_;
  PeerBook peers_;
  DeviceDrops drops_;
  std::size_t receive_depth_;
  std::size_t enough_room_;  // So that a sender does not wake for one free slot at a time.
};

}  // namespace

std::unique_ptr<Fabric> open_verbs_fabric(const FabricConfig& config, const RdmaPort& port) {
  if (config.data_path) return std::make_unique<VerbsFabric>(config, port);
  return std::make_unique<JoiningFabric>(config, port);
}

}  // namespace verbcast::detail
