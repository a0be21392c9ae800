// Unicast on `udp`, such that a host which does not answer costs only what is sent to it.
#pragma once

#include <bitset>
#include <memory>
#include <vector>

#include "fabric/udp/sender.hpp"
#include "runtime/poller.hpp"

namespace verbcast::detail {

/// Packets for a host that does not answer ARP count against their socket for seconds. So replies
/// have a socket of their own; and when that is full and has sent to such a host, it is left to
/// those hosts alone, and all other replies get a new one.
class UdpReplies {
 public:
  /// `writable` is given the socket once it is full. The references must outlive this. Throws
  /// Error.
  UdpReplies(const FabricConfig& config, const Peer& self, Counters& counters, Poller& writable);

  /// Throws Error.
  SendResult send(const Peer& peer, QKey qkey, std::span<const Message> batch);
  /// The socket for hosts that answer.
  [[nodiscard]] UdpSender& socket() noexcept { return *answering_; }

 private:
  [[nodiscard]] std::unique_ptr<UdpSender> open();
  /// Returns whether the socket was clogged, and is replaced.
  bool set_dead_hosts_aside();
  bool is_dead(const IpAddress& host);
  [[nodiscard]] std::size_t bit_of(const IpAddress& host) const noexcept {
    return host.gid.hash() % sent_to_.size();
  }

  const FabricConfig& config_;
  Peer self_;
  Counters& counters_;
  Poller& writable_;
  std::unique_ptr<UdpSender> answering_;
  std::bitset<8192> sent_to_;  // By `answering_`, as a Bloom filter.
  std::unique_ptr<UdpSender> for_dead_;
  std::vector<IpAddress> dead_;
  Time dead_checked_{};
};

}  // namespace verbcast::detail
