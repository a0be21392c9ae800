#include "stream/send/admission.hpp"

#include "runtime/log.hpp"

namespace verbcast::detail {

bool Admission::has_place_for(ReceiverId id, bool stream_ended) {
  // A hello that gets no answer is repeated, and by then there may be a place.
  if (is_calling_roll()) return false;
  if (receivers_.size() < max_receivers_ && !stream_ended) return true;
  const char* const reason =
      stream_ended ? "the stream has ended" : "the sender has all the receivers that it takes";
  log_line(LogLevel::debug, "refused receiver {}: {}", id, reason);
  receivers_.verdicts().push({.kind = Verdict::Kind::refused, .receiver = id, .reason = reason});
  return false;
}

void Admission::admit(ReceiverState receiver, Serial first_heard, Duration spacing, Time now) {
  if (started_) return welcome(std::move(receiver));
  constexpr int answer_times = 3;  // Enough for several polls, where some are lost.
  must_have_heard_ = std::max(must_have_heard_, first_heard);
  roll_call_ends_ = now + (answer_times * answer_time(spacing, receivers_.summary().round_trip));
  held_ = std::move(receiver);
  poll(now);
}

void Admission::poll(Time now) {
  if (!held_) return;
  if (receivers_.size() + 1 >= min_receivers_) {
    const auto has_answered = [this](const auto& each) {
      return each.second.serial >= must_have_heard_;
    };
    if (now < roll_call_ends_ && !std::ranges::all_of(receivers_.all(), has_answered)) return;
    receivers_.for_each([this](const ReceiverState& each) {
      if (each.serial < must_have_heard_) receivers_.let_lapse(each.id);
    });
  }
  held_->last_report = held_->last_progress = held_->last_consumed = now;
  welcome(std::move(*held_));
  held_.reset();
}

void Admission::forget(ReceiverId id) noexcept {
  if (held_ && held_->id == id) held_.reset();
}

void Admission::welcome(ReceiverState receiver) {
  receivers_.verdicts().push(receiver.welcome);
  receivers_.raise(receivers_.add(std::move(receiver)), SenderEvent::Kind::joined);
  started_ = started_ || receivers_.size() >= min_receivers_;
}

}  // namespace verbcast::detail
