#include "endpoint/receive_path.hpp"

#include "endpoint/access.hpp"
#include "stat/counters.hpp"

namespace verbcast::detail {
namespace {

/// Gives the datagram the group of a member that takes it; best one that names its source. False if
/// none does.
bool assign_by_source(const Subscription& subscription, Datagram& datagram) noexcept {
  const auto takes = [from = IpAddress{datagram.source.gid}](const Member* each) {
    return each->state == Membership::State::joined && each->group.source().value_or(from) == from;
  };
  if (std::ranges::none_of(subscription.members, takes)) return false;
  datagram.group = {};
  for (Member* const each : subscription.members) {
    if (takes(each)) {
      if (datagram.is_reply() || each->group.source()) datagram.group = each->group;
    } else if (counting) {
      // The subscription counts it for all its members.
      --each->own_counters.received;
      each->own_counters.received_bytes -= datagram.payload.size();
    }
  }
  return true;
}

}  // namespace

std::span<const Datagram> ReceivePath::receive(std::size_t limit) noexcept {
  // A batch that is all dropped should not look like silence, but a flood must not hold us either.
  constexpr int max_rounds = 16;
  if (last_batch_) [[unlikely]]
    last_batch_.reset();
  const auto room = std::span(packets_).first(std::min(limit, packets_.size()));
  for (int round = 0; round < max_rounds; ++round) {
    const std::size_t count = uplink_.fabric().receive(room);
    if (count == 0) break;
    if (const std::size_t kept = filter(room.first(count)))
      return std::span(datagrams_).first(kept);
  }
  return {};
}

std::size_t ReceivePath::filter(std::span<const Packet> packets) noexcept {
  static const Subscription replies;
  std::size_t kept = 0;
  // Datagrams come in runs of one group, so the table is seldom asked, and the sums seldom stored.
  for (auto packet = packets.begin(); packet != packets.end();) {
    const Gid group = packet->group;
    Subscription* const joined = group == Gid{} ? nullptr : subscriptions_.receiver_of(group);
    if (joined == nullptr && group != Gid{}) [[unlikely]] {
      ++not_joined_;
      ++packet;
      continue;
    }
    const Subscription& subscription = joined != nullptr ? *joined : replies;
    const std::size_t first = kept;
    std::uint64_t bytes = 0;
    for (; packet != packets.end() && packet->group == group; ++packet) {
      if (subscription.filtered == packet->source) {
        ++own_echo_;
        continue;
      }
      Datagram& datagram = datagrams_[kept++];
      const Bytes payload = packet->payload;
      datagram.group = subscription.group;
      datagram.source = packet->source;
      datagram.payload = payload;
      datagram.immediate = packet->immediate;
      if (counting) bytes += payload.size();
    }
    if (subscription.has_sources) [[unlikely]]
      kept = first +
             keep_sources(subscription, std::span(datagrams_).subspan(first, kept - first), bytes);
    if (!counting) continue;
    received_ += kept - first;
    received_bytes_ += bytes;
    if (joined == nullptr) continue;
    joined->received += kept - first;
    joined->received_bytes += bytes;
  }
  return kept;
}

std::size_t ReceivePath::keep_sources(const Subscription& subscription, std::span<Datagram> run,
                                      std::uint64_t& bytes) noexcept {
  std::size_t kept = 0;
  for (Datagram& each : run) {
    if (assign_by_source(subscription, each)) {
      run[kept++] = each;
    } else {
      ++not_joined_;
      bytes -= each.payload.size();
    }
  }
  return kept;
}

void ReceivePath::on_closing() noexcept {
  // If a pool is kept already, that has the last batch, and this fabric was never read.
  SlotPool* const pool = uplink_.fabric().receive_pool();
  if (pool != nullptr && !last_batch_) last_batch_ = pool->shared_from_this();
}

Retained ReceivePath::retain(const Datagram& datagram) {
  SlotPool* const pool = uplink_.fabric().receive_pool();
  const auto slot = pool != nullptr ? pool->slot_of(datagram.payload) : std::nullopt;
  return Access::make_retained(slot ? pool->lease(*slot) : Lease{}, datagram.payload);
}

void ReceivePath::add_to(Counters& counters) const noexcept {
  counters.received = received_;
  counters.received_bytes = received_bytes_;
  counters.dropped_not_joined += not_joined_;
  counters.dropped_own_echo = own_echo_;
}

}  // namespace verbcast::detail
