// Unicast on `verbs`: an address handle for each host that we reply to.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "fabric/verbs/connection_manager.hpp"
#include "fabric/verbs/queue_pair.hpp"

namespace verbcast::detail {

/// On RoCE, making a handle blocks for as long as ARP takes. So the neighbour is resolved first,
/// while copies of the datagrams for it wait here.
class PeerBook {
 public:
  PeerBook(const Device& device, ConnectionManager& manager, QueuePair& qp, Counters& counters)
      : device_(device), manager_(manager), qp_(qp), counters_(counters) {}

  SendResult send(const Peer& peer, std::span<const Message> batch) noexcept;
  /// Sends what has been waiting and now can go.
  void release_waiting() noexcept;

  [[nodiscard]] bool has_room() const noexcept {
    return waiting_.size() < device_.config().send_depth;
  }
  [[nodiscard]] std::size_t waiting() const noexcept { return waiting_.size(); }
  [[nodiscard]] bool idle() const noexcept { return waiting_.empty(); }

 private:
  static constexpr std::size_t max_hosts = 4096;

  using HostKey = std::pair<Gid, std::uint16_t>;
  struct Host {
    AddressHandle handle;
    std::unique_ptr<CmRequest> resolving;
    std::size_t waiting = 0;
  };
  struct Waiting {
    Peer peer;
    std::vector<std::byte> payload;
    std::optional<std::uint32_t> immediate;
  };

  static HostKey key_of(const Peer& peer) noexcept { return {peer.gid, peer.lid}; }
  Host& host_of(const Peer& peer);
  void on_resolved(const HostKey& key, const CmEvent& event);
  void forget_idle_hosts();

  const Device& device_;
  ConnectionManager& manager_;
  QueuePair& qp_;
  Counters& counters_;
  std::map<HostKey, Host> hosts_;
  std::deque<Waiting> waiting_;
};

}  // namespace verbcast::detail
