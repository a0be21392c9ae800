// Congestion control for the path to one receiver, which may stand for a branch of the feedback
// tree. The sender goes at the least of these rates, as single-rate multicast schemes do (pgmcc;
// TFMCC, RFC 4654).
#pragma once

#include <cstdint>

#include "base/clock.hpp"
#include "stream/send/loss_classifier.hpp"

namespace verbcast::detail {

/// A congestion window that grows and shrinks as in YeAH-TCP (Baiocchi, Castellani and Vacirca,
/// 2007): it multiplies while the queue is empty, adds while one stands, and on congestion gives up
/// half of its backlog. Unlike YeAH, it first asks a LossClassifier.
///
/// The window is paced over one round: the round trip plus a horizon of four reports. So a growing
/// queue slows the sender at once, as it slows TCP, but one late report does not stop it. All is
/// counted in rounds and packets, and so scales with the link.
class CongestionController {
 public:
  /// What one report tells.
  struct Sample {
    Time first_sent{};  ///< Of the packets since the one that the previous report named.
    Time last_sent{};
    Duration round_trip{};  ///< Of the last.
    std::uint64_t bytes = 0;
    std::uint64_t packets = 0;
    std::uint64_t heartbeats = 0;  ///< Among those.
    std::uint64_t lost = 0;
    bool app_limited = false;  ///< In between, the sender had nothing to send.
  };
  /// What the sender is doing.
  struct Context {
    Time now{};
    Duration report_period{};  ///< Reports come after so long, or after `stride` packets.
    std::size_t stride = 0;
    Duration own_queue_delay{};  ///< The part of the round trip that is in the sender's host.
    double burst = 0;            ///< The bytes that are sent back to back.
    double share = 1;            ///< This sender's part of the rate, which is its whole team's.
  };

  /// Until the first sample, the round trip is taken to be `round_trip`.
  CongestionController(std::size_t packet_size, Duration round_trip) noexcept;

  void update(const Sample& sample, const Context& context) noexcept;

  /// The samples come from another receiver from now on. The rate stays as it is.
  void change_path(Duration base_round_trip) noexcept;

  /// Bytes a second.
  [[nodiscard]] double rate() const noexcept {
    return window_ / (in_seconds(round_trip_) + horizon_) / (probing_ ? 4 : 1);
  }
  /// The most packets that may be unreported. Once the rate is proven, it binds only when reports
  /// stop.
  [[nodiscard]] double flight_limit() const noexcept;
  /// The bytes that may go back to back without overflowing the path's queue.
  [[nodiscard]] double burst_tolerance() const noexcept { return burst_tolerance_; }
  /// With no queue.
  [[nodiscard]] Duration base_round_trip() const noexcept {
    return std::min(base_round_trip_, round_trip_);
  }
  [[nodiscard]] double packets_in(Duration time) const noexcept {
    return rate() * in_seconds(time) / packet_size_;
  }
  [[nodiscard]] std::uint64_t packets_since_congestion() const noexcept { return calm_packets_; }
  [[nodiscard]] Duration round_trip() const noexcept { return round_trip_; }

 private:
  void measure_round_trip(Duration round_trip, Time now) noexcept;
  /// Returns the rate of this sample alone.
  double measure_delivery(const Sample& sample, double bytes) noexcept;
  void fit_horizon(const Context& context) noexcept;
  /// A few packets may pass a token bucket, or an idle link, in no time.
  [[nodiscard]] bool has_delivery_rate() const noexcept { return timed_packets_ >= 8; }
  [[nodiscard]] bool may_hide_a_queue() const noexcept;
  /// Bytes a second, as far as the path has shown it.
  [[nodiscard]] double proven_rate() const noexcept;
  /// Returns whether the sample is from a probe, and so tells only the round trip.
  bool probe_round_trip(const Sample& sample, double rounds, Time now) noexcept;
  void cut(double excess_loss, double backlog) noexcept;
  void grow(double rounds, double delay, bool queue_empty) noexcept;

  double packet_size_;
  double window_;
  double horizon_ = 0;
  double burst_tolerance_;
  bool slow_start_ = true;
  Time recovery_ends_{};  // As in TCP, packets that were sent before a cut cause no other.
  std::uint64_t calm_packets_ = 0;
  double calm_rounds_ = 0;
  bool queue_is_shallow_ = false;  // The last congestion came with no queue to be seen.

  Duration last_sample_ = Duration::max();
  Duration round_trip_;
  Duration base_round_trip_ = Duration::max();
  Duration next_base_round_trip_ = Duration::max();
  Time base_expires_{};
  double peak_delay_ = 0;
  bool probing_ = false;
  Time probe_ends_{};
  double rounds_since_probe_ = 0;
  double rate_at_probe_ = 0;

  // Sums that decay, whose quotient is the delivery rate.
  double delivered_bytes_ = 0;
  double delivery_seconds_ = 0;
  std::uint64_t timed_packets_ = 0;
  Time last_delivery_{};
  LossClassifier loss_;
};

}  // namespace verbcast::detail
