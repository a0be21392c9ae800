#include "fabric/verbs/peer_book.hpp"

#include "base/bytes.hpp"

namespace verbcast::detail {

SendResult PeerBook::send(const Peer& peer, std::span<const Message> batch) noexcept try {
  // A RoCE device sends only to UDP port 4791, and a `udp` endpoint listens on a port of its own.
  if (!device_.infiniband() && port_of_qpn(peer.qpn)) return {.status = Status::unsupported};
  release_waiting();
  if (!has_room()) return {.status = Status::queue_full};
  Host& host = host_of(peer);
  if (host.handle && host.waiting == 0)
    return qp_.send({host.handle.get(), peer.qpn}, batch, nullptr);

  std::size_t taken = 0;
  for (; taken < batch.size() && has_room(); ++taken, ++host.waiting) {
    std::vector<std::byte> payload(batch[taken].size());
    gather(payload.data(), batch[taken]);
    waiting_.push_back({peer, std::move(payload), batch[taken].immediate});
  }
  return {taken, taken == batch.size() ? Status::ok : Status::queue_full};
} catch (const Error& error) {
  return {.status = error.status()};
}

void PeerBook::release_waiting() noexcept {
  bool full = false;
  std::erase_if(waiting_, [&](const Waiting& datagram) {
    Host& host = hosts_.find(key_of(datagram.peer))->second;
    if (full || !host.handle) return false;
    const Message message{.payload = datagram.payload, .immediate = datagram.immediate};
    full = qp_.send({host.handle.get(), datagram.peer.qpn}, {&message, 1}, nullptr).sent == 0;
    if (!full) --host.waiting;
    return !full;
  });
}

PeerBook::Host& PeerBook::host_of(const Peer& peer) {
  const HostKey key = key_of(peer);
  if (const auto known = hosts_.find(key); known != hosts_.end()) return known->second;
  if (hosts_.size() >= max_hosts) forget_idle_hosts();
  Host host;
  if (device_.infiniband()) {
    host.handle = device_.create_handle(device_.path_to(peer.gid, peer.lid));
  } else {
    host.resolving =
        manager_.resolve(IpAddress{device_.source_for(peer.gid)}, IpAddress{peer.gid},
                         [this, key](const CmEvent& event) { on_resolved(key, event); });
  }
  return hosts_.emplace(key, std::move(host)).first->second;
}

void PeerBook::on_resolved(const HostKey& key, const CmEvent& event) {
  Host& host = hosts_.at(key);
  host.resolving.reset();
  if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
    try {
      host.handle = device_.create_handle(device_.path_to(key.first, key.second));
      return;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its datagrams are counted below
    }
  }
  counters_.dropped_unsent +=
      std::erase_if(waiting_, [&](const Waiting& each) { return key_of(each.peer) == key; });
  hosts_.erase(key);
}

void PeerBook::forget_idle_hosts() {
  for (auto each = hosts_.begin(); each != hosts_.end();) {
    if (each->second.waiting > 0) {
      ++each;
      continue;
    }
    qp_.sends().retire(std::move(each->second.handle));
    each = hosts_.erase(each);
  }
}

}  // namespace verbcast::detail
