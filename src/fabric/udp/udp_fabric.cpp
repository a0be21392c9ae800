#include "fabric/udp/udp_fabric.hpp"

#include <algorithm>
#include <array>
#include <list>

#include "base/reserved.hpp"
#include "fabric/ip_memberships.hpp"
#include "fabric/udp/receiver.hpp"
#include "fabric/udp/replies.hpp"
#include "fabric/udp/sockets.hpp"

namespace verbcast::detail {
namespace {

class UdpFabric final : public Fabric {
 public:
  explicit UdpFabric(FabricConfig config)
      : config_(std::move(config)),
        receiver_(config_, counters_),
        memberships_(
            config_.interface,
            [this](int fd, int family) {
              prepare_group_socket(config_, fd, family);
              receiver_.add(fd, multicast_qpn);
            },
            [this](int fd) { receiver_.remove(fd); }) {
    if (config_.unicast_port != 0) sender(config_.interface.addresses.front().address.is_ipv4());
  }

  [[nodiscard]] Gid mgid_of(const Group& group) const noexcept override {
    return group.address().gid;
  }
  std::unique_ptr<GroupJoin> join(const Group& group, Role role) override {
    return std::make_unique<UdpJoin>(*this, group, role);
  }
  [[nodiscard]] int progress_fd() const noexcept override { return memberships_.fd(); }
  void progress(std::vector<GroupJoin*>& /*changed*/) override { memberships_.refresh(); }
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
  [[nodiscard]] std::size_t receive_capacity() const noexcept override {
    return receiver_.capacity();
  }

  [[nodiscard]] std::uint32_t max_payload() const noexcept override {
    return udp_limits(config_.interface.mtu, true).plain;
  }
  [[nodiscard]] PayloadLimits limits_to(const Peer& peer) const noexcept override {
    return udp_limits(config_.interface.mtu, IpAddress{peer.gid}.is_ipv4());
  }

  SendResult send_to(const Peer& peer, std::span<const Message> batch) noexcept override try {
    const bool ipv4 = IpAddress{peer.gid}.is_ipv4();
    std::unique_ptr<UdpReplies>& replies = replies_[ipv4 ? 0 : 1];
    if (!replies)
      replies = std::make_unique<UdpReplies>(config_, sender(ipv4).self(), counters_, writable_);
    return replies->send(peer, qkey_, batch);
  } catch (const Error& error) {
    return {.status = error.status()};
  }

  bool is_closed(const Peer& peer) noexcept override {
    const auto& replies = replies_[IpAddress{peer.gid}.is_ipv4() ? 0 : 1];
    return replies && replies->socket().was_refused_by(peer);
  }

  // The kernel has its own copy when a send returns, so there is nothing to pin or to wait for.
  std::unique_ptr<Registration> register_memory(Bytes memory) override {
    return std::make_unique<Registration>(memory);
  }
  [[nodiscard]] std::uint64_t send_mark() const noexcept override { return 0; }
  std::uint64_t completed_mark() noexcept override { return 0; }

  bool has_room() noexcept override {
    return std::ranges::all_of(sockets(), [](auto* each) { return !each || each->has_room(); });
  }
  bool drained() noexcept override {
    return std::ranges::all_of(sockets(), [](auto* each) { return !each || each->queued() == 0; });
  }
  // Not the replies, which may be waiting for ARP and not for the link.
  [[nodiscard]] std::size_t bytes_in_shared_queue() const noexcept override {
    std::size_t bytes = 0;
    for (const auto& each : senders_) bytes += each ? each->queued() : 0;
    return bytes;
  }
  [[nodiscard]] int send_fd() const noexcept override { return writable_.fd(); }

  void arm_send(bool wanted) noexcept override {
    std::array<epoll_event, 4> notices{};
    writable_.ready(notices);
    for (UdpSender* const each : sockets()) {
      if (wanted && each != nullptr && !each->has_room())
        writable_.rewatch(each->fd(), EPOLLOUT | EPOLLONESHOT);
    }
  }

  [[nodiscard]] Counters counters() const noexcept override {
    Counters counters = counters_;
    counters.dropped_overflow = receiver_.overflow();
    return counters;
  }

 private:
  class UdpJoin final : public GroupJoin {
   public:
    UdpJoin(UdpFabric& fabric, const Group& group, Role role)
        : fabric_(fabric),
          mgid_(group.address().gid),
          carrier_(fabric.carrier_of(group.address())),
          sender_(fabric.sender(carrier_.is_ipv4())),
          route_(sender_.route_to(carrier_, fabric.config_.udp_port, multicast_qpn)) {
      if (carrier_ != group.address()) route_.prefix = std::as_bytes(std::span(mgid_.bytes));
      if (role == Role::full)
        hold_.emplace(fabric.memberships_, carrier_,
                      carrier_ == group.address() ? group.source() : std::nullopt);
      complete(
          {mgid_, sender_.self(),
           udp_limits(fabric.config_.interface.mtu, carrier_.is_ipv4(), route_.prefix.size())});
    }

    void listen_to(std::span<const IpAddress> sources) override {
      if (hold_ && carrier_.gid == mgid_) hold_->listen_to(sources);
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

  /// The senders whose room and queue the program is told of; null until they are opened.
  std::array<UdpSender*, 4> sockets() noexcept {
    const auto of = [](const auto& replies) { return replies ? &replies->socket() : nullptr; };
    return {senders_[0].get(), senders_[1].get(), of(replies_[0]), of(replies_[1])};
  }

  UdpSender& sender(bool ipv4) {
    std::unique_ptr<UdpSender>& slot = senders_[ipv4 ? 0 : 1];
    if (!slot) {
      auto opened = std::make_unique<UdpSender>(config_, require_source(config_, ipv4), counters_);
      writable_.watch(opened->fd(), EPOLLONESHOT);
      receiver_.add(opened->fd(), opened->self().qpn);
      slot = std::move(opened);
      for (std::uint32_t i = 0; i < config_.extra_unicast_sockets; ++i) {
        extra_sockets_.push_back(share_own_port(config_, slot->fd(), slot->bound()));
        receiver_.add(extra_sockets_.back().get(), slot->self().qpn);
      }
    }
    return *slot;
  }

  FabricConfig config_;
  QKey qkey_ = default_qkey;
  Counters counters_;
  Poller writable_;
  UdpReceiver receiver_;
  std::array<std::unique_ptr<UdpSender>, 2> senders_;   // IPv4 and IPv6, each opened on first use.
  std::array<std::unique_ptr<UdpReplies>, 2> replies_;  // Likewise.
  std::list<Fd> extra_sockets_;
  IpMemberships memberships_;
};

}  // namespace

std::unique_ptr<Fabric> open_udp_fabric(const FabricConfig& config) {
  return std::make_unique<UdpFabric>(config);
}

}  // namespace verbcast::detail
