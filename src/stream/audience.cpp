#include "stream/audience.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace verbcast::detail {
namespace {

using namespace std::chrono_literals;

constexpr const char* stopped_answering = "it stopped answering";
// Strangers cannot make the lists of verdicts and of evictions grow beyond this.
constexpr std::size_t most_remembered = 4096;

}  // namespace

Audience::Listener* Audience::find(ReceiverId id) noexcept {
  const auto found = listeners_.find(id);
  if (found == listeners_.end()) return nullptr;
  summary_.reset();
  return &found->second;
}

void Audience::add(Listener listener) {
  report(listener, SenderEvent::Kind::joined);
  summary_.reset();
  listeners_.emplace(listener.id, std::move(listener));
}

bool Audience::drop(ReceiverId id, SenderEvent::Kind kind, std::string reason) {
  const auto removed = listeners_.extract(id);
  if (removed) report(removed.mapped(), kind, std::move(reason));
  summary_.reset();
  return !removed.empty();
}

void Audience::remove(ReceiverId id, SenderEvent::Kind kind, std::string reason) {
  if (drop(id, kind, std::move(reason))) turn_away(id, false);
}

void Audience::evict(ReceiverId id, const char* reason) {
  if (!drop(id, SenderEvent::Kind::evicted, reason)) return;
  if (eviction_order_.size() == most_remembered) {
    evicted_.erase(eviction_order_.front());
    eviction_order_.pop_front();
  }
  eviction_order_.push_back(id);
  evicted_[id] = reason;
  turn_away(id, false);
}

void Audience::let_lapse(ReceiverId id) {
  if (drop(id, SenderEvent::Kind::evicted, stopped_answering)) turn_away(id, true);
}

void Audience::turn_away(ReceiverId id, bool may_return) {
  if (const auto known = evicted_.find(id); known != evicted_.end())
    return tell({.kind = Verdict::Kind::dismissed, .receiver = id, .reason = known->second});
  tell({may_return ? Verdict::Kind::lapsed : Verdict::Kind::dismissed, id});
}

bool Audience::note_progress(Listener& listener, const Report& report, Sequence sent, Time now) {
  const Sequence acknowledged = std::min(report.acknowledged, sent);
  const Sequence consumed = std::min(report.consumed, acknowledged);
  const bool got = acknowledged > listener.acknowledged;
  const bool took = consumed > listener.consumed;
  if (got) {
    listener.acknowledged = acknowledged;
    listener.repaired_in_vain = false;
    listener.futile_spells = 0;
  }
  if (took) {
    // A receiver that has been passed lets the others go on at half its own pace, so that it
    // catches up and they still hear something.
    const bool passed = sent > block_start(listener.consumed) + listener.slots;
    const Sequence beyond = passed ? sent + ((consumed - listener.consumed + 1) / 2) : 0;
    listener.consumed = consumed;
    listener.allowed = std::max(block_start(consumed) + listener.slots, beyond);
  }
  if (took || listener.consumed >= sent) listener.took = now;
  listener.stuck = now - listener.took > keepalive + (2 * listener.path.round_trip());
  const bool awaits_repair = listener.consumed >= listener.acknowledged && !report.needs.empty() &&
                             !listener.repaired_in_vain;
  if (got || took || awaits_repair) listener.progressed = now;
  if (!got && !took && listener.stalled) tell({Verdict::Kind::slow, listener.id});

  if (std::exchange(listener.overruns, report.overruns) != report.overruns &&
      now - listener.overrun_told >= 1s) {
    listener.overrun_told = now;
    this->report(listener, SenderEvent::Kind::overrun);
  }
  return got || took;
}

Time Audience::next_silence(Duration spacing) noexcept {
  const Summary& worst = summary();
  return worst.earliest_report == never
             ? never
             : worst.earliest_report + answer_time(spacing, worst.round_trip);
}

void Audience::note_silence(Duration spacing, Time now) noexcept {
  if (now < next_silence(spacing)) return;
  const Time cutoff = now - answer_time(spacing, summary().round_trip);
  for (auto& [id, listener] : listeners_)
    listener.silent = listener.silent || listener.reported <= cutoff;
  summary_.reset();
}

void Audience::excuse(Duration pause, Time now) noexcept {
  for (auto& [id, listener] : listeners_) {
    for (Time* const since : {&listener.reported, &listener.progressed, &listener.took})
      *since += std::min(pause, now - *since);
    listener.silent = listener.silent && now - listener.reported > keepalive;
  }
  summary_.reset();
}

const char* Audience::complaint(const Listener& listener, Sequence sent, bool finished,
                                Time now) const noexcept {
  // Its program may have real work to do before it confirms, such as writing a file out.
  constexpr int patience_to_confirm = 6;
  const Duration idle = now - listener.progressed;
  if (now - listener.reported > deadline_) return stopped_answering;
  if (listener.consumed < sent) {
    const bool holds_us_up = finished || listener.acknowledged < sent ||
                             sent >= block_start(listener.consumed) + listener.slots;
    if (!holds_us_up || idle <= deadline_ || (policy_ == SlowReceiver::run_ahead && !finished))
      return nullptr;
    return listener.consumed < listener.acknowledged ? "it stopped taking messages"
                                                     : "repairs do not reach it";
  }
  return finished && idle > patience_to_confirm * deadline_ ? "it did not confirm the end"
                                                            : nullptr;
}

void Audience::review(Sequence sent, bool finished, bool may_return, Time now) {
  for (auto each = listeners_.begin(); each != listeners_.end();) {
    Listener& listener = (each++)->second;
    // With nothing to take, it is not to blame for taking nothing.
    if (listener.consumed >= sent && !finished) listener.progressed = listener.took = now;
    const char* const reason = complaint(listener, sent, finished, now);
    if (reason == stopped_answering && policy_ != SlowReceiver::wait && may_return) {
      let_lapse(listener.id);
    } else if (reason != nullptr && policy_ != SlowReceiver::wait) {
      evict(listener.id, reason);
    } else if (!std::exchange(listener.stalled, reason != nullptr) && reason != nullptr) {
      report(listener, SenderEvent::Kind::stalled, reason);
    }
  }
}

// Nobody is passed unless somebody gains by it: where all are silent, the trouble may be our own.
Audience::Summary Audience::summarise() const noexcept {
  bool any_answers = false;
  bool any_takes = false;
  for (const auto& [id, listener] : listeners_) {
    any_answers = any_answers || !listener.silent;
    any_takes = any_takes || (!listener.silent && !listener.stuck);
    if (any_takes) break;
  }
  const bool may_pass = any_takes && policy_ != SlowReceiver::wait;

  constexpr Sequence far = std::numeric_limits<Sequence>::max();
  Summary worst{far, far, far, far, far, std::numeric_limits<double>::infinity(), {}, never};
  for (const auto& [id, listener] : listeners_) {
    worst.acknowledged = std::min(worst.acknowledged, listener.acknowledged);
    worst.any_silent = worst.any_silent || listener.silent;
    if (!may_pass || (!listener.silent && !listener.stuck)) {
      worst.room_until = std::min(worst.room_until, listener.allowed);
    } else if (!listener.silent) {
      worst.stuck_at = std::min(worst.stuck_at, listener.consumed);
      worst.stuck_room_until = std::min(worst.stuck_room_until, listener.allowed);
    }
    if (listener.silent && any_answers) continue;
    worst.flight_until = std::min(worst.flight_until,
                                  listener.serial + least_flight +
                                      static_cast<Serial>(listener.path.flight_limit() * share_));
    worst.rate = std::min(worst.rate, listener.path.rate() * share_);
    worst.round_trip = std::max(worst.round_trip, listener.path.round_trip());
    if (!listener.silent)
      worst.earliest_report = std::min(worst.earliest_report, listener.reported);
  }
  return worst;
}

std::vector<ReceiverStatus> Audience::ranked(Sequence sent) const {
  std::vector<ReceiverStatus> all;
  all.reserve(listeners_.size());
  for (const auto& [id, each] : listeners_) {
    all.push_back({id, each.address, each.name, sent - std::min(each.consumed, sent),
                   static_cast<std::uint64_t>(8 * each.path.rate()), each.path.round_trip()});
  }
  std::ranges::sort(all, [](const ReceiverStatus& a, const ReceiverStatus& b) {
    return std::pair(b.packets_behind, a.rate) < std::pair(a.packets_behind, b.rate);
  });
  return all;
}

// A verdict that is not kept is asked for again.
void Audience::tell(const Verdict& verdict) {
  if (verdicts_.size() < most_remembered) verdicts_[verdict.receiver] = verdict;
}

void Audience::report(const Listener& listener, SenderEvent::Kind kind, std::string reason) {
  events_.push({kind, listener.id, listener.address, listener.name, std::move(reason)});
}

}  // namespace verbcast::detail
