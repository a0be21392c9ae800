#include "team/team_protocol.hpp"

#include <utility>

#include "team/chunks.hpp"

namespace verbcast::detail {
namespace {

// A rank may compute, or stand in a debugger, for as long as it likes.
constexpr std::chrono::years endless{100};
constexpr const char* same_root = "all ranks must start the same collectives with the same roots";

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
               terms.packet_size},
      for_mail_(terms.mail),
      mailbox_(terms.mail ? seat.size : 0) {
  std::vector<ReceiverId> receivers;
  for (std::size_t rank = 0; rank < seat.size; ++rank) {
    if (rank == seat.rank) continue;
    receivers.push_back(ReceiverId{rank});
    const double spread =
        static_cast<double>((seat.rank + rank) % seat.size) / static_cast<double>(seat.size);
    others_.emplace_back(rank, context_, StreamId{identity_ + rank}, spread);
  }
  unread_.reserve(others_.size());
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
  const PacketType type = header.value_or(PacketHeader{}).type;
  if (!header || packet.size() > context_.packet_size ||
      (type == PacketType::heartbeat && !read(packet, heartbeat_)) ||
      (type == PacketType::notice && !read(packet, notice_))) {
    ++counters.dropped_malformed;
    return;
  }
  const std::uint32_t rank = header->tag - tag_of(StreamId{identity_});
  if (type == PacketType::report && rank == seat_.rank) return on_report(packet, source, now);
  RemoteRank* const from = find(rank);
  if (type == PacketType::report || from == nullptr ||
      (type == PacketType::heartbeat && heartbeat_.stream != from->follower.stream()) ||
      (type == PacketType::notice && notice_.stream != from->follower.stream())) {
    ++counters.dropped_foreign;
    return;
  }
  ++counters.packets;
  counters.packet_bytes += packet.size();
  if (!from->address || type == PacketType::heartbeat) from->address = source;
  if (type == PacketType::data) {
    from->follower.on_data(*header, packet.subspan(PacketHeader::size), now);
  } else if (type == PacketType::parity) {
    from->follower.on_parity(*header, packet.subspan(PacketHeader::size), now);
  } else if (type == PacketType::notice) {
    on_notice(*from);
  } else if (type == PacketType::heartbeat) {
    from->follower.on_heartbeat(heartbeat_, source, now);
    if ((heartbeat_.flags & Heartbeat::closed) != 0) {
      from->given_up = true;
      sender_.evict(ReceiverId{rank});
    }
  }
  if (!std::exchange(from->unread, true)) unread_.push_back(from);
  watch(*from);
}

void TeamProtocol::on_report(Bytes packet, const Peer& source, Time now) {
  if (by_unicast() && read(packet, report_) && report_.stream == StreamId{identity_ + seat_.rank}) {
    if (RemoteRank* const from = find(static_cast<std::uint64_t>(report_.receiver)))
      from->address = source;
  }
  sender_.handle(packet, source, now);
}

void TeamProtocol::on_notice(RemoteRank& from) {
  from.note(notice_);
  // A root that is merely late has nothing to say.
  const bool asked = (notice_.flags & Notice::question) != 0 && notice_.addressee == seat_.rank;
  if ((notice_.flags & Notice::failed) != 0 && !error_) {
    told_error_ = notice_.reason;
    fail({(notice_.flags & Notice::disagreed) != 0 ? Status::invalid_argument : Status::closed,
          notice_.reason});
  }
  if (asked && (error_ || prefaced() >= notice_.collectives)) send_notice(&from);
}

void TeamProtocol::fail(const Error& cause) {
  error_ = cause;
  if (told_error_.empty()) {
    told_error_ = fmt::format("rank {} has failed: {}", seat_.rank, cause.what())
                      .substr(0, Notice::max_reason_size);
  }
  questions_due_ = never;
  send_notice(nullptr);
}

void TeamProtocol::abort(const Error& cause) {
  if (!error_) fail(cause);
  // Nobody will be there to repeat it.
  for (int copy = 0; copy < 3; ++copy) {
    for (const RemoteRank& each : others_) send_notice(&each);
  }
}

// They back off, since a root may compute for hours, and a failed team's rank may be dead.
void TeamProtocol::send_questions(Time now) {
  const bool awaits_root = is_busy() && queue_.front().kind == Preface::Kind::broadcast &&
                           !queue_.front().awaited.empty() && !queue_.front().awaited.front().begun;
  const bool must_tell = error_ && !std::ranges::all_of(others_, &RemoteRank::given_up);
  if (!awaits_root && !must_tell) {
    questions_due_ = never;
  } else if (questions_due_ == never) {
    question_gap_ = must_tell ? keepalive / 10 : keepalive;
    questions_due_ = now + question_gap_;
  } else if (now >= questions_due_) {
    if (awaits_root) send_notice(find(queue_.front().awaited.front().rank), Notice::question);
    for (const RemoteRank& each : others_) {
      if (must_tell && !each.given_up) send_notice(&each, Notice::question);
    }
    question_gap_ = std::min<Duration>(2 * question_gap_, std::chrono::seconds(1));
    questions_due_ = now + question_gap_;
  }
}

void TeamProtocol::send_notice(const RemoteRank* to, std::uint8_t flags) {
  if (error_) flags |= Notice::failed;
  if (error_ && error_->status() == Status::invalid_argument) flags |= Notice::disagreed;
  write(Notice{StreamId{identity_ + seat_.rank}, flags,
               static_cast<std::uint32_t>(to != nullptr ? to->rank : seat_.rank), prefaced(),
               sender_.window().messages(), told_error_},
        packet_);
  send_control(to);
}

void TeamProtocol::send_control(const RemoteRank* to) {
  const Message message{.payload = packet_};
  if (to == nullptr || !to->address || !sink_.unicast(*to->address, {&message, 1}))
    sink_.send({&message, 1});
}

void TeamProtocol::introduce(Time now) {
  both_ways_ = true;
  sender_.poll(*this, now);
  both_ways_ = false;
}

void TeamProtocol::close(Time now) {
  if (error_) send_notice(nullptr);
  both_ways_ = true;
  sender_.close(*this, now);
}

void TeamProtocol::transmit(Time now) {
  if (carries_mail()) {
    carry_mail(now);
  } else if (!error_) {
    do {
      if (is_busy()) feed(queue_.front());
      sender_.transmit(*this, now);
    } while (is_busy() && complete_first() && is_busy());
    if (queue_.empty()) reject_strays();
  }
  while (!sender_.events().empty()) sender_.events().pop();
  // What a failed rank does not acknowledge keeps a flush waiting until the notice has come.
  if (!error_) send_reports(now);
  send_questions(now);
}

void TeamProtocol::carry_mail(Time now) try {
  // A longer step means that this process was stopped.
  if (sending_since_ != never) sending_time_ += std::min(now - sending_since_, keepalive);
  mailbox_.feed(sender_);
  sender_.transmit(*this, now);
  mailbox_.complete_sends(sender_);
  sending_since_ = sender_.is_limited_by_paths() ? now : never;
  std::erase_if(unread_, [this](RemoteRank* from) {
    mailbox_.drain(*from);
    watch(*from);
    from->unread = from->peek() != nullptr;
    return !from->unread;
  });
} catch (const Error& error) {
  fail(error);
}

bool TeamProtocol::complete_first() {
  Collective& first = queue_.front();
  std::erase_if(first.awaited, [&](Collective::Part& part) { return fill(part, first.kind); });
  reject_strays();
  if (error_ || first.owes_preface || !first.unsent.empty() || !first.awaited.empty()) return false;
  // To stay while our data can flow spares it the wait for the service thread.
  if (sender_.window().waiting() > 0 && sender_.backlog() > 0) return false;
  if (std::exchange(degrading_, false) && !degraded_at_) degraded_at_ = Ticket{completed_};
  ++completed_;
  queue_.pop_front();
  questions_due_ = never;
  sender_.set_share(1);
  return true;
}

bool TeamProtocol::can_feed(const Collective& collective) const noexcept {
  if (collective.owes_preface) return sender_.has_room_for(Preface::wire_size, false);
  return !collective.unsent.empty() &&
         sender_.has_room_for(next_chunk(sender_.window(), collective.unsent.size()), false);
}

void TeamProtocol::feed(Collective& collective) {
  sender_.set_share(collective.share);
  while (can_feed(collective) && wants_chunks(sender_)) {
    if (std::exchange(collective.owes_preface, false)) {
      degrading_ = degrading_ || by_unicast();
      const Preface preface{collective.kind, by_unicast(), static_cast<std::uint32_t>(completed_),
                            collective.unsent.size()};
      sender_.append(preface.write(), false);
    } else {
      const std::size_t size = next_chunk(sender_.window(), collective.unsent.size());
      sender_.append(collective.unsent.first(size), false);
      collective.unsent = collective.unsent.subspan(size);
    }
  }
}

bool TeamProtocol::fill(Collective::Part& part, Preface::Kind kind) {
  RemoteRank& from = others_[index_of(part.rank)];
  while (!error_ && (!part.begun || !part.rest.empty())) {
    const Delivery* const delivery = from.peek();
    if (delivery == nullptr) {
      if (part.begun || !from.sent_nothing_for(completed_)) return false;
      fail(make_error(Status::invalid_argument,
                      "rank {} sent nothing for {} {}, where rank {} awaits {} bytes; {}",
                      part.rank, to_string(kind), completed_, seat_.rank, part.rest.size(),
                      same_root));
      break;
    }
    accept(part, kind, *delivery);
    from.pop();
    from.within_part = !part.rest.empty();
    watch(from);
  }
  return !error_;
}

void TeamProtocol::accept(Collective::Part& part, Preface::Kind kind, const Delivery& delivery) {
  if (delivery.kind == Delivery::Kind::lost)
    return fail(make_error(Status::closed, "rank {} has left the team", part.rank));
  const Bytes message = delivery.payload;
  if (delivery.kind != Delivery::Kind::message ||
      (part.begun ? message.size() > part.rest.size() : message.size() < Preface::wire_size)) {
    return fail(broken_protocol(part.rank));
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
  fail(make_error(Status::invalid_argument,
                  "rank {} sent {} bytes for {} {}, where rank {} awaits {} bytes for {} {}",
                  part.rank, preface.size, to_string(preface.kind), preface.number, seat_.rank,
                  part.rest.size(), to_string(kind), completed_));
}

// The first in the queue has taken all that it awaits and can, so what is left is not for it.
void TeamProtocol::reject_strays() {
  const std::uint64_t settled = completed_ + (queue_.empty() ? 0 : 1);
  std::erase_if(unread_, [&](RemoteRank* from) {
    if (error_ || from->within_part) return false;
    const Delivery* const next = from->peek();
    from->unread = next != nullptr;
    if (next == nullptr || next->payload.size() < Preface::wire_size) return !from->unread;
    const Preface preface = Preface::read(next->payload);
    if (widen(preface.number, completed_) < settled) {
      fail(make_error(Status::invalid_argument,
                      "rank {} sent {} bytes for {} {}, where rank {} awaits nothing from it; {}",
                      from->rank, preface.size, to_string(preface.kind), preface.number, seat_.rank,
                      same_root));
    }
    return false;
  });
}

void TeamProtocol::send_reports(Time now) {
  if (now < reports_due_) return;
  // A look at every rank takes time, so a large team takes one less often.
  constexpr Duration pause_per_rank = std::chrono::microseconds(8);
  next_look_ = now + (static_cast<Duration::rep>(seat_.size) * pause_per_rank);
  reports_due_ = never;
  for (RemoteRank& each : others_) {
    const bool due = each.address && each.follower.poll(report_, now);
    watch(each);
    if (!due) continue;
    write(report_, packet_);
    ++context_.counters.reports;
    send_control(&each);
  }
}

std::size_t TeamProtocol::send(std::span<const Message> packets) {
  if (!by_unicast() && !both_ways_) return sink_.send(packets);
  // In turn, so that a full queue does not always cost the same ranks.
  bool reached_all = true;
  for (std::size_t i = 0; i < others_.size(); ++i) {
    const RemoteRank& to = others_[(first_served_ + i) % others_.size()];
    reached_all = to.address && sink_.unicast(*to.address, packets) && reached_all;
  }
  ++first_served_;
  if (!reached_all || both_ways_) sink_.send(packets);
  return packets.size();
}

// Not during the proof, which is of multicast.
void TeamProtocol::nudge(ReceiverId receiver, Bytes packet) {
  const RemoteRank* const to = find(static_cast<std::uint64_t>(receiver));
  const Message poll{.payload = packet};
  if (by_unicast()) {
    sink_.send({&poll, 1});  // It may have moved, and multicast be back.
  } else if (to != nullptr && to->address && is_past_proof()) {
    sink_.unicast(*to->address, {&poll, 1});
  }
}

Time TeamProtocol::deadline() noexcept {
  if (error_) return questions_due_;
  const bool has_data = is_busy() ? can_feed(queue_.front()) : mailbox_.can_feed(sender_);
  if (has_data && sender_.backlog() == 0) return {};
  return std::min({sender_.deadline(), reports_due_, questions_due_});
}

Time TeamProtocol::restful_until() const noexcept {
  // The collective needs them all, so the one that takes longest decides.
  Time latest{};
  for (std::size_t i = 0; carries_mail() && i < others_.size(); ++i) {
    if (mailbox_.is_filling_a_receive(others_[i].rank))
      latest = std::max(latest, others_[i].follower.restful_until());
  }
  if (!is_busy()) return latest;
  for (const Collective::Part& part : queue_.front().awaited) {
    latest = std::max(latest, others_[index_of(part.rank)].follower.restful_until());
  }
  return latest;
}

}  // namespace verbcast::detail
