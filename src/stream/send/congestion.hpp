// Congestion control for the path to one receiver. The sender goes at the least of these rates, as
// single-rate multicast schemes do (pgmcc; TFMCC, RFC 4654).
#pragma once

#include <cstdint>
#include <optional>

#include "base/clock.hpp"

namespace verbcast::detail {

/// A congestion window, paced over the round trip plus a horizon of a few report periods. So a
/// growing queue slows the sender at once, as it slows TCP, but one late report does not stop it.
///
/// Like TCP Veno, it tells congestion from random loss by the queueing delay: loss is congestion
/// only if there is more of it than the path has with an empty queue, and either a queue stands or
/// the excess is heavy. The combination is verbcast's own, and no published controller.
class CongestionController {
 public:
  /// What one report tells.
  struct Sample {
    Duration round_trip{};
    std::uint64_t packets = 0;  ///< Sent since the packet that the previous report named.
    std::uint64_t lost = 0;     ///< How many of those never arrived.
  };
  /// What the sender is doing.
  struct Context {
    Time now{};
    Duration report_period{};
    double send_rate = 0;  ///< Bytes a second, lately.
    double packet_size = 0;
    double burst = 0;  ///< The bytes that are sent back to back.
    double share =
        1;  ///< This sender's part of `send_rate` and `burst`, which count its whole team.
  };

  CongestionController(double first_rate, std::size_t packet_size) noexcept;

  void update(const Sample& sample, const Context& context) noexcept;

  /// Bytes a second.
  [[nodiscard]] double rate() const noexcept { return rate_; }
  /// The most packets that may be unreported. At three windows, it binds only when reports stop.
  [[nodiscard]] double flight_limit() const noexcept { return 3 * window_packets_; }
  [[nodiscard]] Duration round_trip() const noexcept { return round_trip_; }

 private:
  struct LossCount {
    /// The share lost so far, once there are enough packets to tell.
    std::optional<double> add(const Sample& sample) noexcept;

    std::uint64_t packets = 0;
    std::uint64_t lost = 0;
  };

  void measure(Duration round_trip, Time now) noexcept;
  bool exceeds_random_loss(const Sample& sample) noexcept;
  /// The share of packets lost beyond the random loss, if that is heavy; otherwise 0.
  double heavy_loss(const Sample& sample) noexcept;
  void learn_random_loss(const Sample& sample, Time now) noexcept;

  double empty_queue_rate_;  // The window over the base round trip and the horizon.
  double rate_;
  double window_packets_;
  bool slow_start_ = true;
  Time updated_{};
  Time shallow_overflow_{};  // The last loss to a queue that was too short to show as delay.
  Time recovery_ends_{};     // As in TCP, there is one cut for each round trip.

  Duration last_sample_ = Duration::max();
  Duration round_trip_{};
  Duration base_round_trip_ = Duration::max();
  Duration next_base_round_trip_ = Duration::max();
  Time base_expires_{};
  double peak_delay_ = 0;

  double random_loss_ = 0;  // The share that the path loses while its queue has room.
  LossCount random_loss_count_;
  Time random_loss_count_ends_{};
  double excess_losses_ = 0;
  LossCount recent_loss_;
};

}  // namespace verbcast::detail
