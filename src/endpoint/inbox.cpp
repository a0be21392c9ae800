#include "endpoint/inbox.hpp"

#include "endpoint/access.hpp"

namespace verbcast::detail {

std::span<const Datagram> Inbox::receive(std::size_t limit) noexcept {
  // A batch that is all dropped should not look like silence, but a flood must not hold us either.
  constexpr int max_rounds = 16;
  const auto room = std::span(packets_).first(std::min(limit, packets_.size()));
  for (int round = 0; round < max_rounds; ++round) {
    const std::size_t count = fabric_.receive(room);
    if (count == 0) break;
    if (const std::size_t kept = filter(room.first(count)))
      return std::span(datagrams_).first(kept);
  }
  return {};
}

std::size_t Inbox::filter(std::span<const Packet> packets) noexcept {
  static const Subscription replies;
  const Subscription* subscription = &replies;
  Gid group;
  std::size_t kept = 0;
  std::uint64_t bytes = 0;
  for (const Packet& packet : packets) {
    // Datagrams come in runs of one group, so the table is seldom asked.
    if (packet.group != group) {
      group = packet.group;
      subscription = group == Gid{} ? &replies : roster_.receiver_of(group);
    }
    if (subscription == nullptr) [[unlikely]] {
      ++not_joined_;
    } else if (subscription->filtered == packet.source) {
      ++own_echo_;
    } else {
      Datagram& datagram = datagrams_[kept++];
      datagram.group = subscription->group;
      datagram.source = packet.source;
      datagram.payload = packet.payload;
      datagram.immediate = packet.immediate;
      bytes += packet.payload.size();
    }
  }
  received_ += kept;
  received_bytes_ += bytes;
  return kept;
}

Retained Inbox::retain(const Datagram& datagram) {
  SlotPool* const pool = fabric_.receive_pool();
  const auto slot = pool != nullptr ? pool->slot_of(datagram.payload) : std::nullopt;
  return Access::make_retained(slot ? pool->lease(*slot) : Lease{}, datagram.payload);
}

void Inbox::add_to(Counters& counters) const noexcept {
  counters.received = received_;
  counters.received_bytes = received_bytes_;
  counters.dropped_not_joined += not_joined_;
  counters.dropped_own_echo = own_echo_;
}

}  // namespace verbcast::detail
