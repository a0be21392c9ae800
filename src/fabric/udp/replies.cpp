#include "fabric/udp/replies.hpp"

#include "discovery/netlink.hpp"

namespace verbcast::detail {
namespace {

SendResult send_on(UdpSender& socket, const Peer& peer, QKey qkey,
                   std::span<const Message> batch) noexcept {
  return socket.send(
      socket.route_to(IpAddress{peer.gid}, port_of_qpn(peer.qpn).value_or(roce_port), peer.qpn),
      qkey, batch);
}

}  // namespace

UdpReplies::UdpReplies(const FabricConfig& config, const Peer& self, Counters& counters,
                       Poller& writable)
    : config_(config), self_(self), counters_(counters), writable_(writable), answering_(open()) {}

std::unique_ptr<UdpSender> UdpReplies::open() {
  return std::make_unique<UdpSender>(config_, IpAddress{self_.gid}, counters_, self_.qpn);
}

SendResult UdpReplies::send(const Peer& peer, QKey qkey, std::span<const Message> batch) {
  const IpAddress host{peer.gid};
  std::size_t sent = 0;
  while (dead_.empty() || !is_dead(host)) {
    sent_to_.set(bit_of(host));
    SendResult result = send_on(*answering_, peer, qkey, batch.subspan(sent));
    result.sent = sent += result.sent;
    if (result.status != Status::queue_full) return result;
    if (set_dead_hosts_aside()) continue;
    // The socket is watched only now, or the ICMP answer of a peer that has gone would wake the
    // program for nothing.
    writable_.watch(answering_->fd(), EPOLLONESHOT);
    return result;
  }
  // Replies to silent hosts go on prompting ARP, and arrive if it answers.
  counters_.dropped_unsent +=
      batch.size() - sent - send_on(*for_dead_, peer, qkey, batch.subspan(sent)).sent;
  return {batch.size()};
}

bool UdpReplies::set_dead_hosts_aside() try {
  std::vector<IpAddress> dead = unresolved_neighbours(config_.interface.index);
  std::erase_if(dead, [this](const IpAddress& each) {
    return !sent_to_[bit_of(each)] || std::ranges::count(dead_, each) > 0;
  });
  if (dead.empty()) return false;
  for_dead_ = std::exchange(answering_, open());
  writable_.forget(for_dead_->fd());
  sent_to_.reset();
  dead_.insert(dead_.end(), dead.begin(), dead.end());
  dead_checked_ = Clock::now();
  return true;
} catch (const Error&) {
  return false;  // The queue is full, as far as anybody can tell.
}

bool UdpReplies::is_dead(const IpAddress& host) {
  if (std::ranges::count(dead_, host) == 0) return false;
  if (Clock::now() - dead_checked_ < std::chrono::milliseconds(100)) return true;
  dead_checked_ = Clock::now();
  const std::vector<IpAddress> still = unresolved_neighbours(config_.interface.index);
  std::erase_if(dead_, [&](const IpAddress& each) { return std::ranges::count(still, each) == 0; });
  return std::ranges::count(dead_, host) > 0;
}

}  // namespace verbcast::detail
