#include "stream/send/admission.hpp"

#include "runtime/log.hpp"

namespace verbcast::detail {

void Admission::set_limits(std::size_t least, std::size_t most) noexcept {
  min_receivers_ = least;
  max_receivers_ = most;
  started_ = started_ || (receivers_.size() >= least && !held_);
  counts_silent_ = false;
}

bool Admission::has_place_for(ReceiverId id, Serial first_heard, bool stream_ended) {
  // A hello that gets no answer is repeated, and by then there may be a place.
  if (is_calling_roll()) return false;
  std::size_t taken = receivers_.size();
  if (!counts_silent_ && taken >= max_receivers_) {
    for (const Branch& each : receivers_.branches()) {
      // It may be this very receiver, killed a moment ago.
      if (!each.silent && each.serial < first_heard) return false;
      taken -= each.silent ? each.members.size() : 0;
    }
  }
  if (taken < max_receivers_ && !stream_ended) return true;
  const char* const reason =
      stream_ended ? "the stream has ended" : "the sender has all the receivers that it takes";
  log_line(LogLevel::debug, "refused receiver {}: {}", id, reason);
  receivers_.verdicts().push({.kind = Verdict::Kind::refused, .receiver = id, .reason = reason});
  return false;
}

void Admission::admit(RosterEntry member, Branch branch, Serial first_heard, Duration spacing,
                      Time now) {
  if (started_) return receivers_.add(std::move(member), std::move(branch), now);
  constexpr int answer_times = 3;  // Enough for several polls, where some are lost.
  must_have_heard_ = std::max(must_have_heard_, first_heard);
  roll_call_length_ = answer_times * answer_time(spacing, receivers_.summary().round_trip);
  roll_call_ends_ = now + roll_call_length_;
  all_welcomed_ = false;
  held_ = Held{std::move(member), std::move(branch)};
  if (awaited() > 1 || receivers_.size() == 0) welcome_held(now);
}

void Admission::poll(Serial next, Time now) {
  if (!held_) return;
  // Once all are welcomed, their answers come through the tree, and so show that it stands.
  if (receivers_.levels() > 0 && !receivers_.verdicts().empty() && !all_welcomed_) {
    must_have_heard_ = next;
    roll_call_ends_ = now + roll_call_length_;
    return;
  }
  all_welcomed_ = true;
  const auto has_answered = [this](const Branch& each) { return each.serial >= must_have_heard_; };
  if (now < roll_call_ends_ && !std::ranges::all_of(receivers_.branches(), has_answered)) return;
  receivers_.for_each_branch([&](const Branch& each) {
    if (!has_answered(each)) receivers_.let_lapse(each);
  });
  welcome_held(now);
}

void Admission::welcome_held(Time now) {
  if (!held_) return;
  receivers_.add(std::move(held_->member), std::move(held_->branch), now);
  held_.reset();
  started_ = receivers_.size() >= min_receivers_;
}

void Admission::forget(ReceiverId id) noexcept {
  if (held_ && held_->member.id == id) held_.reset();
}

}  // namespace verbcast::detail
