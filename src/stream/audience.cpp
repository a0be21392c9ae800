#include "stream/audience.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace verbcast::detail {

using namespace std::chrono_literals;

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

void Audience::remove(ReceiverId id, SenderEvent::Kind kind, std::string reason) {
  const auto removed = listeners_.extract(id);
  if (!removed) return;
  report(removed.mapped(), kind, std::move(reason));
  tell({Verdict::Kind::dismissed, id});
  summary_.reset();
}

void Audience::note_overrun(Listener& listener, Time now) {
  if (now - listener.overrun_told < 1s) return;
  listener.overrun_told = now;
  report(listener, SenderEvent::Kind::overrun);
}

const char* Audience::complaint(const Listener& listener, Sequence sent, bool finished,
                                Time now) const noexcept {
  // Its program may have real work to do before it confirms, such as writing a file out.
  constexpr int patience_to_confirm = 6;
  const Duration idle = now - listener.progressed;
  if (now - listener.reported > deadline_) return "it stopped answering";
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

void Audience::review(Sequence sent, bool finished, Time now) {
  for (auto each = listeners_.begin(); each != listeners_.end();) {
    Listener& listener = (each++)->second;
    // With nothing to take, it is not to blame for taking nothing.
    if (listener.consumed >= sent && !finished) listener.progressed = now;
    const char* const reason = complaint(listener, sent, finished, now);
    if (reason != nullptr && policy_ != SlowReceiver::wait) {
      remove(listener.id, SenderEvent::Kind::evicted, reason);
    } else if (!std::exchange(listener.stalled, reason != nullptr) && reason != nullptr) {
      report(listener, SenderEvent::Kind::stalled, reason);
    }
  }
}

const Audience::Summary& Audience::summary() noexcept {
  if (summary_) return *summary_;
  constexpr Sequence far = std::numeric_limits<Sequence>::max();
  Summary worst{far, far, far, std::numeric_limits<double>::infinity(), {}};
  for (const auto& [id, listener] : listeners_) {
    worst.acknowledged = std::min(worst.acknowledged, listener.acknowledged);
    worst.room_until = std::min(worst.room_until, block_start(listener.consumed) + listener.slots);
    worst.flight_until =
        std::min(worst.flight_until,
                 listener.serial + 16 + static_cast<Serial>(listener.path.flight_limit() * share_));
    worst.rate = std::min(worst.rate, listener.path.rate() * share_);
    worst.round_trip = std::max(worst.round_trip, listener.path.round_trip());
  }
  return summary_.emplace(worst);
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

// Any that is not kept is asked for again, so strangers cannot make the list grow.
void Audience::tell(const Verdict& verdict) {
  constexpr std::size_t most = 4096;
  if (verdicts_.size() < most) verdicts_[verdict.receiver] = verdict;
}

void Audience::report(const Listener& listener, SenderEvent::Kind kind, std::string reason) {
  events_.push({kind, listener.id, listener.address, listener.name, std::move(reason)});
}

}  // namespace verbcast::detail
