#include "stream/send/heartbeats.hpp"

namespace verbcast::detail {

Time Heartbeats::due_unasked(const Activity& activity) noexcept {
  using namespace std::chrono_literals;
  // A receiver needs about this long to wake and answer.
  constexpr Duration least_gap = 200us;
  // Every receiver hears every verdict, so for a crowd several share a heartbeat. The wait stays
  // below a report period, after which a receiver would ask again.
  constexpr std::size_t fill_a_heartbeat = 16;
  // The first data waits for the last welcome.
  const bool holds_data_up = window_.sent() == first_sequence && window_.waiting() > 0;
  if (holds_data_up && !receivers_.verdicts().empty()) return last_heartbeat_;
  if (receivers_.has_announcements() || window_unannounced_) {
    const Duration gap = receivers_.verdicts().size() >= fill_a_heartbeat
                             ? least_gap
                             : std::clamp<Duration>(activity.report_spacing / 8, least_gap, 1500us);
    // They are paced like data, and so must leave it most of the rate.
    const Duration for_rate =
        activity.has_backlog ? emitter_.pacer().time_for(4 * latest_.size()) : 0s;
    return last_heartbeat_ + std::min(std::max(gap, for_rate), keepalive);
  }
  if (!activity.awaits_reports && is_dormant()) return never;
  if (!activity.seeks_receivers && !activity.awaits_reports) return last_heartbeat_ + keepalive;

  // Receivers cannot confirm the end before they hear of it.
  if (activity.at_end && activity.awaits_reports && (heartbeat_.flags & Heartbeat::finished) == 0)
    return last_data_;

  // The first poll follows the last data closely. The rest back off from the round trip, until
  // they reach the keepalive; ten doublings are enough for that.
  // A full flight holds three strides, so its reports are more likely late than lost.
  const Duration least = activity.flight_is_full ? report_period / 2 : least_gap;
  const Duration base =
      activity.seeks_receivers ? report_period : std::max(receivers_.summary().round_trip, least);
  const bool prompt =
      unanswered_ < prompt_polls && is_held_up(activity) && !activity.seeks_receivers;
  const Duration wait =
      unanswered_ == 0 && last_data_ > last_heartbeat_
          ? std::max(prompt ? 0s : style_.least_poll_delay, std::min(base, report_period))
          : (base + (prompt ? 0s : activity.report_spacing)) * (1 << std::min(unanswered_, 10U));
  return std::min(std::max(last_data_, last_heartbeat_) + wait, last_heartbeat_ + keepalive);
}

bool Heartbeats::send_if_due(const Activity& activity, Time now) {
  if (now < due(activity)) return false;
  // To ask before its block is whole costs a retransmission for each loss at each receiver, where
  // one parity would do for all. But no loss waits for long.
  const Duration patience =
      receivers_.size() > 1 && window_.waiting() > 0 ? style_.longest_block : keepalive;
  if (block_start(window_.sent()) != block_start(heartbeat_.sent)) block_seen_ = now;
  const bool slow_block =
      now - block_seen_ >= patience && receivers_.summary().acknowledged < window_.sent();
  if (slow_block) block_seen_ = now;
  const bool prompt =
      unanswered_++ < prompt_polls && activity.awaits_reports && is_held_up(activity);
  const bool poll = activity.awaits_reports || activity.calls_roll || slow_block;
  const bool pause =
      slow_block ||
      (poll && (window_.waiting() == 0 || unanswered_ > prompt_polls || receivers_.size() == 1));
  send(static_cast<std::uint8_t>((poll ? Heartbeat::poll : 0) | (prompt ? Heartbeat::prompt : 0) |
                                 (pause ? Heartbeat::pause : 0)),
       activity, now);
  return true;
}

void Heartbeats::send(std::uint8_t flags, const Activity& activity, Time now) {
  heartbeat_.serial = static_cast<std::uint32_t>(emitter_.next_serial());
  heartbeat_.flags = flags | style_.flags;
  if (activity.at_end) heartbeat_.flags |= Heartbeat::finished;
  heartbeat_.oldest = window_.oldest();
  heartbeat_.sent = window_.sent();
  heartbeat_.messages = window_.messages_begun();
  heartbeat_.spacing_us = static_cast<std::uint32_t>(
      std::chrono::ceil<std::chrono::microseconds>(activity.report_spacing).count());
  heartbeat_.reply_group = emitter_.sink().reply_group();
  receivers_.announce(heartbeat_, window_.packet_size());
  latest_ = encoder_.encode(heartbeat_);
  if (!emitter_.emit_heartbeat(latest_, now)) return;
  relays_.repeat(heartbeat_, latest_, now);
  receivers_.verdicts().pop(heartbeat_.verdicts.size());
  if ((flags & Heartbeat::poll) != 0) receivers_.expect_reports(emitter_.next_serial() - 1);
  last_heartbeat_ = now;
  window_unannounced_ = is_called_for_ = false;
}

bool Heartbeats::were_missed_by(const Branch& branch, Time now) const noexcept {
  const bool polled_in_vain = (heartbeat_.flags & Heartbeat::poll) != 0 && unanswered_ > 1;
  return branch.silent || !branch.head ||
         (polled_in_vain && now - branch.last_report > keepalive / 2);
}

}  // namespace verbcast::detail
