#include "team/team_protocol.hpp"

#include <utility>

#include "base/errors.hpp"

namespace verbcast::detail {
namespace {

// A rank may compute, or stand in a debugger, for as long as it likes.
constexpr std::chrono::years endless{100};
constexpr std::size_t most_packets_per_chunk = 128;
constexpr std::size_t deliveries_per_batch = 8;

}  // namespace

TeamProtocol::TeamProtocol(Seat seat, const TeamTerms& terms, TeamSink& sink)
    : seat_(seat),
      identity_(terms.identity),
      sink_(sink),
      sender_(StreamId{identity_ + seat.rank},
              {.slow_receiver = SlowReceiver::wait, .window = terms.window}, terms.packet_size),
      context_{ReceiverId{seat.rank},
               {.deadline = endless,
                .window = terms.window,
                .max_message = most_packets_per_chunk * terms.packet_size},
               terms.packet_size} {
  std::vector<ReceiverId> receivers;
  for (std::size_t rank = 0; rank < seat.size; ++rank) {
    if (rank == seat.rank) continue;
    receivers.push_back(ReceiverId{rank});
    const double spread =
        static_cast<double>((seat.rank + rank) % seat.size) / static_cast<double>(seat.size);
    Other& added = others_.emplace_back(context_, StreamId{identity_ + rank}, spread);
    added.follower.on_verdict({Verdict::Kind::welcome, context_.id, first_sequence, 0});
    added.batch.reserve(deliveries_per_batch);
  }
  sender_.fix_audience(receivers);
  // With a packet of the full size, since a switch may drop those alone.
  proof_.resize(2 * sender_.window().fragment_capacity());
  Collective proof = Collective::barrier(seat);
  if (proof.owes_preface) proof.unsent = std::span(proof_).first(proof_.size() / 2);
  for (Collective::Part& part : proof.awaited)
    part.rest = std::span(proof_).last(proof_.size() / 2);
  start(std::move(proof));
}

std::string TeamProtocol::doubt() const {
  if (completed_ == 0 && !queue_.front().awaited.empty()) {
    const Collective::Part& part = queue_.front().awaited.front();
    const bool heard = others_[index_of(part.rank)].address.has_value();
    const std::string size =
        heard ? fmt::format(" in packets of {} bytes", context_.packet_size) : "";
    return fmt::format("multicast from rank {} does not arrive{}", part.rank, size);
  }
  return flushed() ? "" : "what it sent is not acknowledged by unicast";
}

Ticket TeamProtocol::start(Collective collective) {
  queue_.push_back(std::move(collective));
  return Ticket{started() - 1};
}

void TeamProtocol::handle(Bytes packet, const Peer& source, Time now) {
  StreamCounters& counters = context_.counters;
  const auto header = PacketHeader::read(packet);
  if (!header || packet.size() > context_.packet_size ||
      (header->type == PacketType::heartbeat && !read(packet, heartbeat_))) {
    ++counters.dropped_malformed;
    return;
  }
  const std::uint32_t rank = header->tag - tag_of(StreamId{identity_});
  if (header->type == PacketType::report && rank == seat_.rank) {
    if (by_unicast() && read(packet, report_) && report_.stream == StreamId{identity_ + rank}) {
      const auto from = static_cast<std::size_t>(report_.receiver);
      if (from < seat_.size && from != seat_.rank) other(from).address = source;
    }
    return sender_.handle(packet, source, now);
  }
  if (header->type == PacketType::report || rank == seat_.rank || rank >= seat_.size ||
      (header->type == PacketType::heartbeat && heartbeat_.stream != StreamId{identity_ + rank})) {
    ++counters.dropped_foreign;
    return;
  }
  ++counters.packets;
  counters.packet_bytes += packet.size();
  Other& from = other(rank);
  if (!from.address || header->type == PacketType::heartbeat) from.address = source;
  if (header->type == PacketType::data) {
    from.follower.on_data(*header, packet.subspan(PacketHeader::size), now);
  } else if (header->type == PacketType::parity) {
    from.follower.on_parity(*header, packet.subspan(PacketHeader::size), now);
  } else if (header->type == PacketType::heartbeat) {
    from.follower.on_heartbeat(heartbeat_, source, now);
    if ((heartbeat_.flags & Heartbeat::closed) != 0) sender_.evict(ReceiverId{rank});
  }
  watch(from);
}

void TeamProtocol::introduce(Time now) {
  both_ways_ = true;
  sender_.introduce(*this, now);
  both_ways_ = false;
}

void TeamProtocol::close(Time now) {
  both_ways_ = true;
  sender_.close(*this, now);
}

void TeamProtocol::transmit(Time now) {
  do {
    if (is_busy()) feed(queue_.front());
    sender_.transmit(*this, now);
  } while (is_busy() && complete_first() && is_busy());
  while (!sender_.events().empty()) sender_.events().pop();
  send_reports(now);
}

bool TeamProtocol::complete_first() {
  Collective& first = queue_.front();
  std::erase_if(first.awaited, [&](Collective::Part& part) { return fill(part, first.kind); });
  if (first.owes_preface || !first.unsent.empty() || !first.awaited.empty()) return false;
  // To stay while our data can flow spares it the wait for the service thread.
  if (sender_.window().waiting() > 0 && sender_.backlog() > 0) return false;
  if (std::exchange(degrading_, false) && !degraded_at_) degraded_at_ = Ticket{completed_};
  ++completed_;
  queue_.pop_front();
  sender_.set_share(1);
  return true;
}

// Whole packets, so that a fabric can send them as one batch.
std::size_t TeamProtocol::next_chunk(const Collective& collective) const noexcept {
  const SendWindow& window = sender_.window();
  return std::min(collective.unsent.size(), std::min(window.slots() / 4, most_packets_per_chunk) *
                                                window.fragment_capacity());
}

bool TeamProtocol::can_feed(const Collective& collective) const noexcept {
  if (collective.owes_preface) return sender_.has_room_for(Preface::wire_size, false);
  return !collective.unsent.empty() && sender_.has_room_for(next_chunk(collective), false);
}

void TeamProtocol::feed(Collective& collective) {
  sender_.set_share(collective.share);
  // Little at a time: the first packets should not wait for a long copy.
  while (can_feed(collective) &&
         (sender_.window().waiting() < 2 * most_packets_per_chunk || sender_.backlog() == 0)) {
    if (std::exchange(collective.owes_preface, false)) {
      degrading_ = degrading_ || by_unicast();
      const Preface preface{collective.kind, by_unicast(), static_cast<std::uint32_t>(completed_),
                            collective.unsent.size()};
      sender_.append(preface.write(), false);
    } else {
      const std::size_t size = next_chunk(collective);
      sender_.append(collective.unsent.first(size), false);
      collective.unsent = collective.unsent.subspan(size);
    }
  }
}

bool TeamProtocol::fill(Collective::Part& part, Preface::Kind kind) {
  Other& from = other(part.rank);
  while (!error_ && (!part.begun || !part.rest.empty())) {
    if (from.batch.empty() && from.follower.has_work()) from.follower.take(from.batch);
    if (from.batch.empty()) return false;
    accept(part, kind, from.batch[from.read++]);
    if (from.read < from.batch.size()) continue;
    from.batch.clear();
    from.read = 0;
    from.follower.let_go();
    watch(from);
  }
  return !error_;
}

void TeamProtocol::accept(Collective::Part& part, Preface::Kind kind, const Delivery& delivery) {
  if (delivery.kind == Delivery::Kind::started) return;
  if (delivery.kind == Delivery::Kind::lost) {
    error_ = make_error(Status::closed, "rank {} has left the team", part.rank);
    return;
  }
  const Bytes message = delivery.payload;
  if (delivery.kind != Delivery::Kind::message ||
      (part.begun ? message.size() > part.rest.size() : message.size() < Preface::wire_size)) {
    error_ =
        make_error(Status::system, "what comes from rank {} breaks the team's protocol", part.rank);
    return;
  }
  ++context_.counters.messages;
  context_.counters.message_bytes += message.size();
  if (part.begun) {
    append(part.rest.data(), message);
    part.rest = part.rest.subspan(message.size());
    return;
  }
  const Preface preface = Preface::read(message);
  part.begun = true;
  degrading_ = degrading_ || preface.degraded;
  if (preface.kind == kind && preface.size == part.rest.size() &&
      preface.number == static_cast<std::uint32_t>(completed_))
    return;
  error_ = make_error(Status::invalid_argument,
                      "rank {} sent {} bytes for {} {}, where rank {} awaits {} bytes for {} {}",
                      part.rank, preface.size, to_string(preface.kind), preface.number, seat_.rank,
                      part.rest.size(), to_string(kind), completed_);
}

void TeamProtocol::send_reports(Time now) {
  if (now < reports_due_) return;
  // A look at every rank takes time, so a large team takes one less often.
  constexpr Duration pause_per_rank = std::chrono::microseconds(8);
  next_look_ = now + (static_cast<Duration::rep>(seat_.size) * pause_per_rank);
  reports_due_ = never;
  for (Other& each : others_) {
    const bool due = each.address && each.follower.poll(report_, now);
    watch(each);
    if (!due) continue;
    write(report_, packet_);
    ++context_.counters.reports;
    const Message report{.payload = packet_};
    if (!sink_.unicast(*each.address, {&report, 1})) sink_.send({&report, 1});
  }
}

std::size_t TeamProtocol::send(std::span<const Message> packets) {
  if (!by_unicast() && !both_ways_) return sink_.send(packets);
  // In turn, so that a full queue does not always cost the same ranks.
  bool reached_all = true;
  for (std::size_t i = 0; i < others_.size(); ++i) {
    const Other& to = others_[(first_served_ + i) % others_.size()];
    reached_all = to.address && sink_.unicast(*to.address, packets) && reached_all;
  }
  ++first_served_;
  if (!reached_all || both_ways_) sink_.send(packets);
  return packets.size();
}

// Not during the proof, which is of multicast.
void TeamProtocol::nudge(ReceiverId receiver, Bytes packet) {
  const Other& to = other(static_cast<std::size_t>(receiver));
  const Message poll{.payload = packet};
  if (by_unicast()) {
    sink_.send({&poll, 1});  // It may have moved, and multicast be back.
  } else if (to.address && started() > 1) {
    sink_.unicast(*to.address, {&poll, 1});
  }
}

Time TeamProtocol::deadline() noexcept {
  if (is_busy() && can_feed(queue_.front()) && sender_.backlog() == 0) return {};
  return std::min(sender_.deadline(), reports_due_);
}

Time TeamProtocol::restful_until() const noexcept {
  if (queue_.empty() || queue_.front().awaited.empty()) return {};
  // The collective needs them all, so the one that takes longest decides.
  Time latest{};
  for (const Collective::Part& part : queue_.front().awaited) {
    latest = std::max(latest, others_[index_of(part.rank)].follower.restful_until());
  }
  return latest;
}

}  // namespace verbcast::detail
