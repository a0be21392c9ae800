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
  if (!read(packet, report_)) {
    ++counters_.dropped_malformed;
    return;
  }
  const Serial serial = widen(report_.serial, serial_);
  if (report_.stream != heartbeat_.stream || serial >= serial_) {
    ++counters_.dropped_foreign;
    return;
  }
  ++counters_.reports;
  Audience::Listener* const listener = audience_.find(report_.receiver);
  if (listener != nullptr) listener->address = source;  // It may be new after an outage.
  if (report_.state == Report::State::hello) {
    if (listener == nullptr) {
      on_hello(source, serial, now);
    } else {
      listener->reported = now;
      audience_.tell(listener->welcome);
    }
  } else if (listener == nullptr) {
    audience_.tell({Verdict::Kind::dismissed, report_.receiver});
  } else if (report_.state == Report::State::following) {
    on_progress(*listener, serial, now);
  } else if (report_.state == Report::State::confirmed && at_end()) {
    audience_.remove(report_.receiver, SenderEvent::Kind::confirmed);
  } else {
    audience_.remove(report_.receiver, SenderEvent::Kind::left, report_.text);
  }
}

void SenderProtocol::on_hello(const Peer& source, Serial serial, Time now) {
  if (audience_.size() >= options_.max_receivers || at_end()) {
    audience_.tell({Verdict::Kind::refused, report_.receiver});
    return;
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
      .progressed = now};
  measure(listener, serial, now);
  audience_.tell(listener.welcome);
  audience_.add(std::move(listener));
  most_receivers_ = std::max(most_receivers_, audience_.size());
  started_ = started_ || audience_.size() >= options_.min_receivers;
}

void SenderProtocol::on_progress(Audience::Listener& listener, Serial serial, Time now) {
  listener.reported = now;
  measure(listener, serial, now);
  const Sequence acknowledged = std::min(report_.acknowledged, window_.sent());
  const Sequence consumed = std::min(report_.consumed, acknowledged);
  if (acknowledged > listener.acknowledged) {
    listener.futile_spells = 0;
  } else if (!report_.needs.empty()) {
    note_futile(listener, now);
  }
  if (acknowledged > listener.acknowledged || consumed > listener.consumed) {
    listener.acknowledged = std::max(listener.acknowledged, acknowledged);
    listener.consumed = std::max(listener.consumed, consumed);
    listener.progressed = now;
    unanswered_polls_ = 0;
  } else if (listener.stalled) {
    audience_.tell({Verdict::Kind::slow, listener.id});
  }
  if (std::exchange(listener.overruns, report_.overruns) != report_.overruns)
    audience_.note_overrun(listener, now);
  has_news_ = has_news_ || (listener.acknowledged < window_.oldest() && !report_.needs.empty());
  for (const Need& need : report_.needs) plan_repair(need, serial);
}

// A receiver that is merely stopped sends no report, and so it never counts as cut off.
void SenderProtocol::note_futile(Audience::Listener& listener, Time now) noexcept {
  constexpr unsigned enough = 10;
  if (now - listener.futile_since < std::max<Duration>(40ms, listener.path.round_trip())) return;
  listener.futile_since = now;
  cut_off_ = cut_off_ || ++listener.futile_spells >= enough;
}

void SenderProtocol::measure(Audience::Listener& listener, Serial serial, Time now) {
  if (serial <= listener.serial) return;
  const std::uint64_t packets = serial - std::exchange(listener.serial, serial);
  const std::uint32_t heard = report_.heard - std::exchange(listener.heard, report_.heard);
  const auto packet_size = static_cast<double>(window_.packet_size());
  if (serial_ - serial <= sent_at_.size()) {
    const double share = audience_.share();
    const Duration round_trip =
        now - sent_at_[serial % sent_at_.size()] - std::chrono::microseconds(report_.held_us);
    listener.path.update({std::max<Duration>(round_trip, 1us), packets,
                          packets - std::min<std::uint64_t>(heard, packets)},
                         {now, std::max(report_period, report_spacing()),
                          pacer_.send_rate() / share, packet_size, pacer_.burst() / share, share});
  }
}

void SenderProtocol::plan_repair(const Need& need, Serial serial) {
  const Sequence block = block_start(widen(need.block, window_.sent()));
  if (block + block_size <= window_.oldest() || block >= window_.sent()) return;
  const std::size_t gone = window_.oldest() - std::min(block, window_.oldest());
  const std::size_t unsent = block + block_size - std::min(block + block_size, window_.sent());
  const BlockSet missing = need.missing & (~BlockSet{} << gone) & (~BlockSet{} >> unsent);
  // Parity pays only if it can mend different losses at different receivers.
  const bool by_parity = gone == 0 && unsent == 0 && audience_.size() > 1;
  repairs_.request(block, missing,
                   by_parity ? std::min<std::size_t>(need.parities, missing.count()) : 0, serial);
}

// Whole blocks, since parity needs them whole; but everything once nothing is missing anywhere.
void SenderProtocol::release() {
  const Sequence sent = window_.sent();
  const Sequence acknowledged = audience_.summary().acknowledged;
  Sequence before = acknowledged >= sent && window_.waiting() == 0
                        ? sent
                        : block_start(std::min(acknowledged, sent));
  if (options_.slow_receiver == SlowReceiver::run_ahead)
    before = std::max(before, sent - (window_.slots() / 2));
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
