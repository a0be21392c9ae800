#include "fabric/verbs/peer_book.hpp"

#include "base/bytes.hpp"
#include "base/socket_address.hpp"
#include "fabric/ip_memberships.hpp"

namespace verbcast::detail {
namespace {

constexpr Duration handle_lifetime = std::chrono::seconds(1);

}  // namespace

SendResult PeerBook::send(const Peer& peer, std::span<const Message> batch) noexcept try {
  // A RoCE device sends only to UDP port 4791, and a `udp` endpoint listens on a port of its own.
  if (!device_.infiniband() && port_of_qpn(peer.qpn)) return {.status = Status::unsupported};
  release_waiting();
  Host& host = host_of(peer);
  if (host.stale_at != never && Clock::now() >= host.stale_at) refresh(host, key_of(peer));
  if (host.handle && !host.waiting.empty()) return {.status = Status::queue_full};
  if (host.handle) return qp_.send({host.handle.get(), peer.qpn}, batch, nullptr);

  // Where many hosts do not answer, each further one keeps only a few.
  constexpr std::size_t few = 4;
  constexpr std::size_t many_hosts = 16;
  const std::size_t depth = device_.config().send_depth;
  for (const Message& message : batch) {
    if (host.waiting.size() >= (waiting_ < many_hosts * depth ? depth : few)) {
      host.waiting.pop_front();
      --waiting_;
      ++counters_.dropped_unsent;
    }
    std::vector<std::byte> payload(message.size());
    gather(payload.data(), message);
    host.waiting.push_back({peer.qpn, std::move(payload), message.immediate});
    ++waiting_;
  }
  return {batch.size()};
} catch (const Error& error) {
  return {.status = error.status()};
}

void PeerBook::release_waiting() noexcept {
  while (!ready_.empty()) {
    Host& host = *ready_.front();
    const Waiting& datagram = host.waiting.front();
    const Message message{.payload = datagram.payload, .immediate = datagram.immediate};
    if (qp_.send({host.handle.get(), datagram.qpn}, {&message, 1}, nullptr).sent == 0) return;
    host.waiting.pop_front();
    --waiting_;
    if (host.waiting.empty()) ready_.pop_front();
  }
}

PeerBook::Host& PeerBook::host_of(const Peer& peer) {
  const HostKey key = key_of(peer);
  if (const auto known = hosts_.find(key); known != hosts_.end()) return known->second;
  if (hosts_.size() >= max_hosts) forget_idle_hosts();
  Host host;
  if (device_.infiniband()) {
    host.handle = device_.create_handle(device_.path_to(peer.gid, peer.lid));
  } else {
    resolve(host, key);
  }
  return hosts_.emplace(key, std::move(host)).first->second;
}

void PeerBook::resolve(Host& host, const HostKey& key) {
  host.resolving = manager_.resolve(IpAddress{device_.source_for(key.first)}, IpAddress{key.first},
                                    [this, key](const CmEvent& event) { on_resolved(key, event); });
}

// The kernel checks a neighbour's address only while it sends there itself, and a device's packets
// do not count. So it is given an empty datagram for the discard port.
void PeerBook::refresh(Host& host, const HostKey& key) noexcept try {
  constexpr std::uint16_t discard_port = 9;
  host.stale_at = Clock::now() + handle_lifetime;
  if (host.resolving) return;
  const IpAddress address{key.first};
  const SocketAddress to(address, discard_port, device_.config().interface.index);
  sendto(open_udp_socket(family_of(address)).get(), nullptr, 0, MSG_DONTWAIT, to.get(), to.size());
  resolve(host, key);
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the old handle serves until the next try
}

void PeerBook::on_resolved(const HostKey& key, const CmEvent& event) {
  Host& host = hosts_.at(key);
  host.resolving.reset();
  if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
    try {
      AddressHandle old =
          std::exchange(host.handle, device_.create_handle(device_.path_to(key.first, key.second)));
      host.stale_at = Clock::now() + handle_lifetime;
      if (old) return qp_.sends().retire(std::move(old));
      if (!host.waiting.empty()) ready_.push_back(&host);
      return;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its datagrams are counted below
    }
  }
  if (host.handle) return;
  counters_.dropped_unsent += host.waiting.size();
  waiting_ -= host.waiting.size();
  hosts_.erase(key);
}

void PeerBook::forget_idle_hosts() {
  for (auto each = hosts_.begin(); each != hosts_.end();) {
    if (!each->second.waiting.empty()) {
      ++each;
      continue;
    }
    qp_.sends().retire(std::move(each->second.handle));
    each = hosts_.erase(each);
  }
}

}  // namespace verbcast::detail
