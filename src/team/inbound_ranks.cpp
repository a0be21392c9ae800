#include "team/inbound_ranks.hpp"

#include "team/chunks.hpp"

namespace verbcast::detail {

InboundRanks::InboundRanks(RankInfo self, const TeamTerms& terms, std::span<const Peer> addresses,
                           const LinkFacts& link)
    : self_(self),
      terms_(terms),
      context_{ReceiverId{self.rank},
               {.window = terms.window, .max_message = packets_per_chunk * terms.packet_size},
               terms.packet_size,
               link},
      ranks_(self.size) {
  for (std::size_t each = 0; each < self.size; ++each) ranks_[each].address = addresses[each];
}

RankStream& InboundRanks::open(Origin origin) {
  std::unique_ptr<RankStream>& stream = ranks_[origin.rank].streams[origin.upward ? 1 : 0];
  if (!stream) stream = std::make_unique<RankStream>(origin, self_, terms_, context_, counters_);
  return *stream;
}

void InboundRanks::on_report(Origin origin, const Report& report, Time now) {
  RankStream& from = open(origin);
  from.stream.on_report(report, now);
  update(from);
}

void InboundRanks::handle(Origin origin, PacketType type, const Decoder& decoder, Bytes packet,
                          const Peer& source, Way way, Time now) {
  RankStream& from = open(origin);
  from.stream.set_accepting(is_awaited(origin) ||
                            held_ * terms_.packet_size < terms_.early_bytes());
  origin.upward ? from.stream.on_packet(type, decoder, source, now)
                : from.inlet.handle(type, decoder, packet, source, way, now);
  if (!from.recent) note_data(from);
  note_unread(from);
  update(from);
}

void InboundRanks::note_left(std::size_t rank, Time now) {
  ranks_[rank].left = ranks_[rank].given_up = true;
  for (const Origin origin : {Origin{rank, false}, Origin{rank, true}}) {
    if (find(origin) != nullptr || is_awaited(origin)) end(open(origin), now);
  }
}

void InboundRanks::end(RankStream& from, Time now) {
  from.stream.on_heartbeat({.flags = Heartbeat::closed}, {}, now);
  note_unread(from);
}

void InboundRanks::set_awaited(Origin origin, bool awaited) {
  ranks_[origin.rank].awaited[origin.upward ? 1 : 0] = awaited;
  if (!awaited) return;
  if (ranks_[origin.rank].left) end(open(origin), {});
  if (RankStream* const from = find(origin)) {
    from->stream.set_accepting(true);
    update(*from);
  }
}

// The latest streams keep their last block, so that parity can mend the rest of it.
void InboundRanks::note_data(RankStream& from) {
  constexpr std::size_t most_recent = 24;
  if (recent_.size() == most_recent) {
    recent_.front()->recent = false;
    recent_.front()->trim();
    recent_.erase(recent_.begin());
  }
  from.recent = true;
  recent_.push_back(&from);
}

void InboundRanks::note_unread(RankStream& from) {
  if (!std::exchange(from.unread, true)) unread_.push_back(&from);
}

void InboundRanks::update(RankStream& from) {
  // A block's table and its first page take about as much as these.
  constexpr std::size_t overhead_packets = 8;
  const std::size_t backlog = from.stream.backlog();
  const std::size_t held = backlog > 0 ? backlog + overhead_packets : 0;
  held_ = held_ + held - std::exchange(from.held, held);
  if (held == 0 && !from.recent) from.trim();
  if (const Time due = std::min(from.stream.deadline(), from.inlet.deadline());
      due < from.report_due)
    due_.emplace(from.report_due = due, &from);
}

void InboundRanks::pop(RankStream& from) {
  if (const Delivery* const taken = from.peek(); taken->kind == Delivery::Kind::message) {
    ++counters_.messages;
    counters_.message_bytes += taken->payload.size();
  }
  from.pop();
}

void InboundRanks::recall_memory() {
  for (const RemoteRank& rank : ranks_) {
    for (const auto& each : rank.streams) {
      if (each) each->stream.recall();
    }
  }
}

std::optional<std::size_t> InboundRanks::poll_report(Report& report, PacketSink& network,
                                                     Time now) {
  while (!due_.empty()) {
    const auto [due, from] = due_.top();
    const bool is_stale = due != from->report_due;
    if (due > now && !is_stale) break;
    due_.pop();
    if (is_stale) continue;
    from->report_due = never;
    if (const auto reach = from->inlet.transmit(network, now))
      network.send_one({ranks_[from->origin.rank].address}, encoder_.encode(*reach));
    if (from->stream.has_work()) note_unread(*from);
    const bool has_report = from->stream.poll_report(report, now);
    update(*from);
    if (!has_report) continue;
    ++counters_.reports;
    const std::size_t root = from->origin.rank;
    const Parent* const parent = from->stream.parent();
    const std::size_t to = parent != nullptr ? self_.rank_at(parent->position, root) : root;
    return ranks_[to].left ? root : to;
  }
  return std::nullopt;
}

// A collective needs all its receives, so the one that takes longest decides.
Time InboundRanks::coalesce_until() const noexcept {
  Time latest{};
  for (const RankStream* const each : recent_) {
    if (each->inlet.has_children()) return {};
    if (is_awaited(each->origin)) latest = std::max(latest, each->stream.coalesce_until());
  }
  return latest;
}

}  // namespace verbcast::detail
