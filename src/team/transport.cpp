#include "team/transport.hpp"

#include "base/errors.hpp"
#include "fabric/fabric.hpp"

namespace verbcast::detail {

Error broken_protocol(std::size_t rank) {
  return make_error(Status::system, "what comes from rank {} breaks the team's protocol", rank);
}

TeamTransport::TeamTransport(RankInfo self, const TeamTerms& terms, std::span<const Peer> addresses,
                             PacketSink& network)
    : self_(self),
      terms_(terms),
      network_(network),
      limits_(AllgatherLimits::of(terms, network.link())),
      inbound_(self, terms, addresses, network.link()),
      upward_sink_(network, inbound_.rank(self.rank == 0 ? 0 : self.parent_of(self.rank))),
      to_all_(terms.stream_of({self.rank}), self.tree(), terms.window, terms.packet_size,
              terms.ceiling_mbps, network,
              [this](Position position) {
                const Peer& address = inbound_.rank(self_.rank_at(position, self_.rank)).address;
                return RelayDirector::Contact{address, !port_of_qpn(address.qpn)};
              }),
      upward_(terms.stream_of({self.rank, true}), TreeShape(self.rank == 0 ? 0 : 1), upward_window,
              terms.packet_size, terms.ceiling_mbps, upward_sink_, nullptr) {}

TeamTransport::NoticeFrom TeamTransport::handle(Bytes packet, const Peer& source, Way way,
                                                Time now) {
  StreamCounters& counters = inbound_.counters();
  const PacketType type = decoder_.decode(packet, source);
  if (type == PacketType::malformed || type == PacketType::other_version ||
      type == PacketType::answer || packet.size() > terms_.packet_size) {
    ++counters.dropped_malformed;
    return {};
  }
  const Origin origin = terms_.origin_of(decoder_.header().tag);
  if (type == PacketType::report || type == PacketType::reach) {
    if (!(type == PacketType::report ? on_report(origin, source, now)
                                     : on_reach(origin, source, now)))
      ++counters.dropped_foreign;
    return {};
  }
  if (!inbound_.receives(origin) ||
      (type == PacketType::heartbeat && decoder_.heartbeat().stream != terms_.stream_of(origin)) ||
      (type == PacketType::notice && decoder_.notice().stream != terms_.stream_of(origin))) {
    ++counters.dropped_foreign;
    return {};
  }
  ++counters.packets;
  counters.packet_bytes += packet.size();
  if (type == PacketType::notice) return {origin.rank, &decoder_.notice()};
  if (type == PacketType::heartbeat) inbound_.rank(origin.rank).address = source;
  if (type == PacketType::heartbeat && (decoder_.heartbeat().flags & Heartbeat::closed) != 0) {
    note_left(origin.rank, now);
  } else {
    inbound_.handle(origin, type, decoder_, packet, source, way, now);
  }
  return {};
}

bool TeamTransport::on_report(Origin origin, const Peer& source, Time now) {
  const Report& report = decoder_.report();
  const auto from = static_cast<std::uint64_t>(report.receiver);
  if (origin.rank >= self_.size || report.stream != terms_.stream_of(origin) ||
      from >= self_.size || from == origin.rank || report.state != Report::State::following ||
      report.position != (origin.upward ? 0 : self_.position_of(from, origin.rank)))
    return false;
  if (origin.rank == self_.rank) {
    // Without multicast, a rank's heartbeats may not reach us to tell of a new address.
    if (has_relayed()) inbound_.rank(from).address = source;
    sender(origin.upward).handle(report, source, now);
    return true;
  }
  // Where unicast cannot reach its addressee, a report comes to all.
  if (origin.upward ||
      self_.tree().parent_of(report.position) != self_.position_of(self_.rank, origin.rank))
    return false;
  inbound_.on_report(origin, report, now);
  return true;
}

bool TeamTransport::on_reach(Origin origin, const Peer& source, Time now) {
  const Reach& reach = decoder_.reach();
  const auto from = static_cast<std::uint64_t>(reach.receiver);
  if (origin.rank != self_.rank || origin.upward || reach.stream != terms_.stream_of(origin) ||
      from >= self_.size || from == self_.rank)
    return false;
  inbound_.rank(from).address = source;
  to_all_.handle(reach, self_.position_of(from, self_.rank), source, now);
  return true;
}

void TeamTransport::note_left(std::size_t rank, Time now) {
  if (inbound_.rank(rank).left) return;
  inbound_.note_left(rank, now);
  to_all_.forget(self_.position_of(rank, self_.rank));
  if (self_.rank != 0 && rank == self_.parent_of(self_.rank)) upward_.forget(0);
}

void TeamTransport::allow_relays() noexcept {
  may_relay_ = true;
  to_all_.allow_relays();
}

void TeamTransport::set_share(const LinkShare& share) noexcept {
  share_ = share;
  share_began_ = to_all_.window().built();
  received_before_share_ = inbound_.counters().packet_bytes;
  to_all_.set_share(share.least, share.least);
}

void TeamTransport::send_streams(Time now) {
  if (share_.own > 0) {
    const Sequence delivered = std::max(to_all_.acknowledged(), share_began_) - share_began_;
    to_all_.set_share(share_.after(delivered * terms_.packet_size,
                                   inbound_.counters().packet_bytes - received_before_share_),
                      share_.least);
  }
  to_all_.transmit(now);
  upward_.transmit(now);
  if (!may_relay_) return;
  // A rank that gets a heartbeat only this way finds out that it needs a relay.
  to_all_.for_each_missed_heartbeat(now, [&](Position position, Bytes heartbeat) {
    network_.send_one({inbound_.rank(self_.rank_at(position, self_.rank)).address}, heartbeat);
  });
}

void TeamTransport::send_reports(Time now) {
  while (const auto to = inbound_.poll_report(report_, network_, now))
    send_control(to, encoder_.encode(report_));
}

void TeamTransport::send_notice(std::optional<std::size_t> to, const Notice& notice) {
  send_control(to, encoder_.encode(notice));
}

void TeamTransport::send_control(std::optional<std::size_t> to, Bytes packet) {
  const Message message{.payload = packet};
  to ? send_to_rank(network_, inbound_.rank(*to), {&message, 1}) : network_.send({}, {&message, 1});
}

void TeamTransport::repeat_heartbeat_to_each() {
  for (std::size_t rank = 0; rank < self_.size; ++rank) {
    if (rank != self_.rank)
      network_.send_one({inbound_.rank(rank).address}, to_all_.latest_heartbeat());
  }
}

void TeamTransport::introduce(Time now) {
  to_all_.poll(now);
  repeat_heartbeat_to_each();
}

// When a large team ends, a unicast from everybody to everybody would be a storm.
void TeamTransport::close(Time now) {
  constexpr int copies = 4;  // Nobody acknowledges it.
  to_all_.close(now);
  for (int copy = 0; copy < copies && self_.tree().levels() == 0; ++copy)
    repeat_heartbeat_to_each();
}

bool TeamTransport::wants_chunks(bool upward) noexcept {
  return sender(upward).window().waiting() < 2 * packets_per_chunk || sender(upward).backlog() == 0;
}

void TeamTransport::append_chunk(bool upward, Bytes& unsent) {
  const std::size_t size = std::min(unsent.size(), chunk_size(terms_, upward));
  sender(upward).append(unsent.first(size), false);
  unsent = unsent.subspan(size);
}

bool TeamTransport::is_flowing() noexcept {
  const auto flows = [](SenderProtocol& each) {
    return each.window().waiting() > 0 && each.backlog() > 0;
  };
  return flows(to_all_) || flows(upward_);
}

void TeamTransport::receive_into(RankStream& from, std::span<std::byte> memory) const {
  if (memory.size() > terms_.packet_size)
    from.stream.lend(from.taken(), memory, chunk_size(terms_, from.origin.upward));
}

}  // namespace verbcast::detail
