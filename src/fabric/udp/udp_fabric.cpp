#include "fabric/udp/udp_fabric.hpp"

#include <algorithm>
#include <array>

#include "base/reserved.hpp"
#include "discovery/netlink.hpp"
#include "fabric/ip_memberships.hpp"
#include "fabric/udp/receiver.hpp"
#include "fabric/udp/sender.hpp"
#include "fabric/udp/sockets.hpp"

namespace verbcast::detail {
namespace {

class UdpFabric final : public Fabric {
 public:
  explicit UdpFabric(FabricConfig config)
      : config_(std::move(config)),
        receiver_(config_, counters_),
        memberships_(
            config_.interface.index,
            [this](int fd, int family) {
              prepare_group_socket(config_, fd, family);
              receiver_.add(fd, multicast_qpn);
            },
            [this](int fd) { receiver_.remove(fd); }) {}

  [[nodiscard]] Gid mgid_of(const Group& group) const noexcept override {
    return group.address().gid;
  }
  std::unique_ptr<Link> join(const Group& group, Role role) override {
    return std::make_unique<GroupLink>(*this, group.address(), role);
  }
  [[nodiscard]] int progress_fd() const noexcept override { return -1; }
  void progress(std::vector<Link*>& /*changed*/) override {}
  void set_qkey(QKey qkey) override { qkey_ = qkey; }

  [[nodiscard]] bool sends_from(const IpAddress& address) const noexcept override {
    return std::ranges::any_of(senders_,
                               [&](auto& each) { return each && each->self().gid == address.gid; });
  }
  void readdress(const std::vector<Prefix>& addresses) override {
    config_.interface.addresses = addresses;
  }

  std::size_t receive(std::span<Packet> packets) noexcept override {
    const std::size_t count = receiver_.receive(packets, qkey_);
    return config_.interface.loopback ? leave_tunnel(packets.first(count)) : count;
  }
  [[nodiscard]] SlotPool* receive_pool() noexcept override { return &receiver_.pool(); }
  [[nodiscard]] int receive_fd() const noexcept override { return receiver_.fd(); }
  bool arm_receive() noexcept override { return receiver_.arm(); }

  [[nodiscard]] std::uint32_t max_payload() const noexcept override {
    return udp_limits(config_.interface.mtu, true).plain;
  }
  [[nodiscard]] PayloadLimits limits_to(const Peer& peer) const noexcept override {
    return udp_limits(config_.interface.mtu, IpAddress{peer.gid}.is_ipv4());
  }

  // Packets for a host that does not answer ARP count against their socket for seconds. So replies
  // have a socket of their own, and once it is full of such packets, they get a new one.
  SendResult send_to(const Peer& peer, std::span<const Message> batch) noexcept override {
    const IpAddress address{peer.gid};
    std::size_t sent = 0;
    try {
      for (bool renewed = false;; renewed = true) {
        UdpSender& from = replier(address.is_ipv4());
        SendResult result =
            from.send(from.route_to(address, port_of_qpn(peer.qpn).value_or(roce_port), peer.qpn),
                      qkey_, batch.subspan(sent));
        const bool may_renew = !renewed || result.sent > 0;
        result.sent = sent += result.sent;
        if (result.status != Status::queue_full || !may_renew ||
            !has_unresolved_neighbour(config_.interface.index))
          return result;
        writable_.forget(from.fd());
        senders_[slot_of(Use::replies, address.is_ipv4())].reset();
      }
    } catch (const Error& error) {
      return {sent, error.status()};
    }
  }

  // The kernel has its own copy when a send returns, so there is nothing to pin or to wait for.
  std::unique_ptr<Registration> register_memory(Bytes memory) override {
    return std::make_unique<Registration>(memory);
  }
  [[nodiscard]] std::uint64_t send_mark() const noexcept override { return 0; }
  std::uint64_t completed_mark() noexcept override { return 0; }

  bool has_room() noexcept override {
    return std::ranges::all_of(senders_, [](auto& each) { return !each || each->has_room(); });
  }
  bool drained() noexcept override {
    return std::ranges::all_of(senders_, [](auto& each) { return !each || each->queued() == 0; });
  }
  // Not the replies, which may be waiting for ARP and not for the link.
  [[nodiscard]] std::size_t bytes_in_shared_queue() const noexcept override {
    std::size_t bytes = 0;
    for (const bool ipv4 : {true, false}) {
      if (const auto& each = senders_[slot_of(Use::groups, ipv4)]) bytes += each->queued();
    }
    return bytes;
  }
  [[nodiscard]] int send_fd() const noexcept override { return writable_.fd(); }

  void arm_send(bool wanted) noexcept override {
    std::array<epoll_event, 4> notices{};
    writable_.ready(notices);
    for (auto& each : senders_) {
      if (wanted && each && !each->has_room())
        writable_.rewatch(each->fd(), EPOLLOUT | EPOLLONESHOT);
    }
  }

  [[nodiscard]] Counters counters() const noexcept override {
    Counters counters = counters_;
    counters.dropped_overflow = receiver_.overflow();
    return counters;
  }

 private:
  class GroupLink final : public Link {
   public:
    GroupLink(UdpFabric& fabric, const IpAddress& group, Role role)
        : fabric_(fabric),
          mgid_(group.gid),
          carrier_(fabric.carrier_of(group)),
          sender_(fabric.sender(carrier_.is_ipv4())),
          route_(sender_.route_to(carrier_, fabric.config_.udp_port, multicast_qpn)) {
      if (carrier_ != group) route_.prefix = std::as_bytes(std::span(mgid_.bytes));
      if (role == Role::full) hold_.emplace(fabric.memberships_, carrier_);
      complete(
          {mgid_, sender_.self(),
           udp_limits(fabric.config_.interface.mtu, carrier_.is_ipv4(), route_.prefix.size())});
    }

    SendResult send(std::span<const Message> batch,
                    const Registration* /*in_place*/) noexcept override {
      return sender_.send(route_, fabric_.qkey_, batch);
    }

   private:
    UdpFabric& fabric_;
    Gid mgid_;
    IpAddress carrier_;
    UdpSender& sender_;
    UdpSender::Route route_;
    std::optional<IpMemberships::Hold> hold_;
  };

  [[nodiscard]] IpAddress carrier_of(const IpAddress& group) const noexcept {
    const bool tunnelled = config_.interface.loopback && !group.is_ipv4();
    return tunnelled ? IpAddress::from_ipv4(loopback_tunnel) : group;
  }

  std::size_t leave_tunnel(std::span<Packet> packets) noexcept {
    const Gid tunnel = IpAddress::from_ipv4(loopback_tunnel).gid;
    std::size_t kept = 0;
    for (Packet& packet : packets) {
      if (packet.group == tunnel) {
        if (packet.payload.size() < sizeof(Gid) || packet.payload[0] != std::byte{0xff}) {
          ++counters_.dropped_malformed;
          continue;
        }
        packet.group = load<Gid>(packet.payload.data());
        packet.payload = packet.payload.subspan(sizeof(Gid));
      }
      packets[kept++] = packet;
    }
    return kept;
  }

  enum class Use : std::uint8_t { groups, replies };
  static std::size_t slot_of(Use use, bool ipv4) noexcept {
    return (use == Use::groups ? 0U : 2U) + (ipv4 ? 0U : 1U);
  }

  /// It sends to groups, and its port is where this endpoint takes unicast.
  UdpSender& sender(bool ipv4) {
    std::unique_ptr<UdpSender>& slot = senders_[slot_of(Use::groups, ipv4)];
    if (!slot) {
      auto opened = std::make_unique<UdpSender>(config_, require_source(config_, ipv4), counters_);
      writable_.watch(opened->fd(), EPOLLONESHOT);
      receiver_.add(opened->fd(), opened->self().qpn);
      slot = std::move(opened);
    }
    return *slot;
  }

  UdpSender& replier(bool ipv4) {
    std::unique_ptr<UdpSender>& slot = senders_[slot_of(Use::replies, ipv4)];
    if (!slot) {
      const Peer& self = sender(ipv4).self();
      auto opened = std::make_unique<UdpSender>(config_, IpAddress{self.gid}, counters_, self.qpn);
      writable_.watch(opened->fd(), EPOLLONESHOT);
      slot = std::move(opened);
    }
    return *slot;
  }

  FabricConfig config_;
  QKey qkey_ = default_qkey;
  Counters counters_;
  Poller writable_;
  UdpReceiver receiver_;
  std::array<std::unique_ptr<UdpSender>, 4> senders_;  // By slot_of(), each opened on first use.
  IpMemberships memberships_;
};

}  // namespace

std::unique_ptr<Fabric> open_udp_fabric(const FabricConfig& config) {
  return std::make_unique<UdpFabric>(config);
}

}  // namespace verbcast::detail
