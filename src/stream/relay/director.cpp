#include "stream/relay/director.hpp"

#include "runtime/log.hpp"

namespace verbcast::detail {
namespace {

using namespace std::chrono_literals;

// What fits the least MTU of IPv6, as in QUIC. Any path that heartbeats pass carries the next size,
// min_packet_size.
constexpr std::size_t first_piece_size = 1200;
// So long may the news of one failure take to come from all whom it hits.
constexpr Duration complaints_gather = 10ms;
constexpr Duration grudge = 30s;

}  // namespace

RelayDirector::RelayDirector(StreamId stream, std::size_t packet_size, ReceiverTable& receivers,
                             Locate locate, PacketSink& network)
    : stream_(stream),
      receivers_(receivers),
      locate_(std::move(locate)),
      network_(network),
      forwarder_(packet_size, pool_) {}

SendResult RelayDirector::send(const PacketDestination& to, std::span<const Message> packets) {
  if (!forwarder_.has_children() || packets.empty()) [[likely]]
    return network_.send(to, packets);
  const auto header_of = [](const Message& packet) {
    return decode<PacketHeader>(packet.payload).value_or(PacketHeader{});
  };
  const bool is_data = header_of(packets.front()).type() != PacketType::heartbeat;
  forwarder_.flush(network_);
  if (is_data && !forwarder_.is_flushed()) return {0, Status::queue_full};

  SendResult result{packets.size()};
  if (multicasts_data_ || !is_data) {
    result = network_.send({}, packets);
  } else if (now_ - probed_at_ >= keepalive) {
    // So that receivers learn when whole packets come by multicast again.
    probed_at_ = now_;
    network_.send({}, packets.first(1));
  }
  for (const Message& each : packets.first(result.sent)) {
    const PacketHeader header = header_of(each);
    forwarder_.add(each, stripes_of(header.type(), header.serial), now_);
  }
  forwarder_.flush(network_);
  return result;
}

void RelayDirector::repeat(const Heartbeat& heartbeat, Bytes packet, Time now) {
  // The trees end with the stream, so they cannot be relied on to tell of that.
  if ((heartbeat.flags & Heartbeat::closed) != 0) {
    for (const auto& [position, each] : members_) {
      if (each.relayed) network_.send_one({each.contact.address}, packet);
    }
  }
  callers_.repeat(heartbeat, packet, network_, now);
}

bool RelayDirector::is_relayed(Position position) const noexcept {
  const auto found = members_.find(position);
  return found != members_.end() && found->second.relayed;
}

RelayDirector::Member& RelayDirector::member_at(Position position) {
  const auto [found, is_new] = members_.try_emplace(position);
  if (is_new) {
    const RosterEntry* const entry = receivers_.at(position);
    found->second.id = entry != nullptr ? entry->id : ReceiverId{};
    found->second.contact = locate_(position);
    found->second.route.stream = stream_;
  }
  return found->second;
}

void RelayDirector::set_relayed(Position position, bool relayed, const char* reason, Time now) {
  if (is_relayed(position) == relayed) return;
  Member& member = member_at(position);
  member.relayed = relayed;
  member.piece_size = 0;
  has_relayed_ = true;
  receivers_.note_path(position, relayed, reason);
  plan_soon(now);
}

// Many come or go at about the same time, and each plan may cost a packet to every member.
void RelayDirector::plan_soon(Time now) noexcept {
  const Duration gathering = 1ms + (static_cast<Duration::rep>(members_.size()) * 10us);
  const Duration for_answers = std::min(2 * receivers_.summary().round_trip, keepalive);
  plan_due_ = std::min(plan_due_, std::max(now + gathering, planned_at_ + for_answers));
}

void RelayDirector::on_reach(const Reach& reach, std::optional<Position> position,
                             const Peer& source, std::size_t packet_size, Time now) {
  const bool is_knock = reach.stream == StreamId{};
  if (!position || is_knock || reach.asks_for_heartbeat) {
    callers_.note(reach.receiver, source,
                  is_knock ? std::nullopt : std::optional(reach.hears_multicast),
                  is_knock || reach.asks_for_heartbeat, now);
  }
  if (!position || is_knock) return;
  follow_roster(now);
  if (!reach.hears_multicast) set_relayed(*position, true, "multicast does not reach it", now);
  const auto found = members_.find(*position);
  if (found == members_.end()) return;

  Member& member = found->second;
  const bool has_moved = std::exchange(member.contact.address, source) != source;
  if (has_moved) plan_soon(now);
  if (reach.route != member.route.version) {
    // It is awake, so its route need not wait for the end of a long back-off.
    if (member.is_absent && now - member.asked_at > keepalive) {
      member.asked_at = {};
      routes_due_ = now;
    }
    return;
  }
  if (std::exchange(member.is_absent, false)) plan_soon(now);
  member.has_answered = member.has_answered || reach.route != 0;
  member.has_route = true;
  member.starved = member.relayed && is_settled() ? reach.starved : 0;
  if (member.starved != 0) plan_due_ = now + complaints_gather;
  const bool hears_whole_packets =
      member.piece_size == 0 || reach.largest_multicast + PacketHeader::size >= packet_size;
  if (reach.hears_multicast && hears_whole_packets) set_relayed(*position, false, "", now);
}

void RelayDirector::on_large_packets_lost(Position position, Time now) {
  follow_roster(now);
  // While the trees are changing, only heartbeats that it has asked for may reach it.
  if (is_relayed(position) && (!is_settled() || member_at(position).is_absent)) return;
  set_relayed(position, true, "small packets reach it, and large ones do not", now);
  Member& member = member_at(position);
  const auto size = static_cast<std::uint16_t>(
      member.piece_size == 0 ? first_piece_size - network_.link().envelope_size : min_packet_size);
  if (std::exchange(member.piece_size, size) != size) plan_soon(now);
}

bool RelayDirector::review(Time now) {
  now_ = now;
  follow_roster(now);
  forwarder_.flush(network_);
  const bool plans = now >= plan_due_;
  if (plans) plan(now);
  const bool was_changing = is_changing_;
  if (plans || now >= routes_due_ ||
      (is_changing_ && std::ranges::all_of(members_, [](const auto& each) {
         return each.second.has_route || each.second.is_absent;
       })))
    send_routes(now);
  if (plans || now - reviewed_at_ >= report_period) {
    reviewed_at_ = now;
    multicasts_data_ = is_multicast_wanted();
    ask_the_silent(now);
  }
  return was_changing && !is_changing_;
}

Time RelayDirector::deadline() const noexcept {
  return std::min(
      {plan_due_, routes_due_, forwarder_.is_flushed() ? never : now_ + Forwarder::retry});
}

void RelayDirector::follow_roster(Time now) {
  if (std::exchange(roster_changes_, receivers_.changes()) == receivers_.changes()) return;
  const std::size_t gone = std::erase_if(members_, [&](const auto& each) {
    const auto& [position, member] = each;
    const RosterEntry* const entry = receivers_.at(position);
    if (entry != nullptr ? entry->id == member.id : receivers_.has(position)) return false;
    // It has yet to hear that it has been let go.
    if (member.relayed && member.id != ReceiverId{})
      callers_.note(member.id, member.contact.address, false, true, now);
    return true;
  });
  if (gone > 0) plan_soon(now);
  for (const auto& [id, caller] : callers_.all()) {
    const RosterEntry* const entry = caller.hears_multicast ? nullptr : receivers_.find(id);
    if (entry != nullptr && !members_.contains(entry->welcome.position))
      set_relayed(entry->welcome.position, true, "multicast does not reach it", now);
  }
}

// The fault lies between the highest that is starved and its parent. The parent is left out until
// it shows that it is alive; if that does not help, it is spared as a relay for ever longer.
void RelayDirector::blame_for_starvation(Time now) {
  for (auto& [position, child] : members_) {
    for (unsigned stripe = 0; stripe < stripe_count; ++stripe) {
      const std::optional<Position> above = child.parents[stripe];
      const auto found =
          has_stripe(child.starved, stripe) && above ? members_.find(*above) : members_.end();
      if (found == members_.end() || has_stripe(found->second.starved, stripe)) continue;
      Member& parent = found->second;
      if (parent.blamed_at == now) continue;
      log_line(LogLevel::debug, "stream {}: {} has stopped relaying to {}", stream_,
               receivers_.name_of(found->first), receivers_.name_of(position));
      if (now - std::exchange(parent.blamed_at, now) > 2 * grudge) parent.failures = 0;
      parent.may_forward_at =
          now + std::min<Duration>(grudge, 2s * ((1U << std::min(parent.failures++, 4U)) - 1));
      child.complaints += parent.failures > 1 ? 1 : 0;
      parent.is_absent = true;
    }
  }
  for (auto& [position, each] : members_) each.starved = 0;
}

bool RelayDirector::can_forward(const Member& member, bool to_sockets, Time now) noexcept {
  return !member.is_absent && now >= member.may_forward_at &&
         !(member.contact.on_rdma && to_sockets);
}

std::vector<Position> RelayDirector::choose_feeders(std::size_t most, bool for_sockets, Time now) {
  std::vector<Position> feeders;
  for (const Branch& branch : receivers_.branches()) {
    if (branch.silent) continue;
    branch.members.for_each([&](Position each) {
      if (feeders.size() < most && !is_relayed(each) &&
          can_forward(member_at(each), for_sockets, now))
        feeders.push_back(each);
    });
  }
  std::ranges::sort(feeders);
  return feeders;
}

void RelayDirector::plan(Time now) {
  plan_due_ = never;
  planned_at_ = now;
  blame_for_starvation(now);
  const auto is_served = [](const auto& each) {
    return each.second.relayed && !each.second.is_absent;
  };
  const bool to_sockets = std::ranges::any_of(
      members_, [&](const auto& each) { return is_served(each) && !each.second.contact.on_rdma; });
  std::vector<Unreached> unreached;
  for (const auto& each : members_) {
    if (is_served(each))
      unreached.push_back(
          {each.first, can_forward(each.second, to_sockets, now), each.second.complaints >= 3});
  }
  const std::vector<RelayParents> parents =
      plan_relay_trees(unreached, choose_feeders(unreached.size(), to_sockets, now));

  std::map<std::optional<Position>, std::vector<Route::Child>> children;
  for (std::size_t i = 0; i < unreached.size(); ++i) {
    Member& child = members_[unreached[i].position];
    child.parents = parents[i];
    for (unsigned stripe = 0; stripe < stripe_count; ++stripe) {
      const std::optional<Position> parent = parents[i][stripe];
      // A port with a small MTU has it in both directions.
      const std::uint16_t above = parent ? members_[*parent].piece_size : 0;
      const std::uint16_t size = above == 0 || child.piece_size == 0
                                     ? std::max(above, child.piece_size)
                                     : std::min(above, child.piece_size);
      std::vector<Route::Child>& list = children[parent];
      if (list.empty() || list.back().address != child.contact.address)
        list.push_back({child.contact.address, 0, size});
      list.back().stripes |= only_stripe(stripe);
    }
  }
  forwarder_.set_children(children[std::nullopt]);
  ++version_;
  // All get a new version, so that no complaint about the old trees is held against the new.
  for (auto& [position, each] : members_) {
    if (!each.relayed && !each.route.relayed && each.route.children.empty() &&
        children[position].empty() && !each.is_absent)
      continue;
    each.route = {stream_, version_, each.relayed, std::move(children[position])};
    if (std::exchange(each.has_route, false)) each.asked_since = now;
    each.asked_at = {};
  }
  is_changing_ = true;
}

void RelayDirector::send_routes(Time now) {
  const Duration round_trip = receivers_.summary().round_trip;
  const Duration patience = answer_time({}, round_trip);
  routes_due_ = never;
  const bool was_changing = std::exchange(is_changing_, false);
  for (auto& [position, each] : members_) {
    if (each.has_route) continue;
    const Duration waited = now - each.asked_since;
    const Duration interval =
        std::clamp<Duration>(waited / 4, 5ms + (2 * round_trip), 1s + patience);
    if (now - each.asked_at >= interval) {
      const Bytes packet = encoder_.encode(each.route);
      const bool is_refused =
          network_.send_one({each.contact.address}, packet).status == Status::queue_full;
      each.asked_at = is_refused ? now - interval + Forwarder::retry : now;
      // One that has moved to another port would have told of that by now.
      if (each.has_answered && waited >= 2 * patience && network_.is_closed(each.contact.address))
        ended_ = position;
    }
    if (waited >= patience && !std::exchange(each.is_absent, true)) plan_soon(now);
    is_changing_ = is_changing_ || (was_changing && !each.is_absent);
    routes_due_ = std::min(routes_due_, each.asked_at + interval);
  }
}

// No child complains of one that has none.
void RelayDirector::ask_the_silent(Time now) {
  for (const Branch& branch : receivers_.branches()) {
    if (!branch.silent) continue;
    branch.members.for_each([&](Position position) {
      const auto found = members_.find(position);
      if (found == members_.end() || !found->second.has_route || found->second.route.version == 0 ||
          now - found->second.asked_at < keepalive)
        return;
      found->second.has_route = false;
      found->second.asked_since = routes_due_ = now;
    });
  }
}

// A multicast that no receiver hears would only take the link from the unicast.
bool RelayDirector::is_multicast_wanted() const noexcept {
  bool wanted = false;
  for (const Branch& branch : receivers_.branches()) {
    if (!branch.silent && !wanted)
      branch.members.for_each([&](Position each) { wanted = wanted || !is_relayed(each); });
  }
  return wanted;
}

}  // namespace verbcast::detail
