// SenderProtocol: what comes in.
#include <bit>
#include <utility>

#include "stream/sender_protocol.hpp"

namespace verbcast::detail {

using namespace std::chrono_literals;

SenderProtocol::SenderProtocol(StreamId stream, const SenderOptions& options,
                               std::size_t packet_size, std::uint64_t first_message)
    : options_(options),
      window_(stream, options.window, packet_size, first_message),
      audience_(options),
      started_(options.min_receivers == 0),
      sent_at_(std::bit_ceil(4 * window_.slots())),
      heartbeat_{.stream = stream} {
  batch_.reserve(max_batch);
}

void SenderProtocol::fix_audience(std::span<const ReceiverId> receivers) {
  // They share a cluster, where a slow start would cost more than a short overflow.
  constexpr double first_rate = 20e6;
  for (const ReceiverId id : receivers) {
    audience_.add({.id = id,
                   .welcome = {Verdict::Kind::welcome, id, first_sequence, window_.messages()},
                   .path = Congestion(first_rate, window_.packet_size()),
                   .slots = window_.slots(),
                   .serial = first_serial - 1});
    events().pop();
  }
  fixed_ = true;
  next_review_ = never;
}

bool SenderProtocol::append(Bytes message, bool in_place) {
  if (!started_ || !window_.append(message, in_place)) return false;
  ++counters_.messages;
  counters_.message_bytes += message.size();
  return true;
}

void SenderProtocol::finish() noexcept {
  finishing_ = true;
  unanswered_polls_ = 0;
}

void SenderProtocol::handle(Bytes packet, const Peer& source, Time now) {
  if (!read(packet, report_)) return on_unreadable(packet, source, now);
  const Serial serial = widen(report_.serial, serial_);
  Audience::Listener* const listener = audience_.find(report_.receiver);
  if (report_.stream != heartbeat_.stream || serial >= serial_ ||
      (fixed_ && (listener == nullptr || report_.state != Report::State::following))) {
    ++counters_.dropped_foreign;
    return;
  }
  ++counters_.reports;
  if (listener == nullptr) return on_stranger(source, serial, now);
  listener->address = source;  // It may be new after an outage.
  listener->reported = now;
  // Packets and reports that have waited for a stopped process tell nothing of the path.
  if (now - pacer_.now() > 2 * keepalive) awake_from_ = serial_;
  if (std::exchange(listener->silent, false)) listener->awake_from = serial_;
  if (report_.state == Report::State::hello) {
    measure(*listener, serial, now);
    audience_.tell(listener->welcome);
  } else if (report_.state == Report::State::following) {
    on_progress(*listener, serial, now);
  } else if (report_.state == Report::State::confirmed && at_end()) {
    audience_.remove(report_.receiver, SenderEvent::Kind::confirmed);
  } else {
    audience_.remove(report_.receiver, SenderEvent::Kind::left, report_.text);
  }
}

void SenderProtocol::on_unreadable(Bytes packet, const Peer& source, Time now) {
  ++counters_.dropped_malformed;
  if (now - mismatch_told_ < 1s) return;
  if (auto mismatch = version_mismatch(packet, source)) {
    mismatch_told_ = now;
    events().push(
        {.kind = SenderEvent::Kind::left, .address = source, .reason = std::move(*mismatch)});
  }
}

void SenderProtocol::on_stranger(const Peer& source, Serial serial, Time now) {
  if (report_.state == Report::State::hello) return on_hello(source, serial, now);
  const bool following = report_.state == Report::State::following;
  if (!following) roll_call_.forget(report_.receiver);
  audience_.turn_away(report_.receiver, following && takes_back());
}

void SenderProtocol::on_hello(const Peer& source, Serial serial, Time now) {
  // A hello that gets no answer is repeated, and by then there may be a place.
  if (roll_call_.is_pending()) return;
  if (audience_.size() >= options_.max_receivers || at_end()) {
    return audience_.tell({.kind = Verdict::Kind::refused,
                           .receiver = report_.receiver,
                           .reason = at_end() ? "the stream has ended"
                                              : "the sender has all the receivers that it takes"});
  }
  constexpr double first_packets_per_second = 4000;
  // It starts after all that is built, which may be in packets too large for it.
  window_.shrink_packets(report_.packet_size);
  Audience::Listener listener{
      .id = report_.receiver,
      .address = source,
      .name = report_.text,
      .welcome = {Verdict::Kind::welcome, report_.receiver, window_.built(), window_.messages()},
      .path = Congestion(first_packets_per_second * static_cast<double>(window_.packet_size()),
                         window_.packet_size()),
      .slots = std::max<std::size_t>(report_.slots, 2 * block_size),
      .serial = serial - 1,
      .heard = report_.heard - 1,
      .reported = now,
      .progressed = now,
      .took = now};
  measure(listener, serial, now);
  if (started_) return admit(std::move(listener));
  roll_call_.note_arrival(serial - std::min<Serial>(report_.heard - 1, serial));
  constexpr int patience = 3;  // Enough for several polls, where some are lost.
  roll_call_.hold(std::move(listener),
                  now + (patience * answer_time(report_spacing(), audience_.summary().round_trip)));
  call_roll(now);
  if (roll_call_.is_pending()) unanswered_polls_ = 0;
}

void SenderProtocol::call_roll(Time now) {
  if (auto listener = roll_call_.settle(audience_, options_.min_receivers, now)) {
    listener->reported = listener->progressed = listener->took = now;
    admit(std::move(*listener));
  }
}

void SenderProtocol::admit(Audience::Listener listener) {
  audience_.tell(listener.welcome);
  audience_.add(std::move(listener));
  most_receivers_ = std::max(most_receivers_, audience_.size());
  started_ = started_ || audience_.size() >= options_.min_receivers;
}

void SenderProtocol::on_progress(Audience::Listener& listener, Serial serial, Time now) {
  measure(listener, serial, now);
  const Sequence acknowledged = listener.acknowledged;
  if (audience_.note_progress(listener, report_, window_.sent(), now)) unanswered_polls_ = 0;
  has_news_ = has_news_ || (listener.acknowledged < window_.oldest() && !report_.needs.empty());
  if (plan_repairs(listener, serial) && listener.acknowledged == acknowledged)
    note_futile(listener, now);
}

// A receiver that is merely stopped sends no report, and so it never counts as cut off.
void SenderProtocol::note_futile(Audience::Listener& listener, Time now) noexcept {
  constexpr unsigned enough = 10;
  listener.repaired_in_vain = true;
  if (now - listener.futile_since < std::max<Duration>(40ms, listener.path.round_trip())) return;
  listener.futile_since = now;
  cut_off_ = cut_off_ || ++listener.futile_spells >= enough;
}

void SenderProtocol::measure(Audience::Listener& listener, Serial serial, Time now) {
  if (serial <= listener.serial) return;
  const Serial previous = std::exchange(listener.serial, serial);
  const std::uint64_t packets = serial - previous;
  const std::uint32_t heard = report_.heard - std::exchange(listener.heard, report_.heard);
  if (previous + 1 < std::max(listener.awake_from, awake_from_) ||
      serial_ - serial > sent_at_.size())
    return;
  const auto packet_size = static_cast<double>(window_.packet_size());
  const double share = audience_.share();
  const Duration round_trip =
      now - sent_at_[serial % sent_at_.size()] - std::chrono::microseconds(report_.held_us);
  listener.path.update({std::max<Duration>(round_trip, 1us), packets,
                        packets - std::min<std::uint64_t>(heard, packets)},
                       {now, std::max(report_period, report_spacing()), pacer_.send_rate() / share,
                        packet_size, pacer_.burst() / share, share});
}

// A receiver has no more repairs under way than may be in flight to it. So one that lacks a whole
// window makes the others' repairs wait for a few round trips at most.
bool SenderProtocol::plan_repairs(const Audience::Listener& listener, Serial serial) {
  const double of_path = std::min(1.0, pacer_.rate() / listener.path.rate());
  std::size_t budget =
      Audience::least_flight + static_cast<std::size_t>(listener.path.flight_limit() * of_path);
  // While no repair reaches it, more would only take the link from the others.
  constexpr unsigned hopeless = 3;
  if (listener.futile_spells >= hopeless) budget = 2;
  std::optional<bool> first_in_vain;
  for (const Need& need : report_.needs) {
    const Sequence block = block_start(widen(need.block, window_.sent()));
    if (block + block_size <= window_.oldest() || block >= window_.sent()) continue;
    const std::size_t gone = window_.oldest() - std::min(block, window_.oldest());
    const std::size_t unsent = block + block_size - std::min(block + block_size, window_.sent());
    BlockSet missing = need.missing & (~BlockSet{} << gone) & (~BlockSet{} >> unsent);
    const std::size_t count = missing.count();
    if (count > budget && first_in_vain) break;
    for (std::size_t i = block_size; missing.count() > budget;) missing.reset(--i);
    // Parity pays only if it can mend different losses at different receivers.
    const bool by_parity = gone == 0 && unsent == 0 && count <= budget && audience_.size() > 1;
    const bool in_vain = repairs_.request(
        block, missing, by_parity ? std::min<std::size_t>(need.parities, count) : 0, serial);
    first_in_vain = first_in_vain.value_or(in_vain);
    budget -= missing.count();
  }
  return first_in_vain.value_or(false);
}

bool SenderProtocol::all_taken() const noexcept {
  return window_.all_sent() && std::ranges::all_of(audience_.listeners(), [this](const auto& each) {
           return each.second.consumed >= window_.sent();
         });
}

// Whole blocks, since parity needs them whole; but everything once nothing is missing anywhere.
void SenderProtocol::release() {
  const Sequence sent = window_.sent();
  const Sequence acknowledged = audience_.summary().acknowledged;
  Sequence before = acknowledged >= sent && window_.waiting() == 0
                        ? sent
                        : block_start(std::min(acknowledged, sent));
  if (options_.slow_receiver == SlowReceiver::run_ahead)
    before = std::max(before, window_.start_of_newer_half());
  window_.release(before);
  repairs_.release(window_.oldest());
}

Duration SenderProtocol::report_spacing() const noexcept {
  const double packet_rate = pacer_.send_rate() / static_cast<double>(window_.packet_size());

  // As receivers confirm, a shrinking spacing would make all the others due at once.
  const auto receivers = static_cast<double>(
      std::max<std::size_t>(finishing_ ? most_receivers_ : audience_.size(), 1));
  // Each must report a few times in a window, or the stream would stop to wait for it.
  const double packets_per_report =
      std::clamp(static_cast<double>(window_.slots()) / (3 * receivers), least_packets_per_report,
                 most_packets_per_report);
  const double budget = std::max(reports_per_second, packet_rate / packets_per_report);
  // Where many send at once, each link carries the reports for them all.
  const double for_share =
      std::min(0.5 / audience_.share(), 3.0) * std::chrono::duration<double>(report_period).count();
  return std::chrono::ceil<Duration>(std::chrono::duration<double>(
      std::max(receivers / budget, audience_.share() < 0.5 ? for_share : 0)));
}

}  // namespace verbcast::detail
