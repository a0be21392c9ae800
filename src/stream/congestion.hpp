// How fast the path to one receiver can go. The sender goes at the least of these rates.
#pragma once

#include <cstdint>
#include <optional>

#include "base/clock.hpp"

namespace verbcast::detail {

/// It paces a window over the round trip plus a few report periods. So a growing queue slows it at
/// once, as it slows TCP, but a receiver that is late with one report does not stop it.
///
/// Loss is congestion only if there is more of it than the path has with an empty queue, and either
/// a queue stands or the excess is heavy.
class Congestion {
 public:
  /// What one report tells.
  struct Sample {
    Duration round_trip{};
    std::uint64_t packets = 0;  ///< Sent since the one that the last report named,
    std::uint64_t lost = 0;     ///< and how many of those never came.
  };
  /// What the sender is doing.
  struct Context {
    Time now{};
    Duration report_period{};
    double send_rate = 0;  ///< Bytes a second, lately.
    double packet_size = 0;
    double burst = 0;  ///< The bytes that it sends back to back.
    double share = 1;  ///< Its part of that rate and burst, which count its fellow senders too.
  };

  Congestion(double first_rate, std::size_t packet_size) noexcept;

  void update(const Sample& sample, const Context& context) noexcept;

  /// Bytes a second.
  [[nodiscard]] double rate() const noexcept { return rate_; }
  /// The most packets that may be unreported. It binds only while reports are far behind the truth.
  [[nodiscard]] double flight_limit() const noexcept { return 3 * window_packets_; }
  [[nodiscard]] Duration round_trip() const noexcept { return round_trip_; }

 private:
  struct Tally {
    /// The share lost so far, once there are enough packets to tell.
    std::optional<double> add(const Sample& sample) noexcept;

    std::uint64_t packets = 0;
    std::uint64_t lost = 0;
  };

  void measure(Duration round_trip, Time now) noexcept;
  bool loses_more_than_usual(const Sample& sample) noexcept;
  /// The share of packets lost beyond the usual, if that is more than chance could be; else 0.
  double heavy_loss(const Sample& sample) noexcept;
  void learn_usual_loss(const Sample& sample, Time now) noexcept;

  double empty_queue_rate_;
  double rate_;
  double window_packets_;
  bool starting_ = true;
  Time updated_{};
  Time overflowed_{};
  Time calm_until_{};  // One cut for each round trip.

  Duration last_sample_ = Duration::max();
  Duration round_trip_{};
  Duration least_ = Duration::max();
  Duration least_lately_ = Duration::max();
  Time least_expires_{};
  double peak_delay_ = 0;

  double usual_loss_ = 0;
  Tally spell_;
  Time spell_ends_{};
  double excess_ = 0;
  Tally lately_;
};

}  // namespace verbcast::detail
