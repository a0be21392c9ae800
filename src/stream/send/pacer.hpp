// A token bucket that spreads a sender's packets over time, in bursts large enough to share a
// system call. It also measures the rate that the sender really achieves.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

#include "base/clock.hpp"

namespace verbcast::detail {

class Pacer {
 public:
  /// `rate` is in bytes a second. No more than `tolerance` bytes go back to back.
  void advance(Time now, double rate, double tolerance, std::size_t packet_size) noexcept {
    packet_ = static_cast<double>(packet_size);
    const double elapsed = in_seconds(now - now_);
    rate_ = rate;
    // Half of the tolerance is left for a wake-up that comes late.
    burst_ = std::clamp(std::min(rate * burst_seconds, tolerance / 2), packet_,
                        max_burst_packets * packet_);
    const double depth = std::max(std::min(rate * catch_up_seconds, tolerance), burst_);
    credit_ = std::min(credit_ + (rate * elapsed), depth);
    now_ = now;
  }

  /// Keeps our part of the host's own queue short. Linux lets a TCP flow keep only a few packets
  /// there (TCP Small Queues), so a long queue of ours would starve it.
  void limit_queue(std::size_t queued) noexcept {
    queued_ = static_cast<double>(queued);
    queue_is_full_ = false;
    if (queued == 0) return;
    const double limit = std::max(send_rate_ * queue_seconds, 8 * packet_);
    queue_is_full_ = queued_ >= limit;
    credit_ = std::min(credit_, limit - queued_);
  }
  /// About how long a packet waits in that queue, with the burst that it is part of.
  [[nodiscard]] Duration queue_delay() const noexcept {
    if (queued_ == 0 || send_rate_ == 0) return {};
    return std::chrono::ceil<Duration>(
        std::chrono::duration<double>((queued_ + burst_) / send_rate_));
  }

  void spend(std::size_t bytes) noexcept { credit_ -= static_cast<double>(bytes); }

  /// The `bytes` just spent leave no debt. Heartbeats go at any rate, and at a very low one they
  /// would otherwise take it all.
  void forgive(std::size_t bytes) noexcept {
    credit_ = std::max(credit_, std::min(credit_ + static_cast<double>(bytes), 0.0));
  }

  /// Counts data and repairs towards send_rate(). Pauses do not count, or a sender that works in
  /// spurts would never seem to use its rate, and would have none left after a loss.
  void measure(std::size_t bytes) noexcept {
    constexpr double enough_packets = 1024;
    const double span =
        std::max(std::min(catch_up_seconds, enough_packets * packet_ / rate_), 2 * burst_ / rate_);
    const double gap = in_seconds(now_ - std::exchange(last_measured_, now_));
    measured_seconds_ += std::min(gap, span);
    measured_bytes_ += static_cast<double>(bytes);
    if (measured_seconds_ < span) return;
    const double sample = measured_bytes_ / measured_seconds_;
    send_rate_ = send_rate_ == 0 ? sample : (send_rate_ + sample) / 2;
    measured_bytes_ = measured_seconds_ = 0;
  }

  /// How many full packets may go now. The last may overdraw the bucket.
  [[nodiscard]] std::size_t allowance(std::size_t packet_size) const noexcept {
    constexpr double plenty = 1e6;
    return static_cast<std::size_t>(
        std::clamp(std::ceil(credit_ / static_cast<double>(packet_size)), 0.0, plenty));
  }

  /// When `bytes` of backlog, or a burst of it, may go.
  [[nodiscard]] Time ready_for(std::size_t bytes) const noexcept {
    const double lacking = std::min(static_cast<double>(bytes), burst_) - credit_;
    // The host's queue drains at the link's rate, which may be far below ours.
    constexpr double least_seconds_for_the_queue = 50e-6;
    const double seconds =
        std::max(lacking / rate_, queue_is_full_ ? least_seconds_for_the_queue : 0);
    return now_ + std::chrono::ceil<Duration>(std::chrono::duration<double>(seconds));
  }

  [[nodiscard]] Duration time_for(std::size_t bytes) const noexcept {
    return std::chrono::ceil<Duration>(
        std::chrono::duration<double>(static_cast<double>(bytes) / rate_));
  }

  [[nodiscard]] Time now() const noexcept { return now_; }
  [[nodiscard]] double rate() const noexcept { return rate_; }
  [[nodiscard]] double burst() const noexcept { return burst_; }
  [[nodiscard]] double send_rate() const noexcept { return send_rate_; }

 private:
  // A burst is short enough for a shallow switch queue, and no longer than one offloaded send.
  static constexpr double burst_seconds = 250e-6;
  static constexpr double max_burst_packets = 64;
  // Our part of the host's queue keeps the link busy for a scheduler's time slice, and stays below
  // the 5 ms at which fq_codel, the usual queue, begins to drop without an error.
  static constexpr double queue_seconds = 4e-3;
  // The bucket's depth, with which a sender catches up after a time slice off its core.
  static constexpr double catch_up_seconds = 3e-3;

  Time now_{};
  Time last_measured_{};
  double packet_ = 0;
  double rate_ = 1;
  double burst_ = 0;
  double credit_ = 0;
  double queued_ = 0;
  bool queue_is_full_ = false;
  double measured_bytes_ = 0;
  double measured_seconds_ = 0;
  double send_rate_ = 0;
};

}  // namespace verbcast::detail
