// When an InboundStream reports, and what it says.
#include <utility>

#include "stream/receive/inbound_stream.hpp"

namespace verbcast::detail {

Time InboundStream::report_due() const noexcept {
  if (sender_done_) return never;
  const auto part_of_spacing = [this](double part) {
    return std::chrono::duration_cast<Duration>(part * spacing_);
  };
  // The spacing is wide while the sender awaits a crowd, so that their hellos spread out.
  if (state_ == Report::State::hello && urgent_)
    return std::max(first_heard_ + part_of_spacing(jitter_), last_report_ + (2 * spacing_));
  if (state_ != Report::State::hello && stride_ != 0 && (prompt_ || has_passed_stride()))
    return last_heard_;
  const Sequence freed = buffers_ ? buffers_->window.consumed() - reported_consumed_ : 0;
  const Duration jittered = spacing_ + part_of_spacing(jitter_ / 4);
  // As with TCP's window update, room is told of early once there is enough to matter: more
  // than a stride frees anyway.
  const bool has_room =
      freed >=
      std::max<std::size_t>(slots_ / 4, std::min<std::size_t>(stride_ * 5 / 4, slots_ / 2));
  if (has_room && stride_ != 0) return last_report_;
  if (urgent_ || has_room) return last_report_ + jittered;
  // A delayed acknowledgement: to report at once would delay the message that has just come.
  // In a tree, strides alone pace the reports while more data is on its way. Their share of a
  // parent's link is then the same at any rate. A long stride means a fast and calm path, where
  // more reports would only cost time.
  constexpr std::size_t long_stride = 512;
  const bool strides_suffice = is_in_tree() ? stride_ != 0 : stride_ >= long_stride;
  if (unreported_since_ == never || (strides_suffice && !sender_paused_)) return never;
  // A sender that reads a file pauses after each piece of it. One that has really stopped polls.
  const Duration delay = stride_ >= long_stride ? 4 * report_period : report_period;
  return std::max(last_report_ + jittered, unreported_since_ + delay);
}

// A subtree confirms as one. But nobody waits long for another's disk.
Time InboundStream::confirms_alone_at() const noexcept {
  return confirmed_at_ == never ? never : confirmed_at_ + parent_patience(spacing_);
}

Time InboundStream::deadline() const noexcept {
  if (sender_done_) return never;
  return std::min({report_due(), silence_due(), subtree_ ? subtree_->due() : never,
                   is_in_tree() ? confirms_alone_at() : never,
                   answers_ ? answers_->deadline() : never});
}

void InboundStream::answer(Bytes message) {
  if (!answers_) answers_ = std::make_unique<AnswerQueue>();
  answers_->push(message);
}

bool InboundStream::poll_answer(Answer& packet, Time now) {
  if (!answers_ || sender_done_) return false;
  packet.stream = stream_;
  packet.receiver = context_.id;
  return answers_->poll(packet, jitter_, now);
}

std::uint32_t InboundStream::round_serial() const noexcept {
  if (has_passed_stride()) return ((path_.serial() + 1) / stride_ * stride_) - 1;
  if (unanswered_heartbeat_) return *unanswered_heartbeat_;
  return reported_serial_ + (path_.serial() != reported_serial_ ? 1 : 0);
}

bool InboundStream::poll_report(Report& report, Time now, bool at_once) {
  check_silence(now);
  // A sender that only seemed dead would go on counting us.
  if (sender_done_ && !(at_once && timed_out_)) return false;
  if (state_ == Report::State::confirmed) confirmed_at_ = std::min(confirmed_at_, now);
  if (now >= direct_until_) direct_until_ = {};
  if (now >= confirms_alone_at() || at_once || state_ == Report::State::leaving) {
    if (subtree_ && !subtree_->empty()) urgent_ = prompt_ = true;
    leave_tree(now);
  }
  const bool is_due = at_once || now >= report_due();
  if (is_due) {
    if (subtree_) subtree_->open_round(round_serial(), spacing_, now);
    if (subtree_ && prompt_ && !unanswered_heartbeat_ && !over_) subtree_->hurry();
    note_reported(now);
  }
  if (subtree_ ? now < subtree_->due() : !is_due) return false;
  describe(report, now);
  if (subtree_) subtree_->merge_into(report, context_.packet_size, now);
  return true;
}

void InboundStream::note_reported(Time now) noexcept {
  if (buffers_ && buffers_->window.consumed() > reported_consumed_) {
    reported_consumed_ = buffers_->window.consumed();
    told_slow_ = false;
  }
  if (const std::uint32_t packets = path_.heard() - std::exchange(reported_heard_, path_.heard())) {
    // It rises slowly, since a long sleep may hold the sender up, which would widen the gap again.
    const Duration gap = (now - last_report_) / packets;
    packet_gap_ = packet_gap_ > Duration::zero() ? std::min(gap, 2 * packet_gap_) : gap;
    if (std::exchange(flow_was_broken_, false)) packet_gap_ = {};
  }
  reported_serial_ = path_.serial();
  unanswered_heartbeat_.reset();
  last_report_ = now;
  unreported_since_ = never;
  urgent_ = prompt_ = false;
}

// A team waits for every rank, and so has no use for the difference.
bool InboundStream::is_stuck(Time now) noexcept {
  if (!buffers_ || over_ || in_team_) return false;
  const ReceiveWindow& window = buffers_->window;
  if (std::exchange(waiting_at_, window.consumed()) != window.consumed()) waiting_since_ = never;
  if (window.consumed() >= std::max(window.acknowledged(), ask_before_)) return false;
  waiting_since_ = std::min(waiting_since_, now);
  return now - waiting_since_ > keepalive + (4 * spacing_);
}

std::size_t InboundStream::credit() const noexcept {
  const std::size_t capacity = context_.link.receive_capacity;
  return capacity == 0 ? 0
                       : std::clamp<std::size_t>(capacity / context_.busy_streams, 1, UINT16_MAX);
}

void InboundStream::describe(Report& report, Time now) {
  path_.tally();
  report.stream = stream_;
  report.receiver = context_.id;
  report.state = state_;
  report.serial = path_.serial();
  report.held_us = whole_microseconds(now - last_heard_);
  report.heard = path_.heard();
  report.loss_score = path_.loss_score();
  report.acknowledged = report.consumed = over_ ? end_.value_or(0) : 0;
  report.slots = static_cast<std::uint32_t>(slots_);
  report.credit = static_cast<std::uint16_t>(credit());
  report.ceiling_mbps = context_.link.ceiling_mbps();
  report.checks_icrc = context_.link.checks_icrc;
  report.stuck = is_stuck(now);
  report.packet_size = static_cast<std::uint16_t>(context_.packet_size);
  report.from_oldest = context_.options.from_oldest && !started_;
  report.text = state_ == Report::State::hello ? context_.options.name : leave_reason_;
  report.position = position_;
  report.speak_only_for_itself();
  report.needs.clear();
  report.news.clear();
  if (!buffers_ || over_ || state_ == Report::State::hello) return;

  const ReceiveWindow& window = buffers_->window;
  report.acknowledged = window.acknowledged();
  report.consumed = window.consumed();
  if (!in_team_ || parent() == nullptr) {
    const auto behind = static_cast<std::uint32_t>(sent_ - std::min(sent_, window.consumed()));
    report.news.push_back({position_, behind, path_.lost(), path_.repairs(), overruns_});
  }
  if (!accepting_) return;
  const std::size_t most = room_left(report, context_.packet_size) / encoded_size(Need{});
  window.list_needs(ask_before_, most, path_.serial(), report.needs);
}

}  // namespace verbcast::detail
