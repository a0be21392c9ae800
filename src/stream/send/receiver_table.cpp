#include "stream/send/receiver_table.hpp"

#include <algorithm>
#include <limits>

#include "runtime/log.hpp"

namespace verbcast {

const char* to_string(SenderEvent::Kind kind) noexcept {
  switch (kind) {
    case SenderEvent::Kind::joined: return "joined";
    case SenderEvent::Kind::confirmed: return "confirmed";
    case SenderEvent::Kind::left: return "left";
    case SenderEvent::Kind::stalled: return "stalled";
    case SenderEvent::Kind::evicted: return "evicted";
    case SenderEvent::Kind::overrun: return "overrun";
    case SenderEvent::Kind::writable: return "writable";
    case SenderEvent::Kind::finished: return "finished";
    case SenderEvent::Kind::failed: return "failed";
  }
  return "unknown";
}

namespace detail {

ReceiverState* ReceiverTable::find(ReceiverId id) noexcept {
  const auto found = receivers_.find(id);
  if (found == receivers_.end()) return nullptr;
  summary_.reset();
  return &found->second;
}

const ReceiverState& ReceiverTable::add(ReceiverState receiver) {
  summary_.reset();
  const auto added = receivers_.emplace(receiver.id, std::move(receiver)).first;
  peak_size_ = std::max(peak_size_, size());
  return added->second;
}

bool ReceiverTable::drop(ReceiverId id, SenderEvent::Kind kind, std::string reason) {
  const auto removed = receivers_.extract(id);
  if (removed) raise(removed.mapped(), kind, std::move(reason));
  summary_.reset();
  return !removed.empty();
}

void ReceiverTable::remove(ReceiverId id, SenderEvent::Kind kind, std::string reason) {
  if (drop(id, kind, std::move(reason))) turn_away(id, false);
}

void ReceiverTable::evict(ReceiverId id, const char* reason) {
  if (!drop(id, SenderEvent::Kind::evicted, reason)) return;
  if (eviction_order_.size() == VerdictQueue::capacity) {
    evicted_.erase(eviction_order_.front());
    eviction_order_.pop_front();
  }
  eviction_order_.push_back(id);
  evicted_[id] = reason;
  turn_away(id, false);
}

void ReceiverTable::let_lapse(ReceiverId id) {
  if (drop(id, SenderEvent::Kind::evicted, stopped_answering)) turn_away(id, true);
}

void ReceiverTable::turn_away(ReceiverId id, bool may_return) {
  if (const auto known = evicted_.find(id); known != evicted_.end()) {
    verdicts_.push({.kind = Verdict::Kind::dismissed, .receiver = id, .reason = known->second});
  } else {
    verdicts_.push({may_return ? Verdict::Kind::lapsed : Verdict::Kind::dismissed, id});
  }
}

bool ReceiverTable::note_progress(ReceiverState& receiver, const Report& report, Sequence sent,
                                  Time now) {
  const Sequence acknowledged = std::min(report.acknowledged, sent);
  const Sequence consumed = std::min(report.consumed, acknowledged);
  const bool got = acknowledged > receiver.acknowledged;
  const bool took = consumed > receiver.consumed;
  if (got) {
    receiver.acknowledged = acknowledged;
    receiver.repaired_in_vain = false;
    receiver.futile_rounds = 0;
  }
  // A receiver sizes its window only once it is welcomed.
  if (report.slots > receiver.slots) {
    receiver.slots = report.slots;
    receiver.send_limit =
        std::max(receiver.send_limit, block_start(receiver.consumed) + receiver.slots);
  }
  if (took) {
    // A receiver that the stream has passed lets the others go on at half its own pace, so that it
    // catches up and they still hear something.
    const bool passed = sent > block_start(receiver.consumed) + receiver.slots;
    const Sequence beyond = passed ? sent + ((consumed - receiver.consumed + 1) / 2) : 0;
    receiver.consumed = consumed;
    receiver.send_limit = std::max(block_start(consumed) + receiver.slots, beyond);
  }
  if (took || receiver.consumed >= sent) receiver.last_consumed = now;
  receiver.stuck = now - receiver.last_consumed > keepalive + (2 * receiver.path.round_trip());
  const bool awaits_repair = receiver.consumed >= receiver.acknowledged && !report.needs.empty() &&
                             !receiver.repaired_in_vain;
  if (got || took || awaits_repair) receiver.last_progress = now;
  if (!got && !took && receiver.stalled) verdicts_.push({Verdict::Kind::slow, receiver.id});

  if (std::exchange(receiver.overruns, report.overruns) != report.overruns &&
      now - receiver.last_overrun_event >= std::chrono::seconds(1)) {
    receiver.last_overrun_event = now;
    raise(receiver, SenderEvent::Kind::overrun);
  }
  return got || took;
}

Time ReceiverTable::next_silence(Duration spacing) noexcept {
  const Summary& worst = summary();
  return worst.earliest_report == never
             ? never
             : worst.earliest_report + answer_time(spacing, worst.round_trip);
}

void ReceiverTable::note_silence(Duration spacing, Time now) noexcept {
  if (now < next_silence(spacing)) return;
  const Time cutoff = now - answer_time(spacing, summary().round_trip);
  for (auto& [id, receiver] : receivers_) {
    if (receiver.last_report > cutoff || std::exchange(receiver.silent, true)) continue;
    log_line(LogLevel::debug, "stream {}: receiver {} ({}) is silent", stream_, receiver.name,
             receiver.address);
  }
  summary_.reset();
}

void ReceiverTable::excuse(Duration pause, Time now) noexcept {
  for (auto& [id, each] : receivers_) {
    for (Time* const since : {&each.last_report, &each.last_progress, &each.last_consumed})
      *since += std::min(pause, now - *since);
    each.silent = each.silent && now - each.last_report > keepalive;
  }
  summary_.reset();
}

// Credit-based flow control: what is neither on the wires nor read must fit the receiver's queue.
// An eighth of that is left for heartbeats, and for other traffic.
std::size_t ReceiverTable::flight_of(const ReceiverState& receiver) const noexcept {
  // In packets a second: what a crowd's stream starts with, although its reports are far apart.
  constexpr double first_rate = 4000;
  // So much of a round trip may be spent in the hosts, where packets do take room.
  constexpr Duration in_hosts = std::chrono::microseconds(500);
  const CongestionController& path = receiver.path;
  double packets = path.flight_limit() + (first_rate * in_seconds(report_delay_));
  // A link whose rate is known is kept full while the first reports are on their way.
  constexpr Duration first_reports = std::chrono::microseconds(100);
  if (receiver.ceiling < top_rate)
    packets = std::max(
        packets, path.packets_in(first_reports) * std::min(1.0, receiver.ceiling / path.rate()));
  if (receiver.credit != 0) {
    const Duration elsewhere =
        std::max(path.base_round_trip() - in_hosts, Duration{}) + report_delay_;
    packets = std::min(packets,
                       (static_cast<double>(receiver.credit) * 7 / 8) + path.packets_in(elsewhere));
  }
  return std::max(static_cast<std::size_t>(packets * share_), ReceiverState::least_flight);
}

// No receiver is left out unless another gains by it: where all are silent, the trouble may be
// ours.
ReceiverTable::Summary ReceiverTable::summarise() const noexcept {
  bool any_answers = false;
  bool any_healthy = false;
  for (const auto& [id, each] : receivers_) {
    any_answers = any_answers || !each.silent;
    any_healthy = any_healthy || (!each.silent && !each.stuck);
    if (any_healthy) break;
  }

  constexpr Sequence far = std::numeric_limits<Sequence>::max();
  Summary worst{far, far, far, far, far, far, far, far, HUGE_VAL, HUGE_VAL, {}, never};
  for (const auto& [id, each] : receivers_) {
    worst.acknowledged = std::min(worst.acknowledged, each.acknowledged);
    worst.send_limit = std::min(worst.send_limit, each.send_limit);
    worst.all_check_icrc = worst.all_check_icrc && each.checks_icrc;
    worst.any_silent = worst.any_silent || each.silent;
    if (!any_healthy || (!each.silent && !each.stuck)) {
      worst.healthy_send_limit = std::min(worst.healthy_send_limit, each.send_limit);
    } else if (!each.silent) {
      worst.stuck_consumed = std::min(worst.stuck_consumed, each.consumed);
      worst.stuck_send_limit = std::min(worst.stuck_send_limit, each.send_limit);
    }
    if (each.silent && any_answers) continue;
    const std::size_t flight = flight_of(each);
    worst.flight = std::min(worst.flight, flight);
    worst.flight_limit = std::min(worst.flight_limit, each.serial + flight);
    worst.packets_since_congestion =
        std::min(worst.packets_since_congestion, each.path.packets_since_congestion());
    worst.rate = std::min(worst.rate, std::min(each.path.rate(), each.ceiling) * share_);
    worst.burst_tolerance = std::min(worst.burst_tolerance, each.path.burst_tolerance() * share_);
    worst.round_trip = std::max(worst.round_trip, each.path.round_trip());
    if (!each.silent) worst.earliest_report = std::min(worst.earliest_report, each.last_report);
  }
  return worst;
}

std::vector<ReceiverStatus> ReceiverTable::ranked(Sequence sent) const {
  std::vector<ReceiverStatus> ranking;
  ranking.reserve(receivers_.size());
  for (const auto& [id, each] : receivers_) {
    ranking.push_back({id, each.address, each.name, sent - std::min(each.consumed, sent),
                       static_cast<std::uint64_t>(8 * std::min(each.path.rate(), each.ceiling)),
                       each.path.round_trip()});
  }
  std::ranges::sort(ranking, [](const ReceiverStatus& a, const ReceiverStatus& b) {
    return std::pair(b.packets_behind, a.rate) < std::pair(a.packets_behind, b.rate);
  });
  return ranking;
}

void ReceiverTable::raise(const ReceiverState& receiver, SenderEvent::Kind kind,
                          std::string reason) {
  log_line(LogLevel::info, "stream {}: receiver {} ({}) {}{}{}", stream_, receiver.name,
           receiver.address, to_string(kind), reason.empty() ? "" : ": ", reason);
  events_.push({kind, receiver.id, receiver.address, receiver.name, std::move(reason)});
}

}  // namespace detail
}  // namespace verbcast
