#include "stream/send/sender_protocol.hpp"

#include "runtime/log.hpp"
#include "stream/window_size.hpp"

namespace verbcast::detail {
namespace {

// A root's guess before it has heard anybody. The first window bounds what a wrong one costs.
constexpr Duration least_round_trip = std::chrono::microseconds(10);

}  // namespace

SenderProtocol::SenderProtocol(StreamId stream, const SenderOptions& options,
                               std::size_t packet_size, PacketSink& sink,
                               std::uint64_t first_message, Position fan, bool carries_rounds)
    : link_(sink.link()),
      sizes_window_(options.window == 0),
      program_checks_data_(options.program_checks_data),
      may_relay_(true),
      evicts_(options.slow_receiver == SlowReceiver::evict),
      carries_rounds_(carries_rounds),
      window_(stream, sizes_window_ ? automatic_window(link_.rate_mbps, {}) : options.window,
              packet_size, first_message),
      receivers_(stream, options.min_receivers, fan),
      relays_(
          stream, packet_size, receivers_,
          [this](Position position) {
            const RosterEntry& member = *receivers_.at(position);
            return RelayDirector::Contact{member.address, member.on_rdma};
          },
          sink),
      emitter_(stream, relays_, window_.slots()),
      admission_(std::make_unique<Admission>(options, receivers_)),
      policy_(carries_rounds ? SlowReceiverPolicy::for_rounds(options.deadline)
                             : SlowReceiverPolicy::make(options.slow_receiver, options.deadline)),
      rate_(options.max_rate, options.deadline / 8, window_, receivers_, emitter_),
      heartbeats_({.flags = policy_->heartbeat_flags(), .longest_block = options.deadline / 4},
                  window_, receivers_, emitter_, relays_) {
  sink.will_send_from(window_.memory());
}

// Ranks compute as well, so they get two report periods to report by themselves before a poll.
SenderProtocol::SenderProtocol(StreamId stream, const TreeShape& ranks, std::size_t window,
                               std::size_t packet_size, std::uint32_t ceiling_mbps,
                               PacketSink& sink, RelayDirector::Locate locate)
    : link_(sink.link()),
      window_(stream, window, packet_size, 0),
      receivers_(stream, ranks,
                 {.path = CongestionController(packet_size, least_round_trip),
                  .acknowledged = first_sequence,
                  .slots = window_.slots(),
                  .serial = first_serial - 1,
                  .ceiling = rate_of_link(ceiling_mbps, packet_size)}),
      relays_(stream, packet_size, receivers_, std::move(locate), sink),
      emitter_(stream, relays_, window_.slots()),
      policy_(SlowReceiverPolicy::wait_indefinitely()),
      rate_(0, std::chrono::seconds(1), window_, receivers_, emitter_),
      heartbeats_({Heartbeat::fixed, false, 2 * report_period}, window_, receivers_, emitter_,
                  relays_) {
  sink.will_send_from(window_.memory());
}

bool SenderProtocol::append(Bytes message, bool in_place) {
  if (!started() || !window_.append(message, in_place)) return false;
  ++emitter_.counters().messages;
  emitter_.counters().message_bytes += message.size();
  return true;
}

void SenderProtocol::finish() noexcept {
  finishing_ = true;
  heartbeats_.reset_backoff();
}

void SenderProtocol::handle(Bytes packet, const Peer& source, Time now) {
  const PacketType type = decoder_.decode(packet, source);
  if (type == PacketType::report) return handle(decoder_.report(), source, now);
  if (type == PacketType::reach) return on_reach(decoder_.reach(), source, now);
  if (type == PacketType::answer) return on_programs_answer(decoder_.answer());
  ++emitter_.counters().dropped_malformed;
  if (type != PacketType::other_version || now < next_version_event_) return;
  next_version_event_ = now + std::chrono::seconds(1);
  version_mismatch_ = decoder_.version_mismatch(source);
  log_line(LogLevel::info, "stream {}: {}", emitter_.stream(), version_mismatch_);
  events().push({.kind = SenderEvent::Kind::left, .address = source, .reason = version_mismatch_});
}

void SenderProtocol::handle(const Report& report, const Peer& source, Time now) {
  using State = Report::State;
  const auto is_unsent = [this](std::uint32_t serial) {
    return widen(serial, emitter_.next_serial()) >= emitter_.next_serial();
  };
  RosterEntry* const member = receivers_.find(report.receiver);
  const bool is_misplaced = member != nullptr && report.state != State::hello &&
                            report.state != State::leaving &&
                            report.position != member->welcome.position;
  if (report.stream != emitter_.stream() || is_unsent(report.serial) ||
      is_unsent(report.least_serial) || is_misplaced ||
      (!admission_ && report.state != State::following)) {
    ++emitter_.counters().dropped_foreign;
    return;
  }
  ++emitter_.counters().reports;
  if (!admission_) return on_progress(report, now);
  if (member == nullptr) return on_stranger(report, source, now);
  member->address = source;  // It may be new after an outage.
  if (report.state == State::hello) {
    Report placed = report;
    placed.position = member->welcome.position;
    placed.speak_only_for_itself();
    if (Branch* const branch = receivers_.on_hello(*member, now)) on_answer(*branch, placed, now);
  } else if (report.state == State::following) {
    on_progress(report, now);
  } else if (report.state == State::confirmed && at_end()) {
    receivers_.confirm(report);
  } else {
    receivers_.remove(report.receiver, SenderEvent::Kind::left, report.text);
  }
}

void SenderProtocol::on_reach(const Reach& reach, const Peer& source, Time now) {
  if (reach.stream != emitter_.stream() && (reach.stream != StreamId{} || reach.group != group_)) {
    ++emitter_.counters().dropped_foreign;
    return;
  }
  RosterEntry* const member = receivers_.find(reach.receiver);
  if (member != nullptr && reach.stream != StreamId{}) member->address = source;
  handle(reach, member != nullptr ? std::optional(member->welcome.position) : std::nullopt, source,
         now);
}

void SenderProtocol::handle(const Reach& reach, std::optional<Position> position,
                            const Peer& source, Time now) {
  if (!may_relay_ || (position && !receivers_.has(*position))) return;
  relays_.on_reach(reach, position, source, window_.packet_size(), now);
  if (reach.asks_for_heartbeat || reach.stream == StreamId{}) heartbeats_.answer_call();
}

void SenderProtocol::on_programs_answer(const Answer& answer) {
  RosterEntry* const member = receivers_.find(answer.receiver);
  if (!carries_rounds_ || answer.stream != emitter_.stream() || member == nullptr) {
    ++emitter_.counters().dropped_foreign;
    return;
  }
  ++emitter_.counters().reports;
  receivers_.on_answer(*member, answer);
}

void SenderProtocol::on_stranger(const Report& report, const Peer& source, Time now) {
  if (report.state == Report::State::hello) return on_hello(report, source, now);
  const bool following = report.state == Report::State::following;
  if (!following) admission_->forget(report.receiver);
  receivers_.turn_away(report.receiver, following && policy_->readmits(position()));
}

void SenderProtocol::on_hello(const Report& report, const Peer& source, Time now) {
  const Serial serial = widen(report.serial, emitter_.next_serial());
  const Serial first_heard = serial - std::min<Serial>(report.heard - 1, serial);
  if (!admission_->has_place_for(report.receiver, first_heard, at_end())) return;
  // The receiver starts after all that is built, which may be in packets too large for it.
  window_.shrink_packets(report.packet_size);
  RosterEntry member{report.receiver, source, report.text, welcome_for(report), report.checks_icrc};
  Branch branch{.path = CongestionController(window_.packet_size(), report_period),
                .acknowledged = member.welcome.first_packet,
                .slots = std::max<std::size_t>(report.slots, 2 * block_size),
                .serial = serial - 1,
                .witness = report.witness,
                .witness_heard = report.heard - 1};
  rate_.sample(branch, report, now);
  member.least_round_trip = branch.path.round_trip();
  // Each relay on the way may be off its core for a moment.
  const Duration in_relays = relays_.awaits_relay(report.receiver) ? report_period : Duration{};
  member.welcome.window =
      static_cast<std::uint32_t>(fit_window(member.least_round_trip, in_relays));
  admission_->admit(std::move(member), std::move(branch), first_heard, rate_.report_spacing(), now);
  if (admission_->is_calling_roll()) heartbeats_.reset_backoff();
}

Verdict SenderProtocol::welcome_for(const Report& hello) {
  // What was sent before may have no checksum but the ICRC.
  const bool can_check = hello.checks_icrc || !link_.checks_icrc;
  if (hello.from_oldest && started() && can_check && window_.rewind(hello.packet_size)) {
    return {Verdict::Kind::welcome, hello.receiver, window_.oldest(),
            window_.messages_before_oldest()};
  }
  return {Verdict::Kind::welcome, hello.receiver, window_.built(), window_.messages()};
}

std::size_t SenderProtocol::fit_window(Duration round_trip, Duration in_relays) {
  // A hello may have waited this long for a core at either end, which is no length of the path.
  constexpr Duration scheduling = std::chrono::milliseconds(4);
  const std::size_t wanted =
      automatic_window(link_.rate_mbps, std::max(round_trip - scheduling, Duration{}) + in_relays);
  const std::size_t present = window_.slots() * window_.packet_size();
  if (sizes_window_ && wanted > present) {
    // At least doubled, so that the rings which it outgrows take no more than the last one.
    window_.grow(std::min(std::max(wanted, 2 * present), largest_automatic_window));
    emitter_.fit_window(window_.slots());
    emitter_.sink().will_send_from(window_.memory());
    log_line(LogLevel::info,
             "stream {}: the window grows to {} packets, for a round trip of {:.3f} ms",
             emitter_.stream(), window_.slots(), 1e3 * in_seconds(round_trip));
  }
  return wanted;
}

void SenderProtocol::on_answer(Branch& branch, const Report& report, Time now) {
  if (std::exchange(branch.silent, false)) branch.awake_from = emitter_.next_serial();
  rate_.sample(branch, report, now);
}

void SenderProtocol::on_progress(const Report& report, Time now) {
  Branch* const branch =
      receivers_.on_report(report, widen(report.least_serial, emitter_.next_serial()), now);
  if (branch == nullptr) return;
  on_answer(*branch, report, now);
  const Sequence acknowledged = branch->acknowledged;
  if (receivers_.note_progress(*branch, report, window_.sent(), now)) heartbeats_.reset_backoff();
  if (branch->acknowledged < window_.oldest() && !report.needs.empty())
    heartbeats_.announce_window();
  if (branch->aside) {
    // When its turn comes, what it has lost meanwhile says nothing of its path.
    branch->last_progress = now;
    return rate_.restart(*branch);
  }
  if (repairer_.plan(*branch, report.needs) && branch->acknowledged == acknowledged &&
      Repairer::note_futile(*branch, now) && may_relay_) {
    branch->members.size() == 1 ? relays_.on_large_packets_lost(report.position, now)
                                : receivers_.dissolve(*branch);
  }
  if (branch->is_deaf_to_data(now) && may_relay_ && receivers_.has(report.witness)) {
    // That loss was no congestion, and must not keep the others at a crawl.
    branch->path = CongestionController(window_.packet_size(), branch->path.round_trip());
    branch->unheard_data = 0;
    relays_.on_large_packets_lost(report.witness, now);
  }
  if (!report.stuck && !at_end()) receivers_.offer_parent(*branch, rate_.report_spacing(), now);
}

void SenderProtocol::transmit(Time now) {
  Pacer& pacer = emitter_.pacer();
  emitter_.unblock();
  review_receivers(now);
  review_relays(now);
  rate_.advance(now);
  window_.sum_bodies(!program_checks_data_ && link_.envelope_size == 0 &&
                     !(link_.checks_icrc && receivers_.summary().all_check_icrc));
  // Asking for the queue costs a system call, which a lone packet is spared.
  pacer.limit_queue(window_.waiting() + repairer_.waiting() > 1 ? emitter_.sink().queued_bytes()
                                                                : 0);
  // A welcome goes ahead of the data that it is for.
  if (receivers_.has_announcements() && now >= heartbeats_.due(activity()))
    heartbeats_.send(0, activity(), now);
  // So does a keepalive, for which a send queue that data keeps full would never have room.
  const bool kept_alive =
      heartbeats_.owes_keepalive(now) && backlog() > 0 && heartbeats_.send_if_due(activity(), now);

  // At most half a window, so that reports are read in between.
  for (std::size_t packets = 0; packets < window_.slots() / 2 && !emitter_.is_blocked();
       packets += Emitter::max_batch) {
    release();
    const std::uint64_t before = counters().packet_bytes;
    const Serial first = emitter_.next_serial();
    if (!send_batch(now)) break;
    rate_.note_data_sent(first, window_.waiting() + repairer_.waiting() > 0);
    pacer.measure(counters().packet_bytes - before);
    heartbeats_.note_data_sent(now);
    const std::size_t stride = emitter_.stride();
    if (stride == 0 || window_.waiting() == 0 ||
        static_cast<std::uint32_t>(first) / stride !=
            static_cast<std::uint32_t>(emitter_.next_serial()) / stride)
      receivers_.expect_reports(emitter_.next_serial() - 1);
  }
  release();
  built_at_transmit_ = window_.built();
  if (at_end() && receivers_.size() == 0 && !std::exchange(finished_, true)) {
    log_line(LogLevel::info, "stream {}: finished after {} packets, of which {} were repairs",
             emitter_.stream(), counters().packets,
             counters().retransmissions + counters().parities);
    events().push({.kind = SenderEvent::Kind::finished});
  }
  sent_heartbeat_ =
      (!emitter_.is_blocked() && heartbeats_.send_if_due(activity(), now)) || kept_alive;
}

void SenderProtocol::review_receivers(Time now) {
  // No receiver is blamed for time in which it was sent nothing to answer.
  if (heartbeats_.is_dormant()) {
    if (window_.waiting() == 0 || backlog() == 0) return;
    heartbeats_.wake(now);
    receivers_.excuse(Duration::max(), now);
  } else if (const Duration away = rate_.time_away(now); away > Duration::zero()) {
    receivers_.excuse(away, now);
  }
  receivers_.note_silence(rate_.report_spacing(), now);
  if (admission_) admission_->poll(emitter_.next_serial(), now);
  if (admission_ && !at_end())
    rate_.expect_reporters(std::max(receivers_.fan_in(), admission_->awaited()));
  policy_->review(receivers_, position(), now);
}

void SenderProtocol::review_relays(Time now) {
  if (relays_.transmit(now)) {
    receivers_.for_each_branch([this](Branch& branch) {
      branch.relayed = false;
      branch.members.for_each(
          [&](Position each) { branch.relayed = branch.relayed || relays_.is_relayed(each); });
      if (branch.relayed) rate_.restart(branch);
    });
    receivers_.excuse({}, now);
    heartbeats_.reset_backoff();
  }
  const std::optional<Position> ended = relays_.take_ended();
  if (const RosterEntry* const member = ended && evicts_ ? receivers_.at(*ended) : nullptr)
    receivers_.evict(member->id, "its process has ended");
}

// Whole blocks, since parity needs them whole; but everything once nothing is missing anywhere.
void SenderProtocol::release() {
  const Sequence sent = window_.sent();
  const Sequence acknowledged = receivers_.summary().acknowledged;
  const Sequence before = acknowledged >= sent && window_.waiting() == 0
                              ? sent
                              : block_start(std::min(acknowledged, sent));
  window_.release(std::max(before, policy_->drop_before(receivers_.summary(), window_)));
  repairer_.release();
}

// Repairs and new data take turns, so that a receiver which needs much repair does not starve the
// others.
bool SenderProtocol::send_batch(Time now) {
  const std::size_t allowance = std::min(
      {emitter_.pacer().allowance(window_.packet_size()), flight_room(), Emitter::max_batch});
  if (allowance == 0) return false;
  const bool data_first = std::exchange(repaired_last_, false) || repairer_.waiting() == 0;
  if (data_first && send_new_data(allowance, now)) return true;
  if (repairer_.waiting() == 0) return false;
  repairer_.send(allowance, now);
  repaired_last_ = true;
  return true;
}

bool SenderProtocol::send_new_data(std::size_t allowance, Time now) {
  // A packet that could not go yet anyway stays open for more messages.
  const std::size_t possible = std::min(sendable(), allowance);
  if (!corked_ && possible == window_.waiting()) window_.close_packet();
  const std::size_t count = std::min(possible, window_.built() - window_.sent());
  if (count == 0) return false;
  for (std::size_t i = 0; i < count; ++i) {
    PacketHeader header = emitter_.next_header(PacketType::data, window_.sent() + i);
    if (i + 1 == window_.waiting()) header.flags = PacketHeader::pause;
    emitter_.add(window_.packet(window_.sent() + i, header));
  }
  window_.mark_sent(emitter_.emit(now));
  return true;
}

Time SenderProtocol::deadline() noexcept {
  const Pacer& pacer = emitter_.pacer();
  // The sink should wake us sooner, but a team has no review whose timer would back that up.
  if (emitter_.is_blocked())
    return std::min({policy_->next_review(), relays_.deadline(), pacer.now() + keepalive});
  const Heartbeats::Activity doing = activity();
  const std::size_t packets = backlog();
  // What is held back may go once a receiver counts as silent, which none does of a dormant stream.
  const bool held_back =
      packets == 0 && window_.waiting() + repairer_.waiting() > 0 && !heartbeats_.is_dormant();
  return std::min({policy_->next_review(), heartbeats_.due(doing), relays_.deadline(),
                   held_back ? receivers_.next_silence(doing.report_spacing) : never,
                   packets > 0 ? pacer.ready_for(packets * window_.packet_size()) : never});
}

void SenderProtocol::close(Time now) {
  constexpr int copies = 4;  // Nobody acknowledges this heartbeat.
  for (int copy = 0; copy < copies; ++copy) heartbeats_.send(Heartbeat::closed, activity(), now);
}

std::vector<StreamSnapshot> SenderProtocol::snapshot() const {
  return {{static_cast<std::uint64_t>(emitter_.stream()), counters(), receivers()}};
}

std::size_t SenderProtocol::sendable() noexcept {
  const Sequence sent = window_.sent();
  // Data that overtook the first welcomes or routes would have to be sent again.
  if (sent == first_sequence && (!receivers_.verdicts().empty() || !relays_.is_settled())) return 0;
  const Sequence limit =
      policy_->send_limit(sent + window_.waiting(), receivers_.summary(), window_);
  return limit - std::min(limit, sent);
}

std::size_t SenderProtocol::flight_room() noexcept {
  const Serial limit = policy_->flight_limit(receivers_.summary());
  return limit - std::min(limit, emitter_.next_serial());
}

std::size_t SenderProtocol::backlog() noexcept {
  return std::min(sendable() + repairer_.waiting(), flight_room());
}

bool SenderProtocol::is_limited_by_paths() noexcept {
  const ReceiverTable::Summary& worst = receivers_.summary();
  return !worst.any_silent && (worst.acknowledged < window_.sent() || backlog() > 0);
}

bool SenderProtocol::all_taken() const noexcept {
  return window_.all_sent() &&
         std::ranges::all_of(receivers_.branches(), [this](const Branch& each) {
           return each.consumed >= window_.sent();
         });
}

Heartbeats::Activity SenderProtocol::activity() noexcept {
  const bool unfinished =
      receivers_.summary().acknowledged < window_.sent() || window_.waiting() > 0 || at_end();
  const bool has_backlog = backlog() > 0;
  const bool is_calm =
      receivers_.levels() == 0 && receivers_.summary().packets_since_congestion >= 8 * block_size;
  return {.seeks_receivers = !started() || counters().messages == 0,
          .calls_roll = admission_ && admission_->is_calling_roll(),
          .awaits_reports = receivers_.size() > 0 && unfinished && !has_backlog,
          .has_backlog = has_backlog,
          .flight_is_full = is_calm && flight_room() == 0,
          .at_end = at_end(),
          .report_spacing = rate_.report_spacing()};
}

}  // namespace verbcast::detail
