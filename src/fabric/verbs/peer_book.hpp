// Unicast on `verbs`: an address handle for each host that we reply to.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <vector>

#include "fabric/verbs/connection_manager.hpp"
#include "fabric/verbs/queue_pair.hpp"

namespace verbcast::detail {

/// On RoCE, making a handle blocks for as long as ARP takes. So the neighbour is resolved first,
/// while copies of the datagrams for it wait here. As in the kernel's own ARP queue, the oldest of
/// them make way for newer ones, so that a host which never answers holds nobody up.
///
/// A handle has the host's MAC address in it, so one that is in use is made anew now and then.
class PeerBook {
 public:
  PeerBook(const Device& device, ConnectionManager& manager, QueuePair& qp, Counters& counters)
      : device_(device), manager_(manager), qp_(qp), counters_(counters) {}

  SendResult send(const Peer& peer, std::span<const Message> batch) noexcept;
  /// Sends what has been waiting and now can go.
  void release_waiting() noexcept;

  /// False while datagrams for hosts that are resolved wait for the queue pair.
  [[nodiscard]] bool has_room() const noexcept { return ready_.empty(); }
  [[nodiscard]] std::size_t waiting() const noexcept { return waiting_; }

 private:
  static constexpr std::size_t max_hosts = 4096;

  using HostKey = std::pair<Gid, std::uint16_t>;
  struct Waiting {
    Qpn qpn;
    std::vector<std::byte> payload;
    std::optional<std::uint32_t> immediate;
  };
  struct Host {
    AddressHandle handle;
    std::unique_ptr<CmRequest> resolving;
    std::list<Waiting> waiting;
    Time stale_at = never;
  };

  static HostKey key_of(const Peer& peer) noexcept { return {peer.gid, peer.lid}; }
  Host& host_of(const Peer& peer);
  void resolve(Host& host, const HostKey& key);
  void refresh(Host& host, const HostKey& key) noexcept;
  void on_resolved(const HostKey& key, const CmEvent& event);
  void forget_idle_hosts();

  const Device& device_;
  ConnectionManager& manager_;
  QueuePair& qp_;
  Counters& counters_;
  std::map<HostKey, Host> hosts_;
  std::deque<Host*> ready_;  // Resolved, and with datagrams waiting.
  std::size_t waiting_ = 0;
};

}  // namespace verbcast::detail
