// Turns reports into the pacer's rate, and keeps the reports themselves to a bounded rate.
#pragma once

#include "stream/send/emitter.hpp"
#include "stream/send/receiver_table.hpp"
#include "stream/send/send_window.hpp"

namespace verbcast::detail {

class RateControl {
 public:
  /// `max_rate` is in bits a second; 0 is no cap.
  RateControl(std::uint64_t max_rate, const SendWindow& window, ReceiverTable& receivers,
              Emitter& emitter) noexcept;

  /// Gives a receiver's congestion controller the round trip and the loss that its report shows.
  void sample(ReceiverState& receiver, const Report& report, Serial serial, Time now);
  /// Refills the pacer at the slowest receiver's rate.
  void advance(Time now);
  /// For how long advance() has not been called, if that is so long that this process must have
  /// been stopped or kept from its core; otherwise zero.
  [[nodiscard]] Duration time_away(Time now) const noexcept;

  /// The least time between one receiver's reports. Like RTCP's interval (RFC 3550, section 6.2),
  /// it grows with the number of receivers.
  [[nodiscard]] Duration report_spacing() const noexcept;
  /// At the end of the stream. As receivers confirm and go, a shrinking spacing would make all the
  /// others due at once.
  void freeze_spacing() noexcept { spacing_frozen_ = true; }

 private:
  void log_rate(double rate, Time now);

  double cap_;
  const SendWindow& window_;
  ReceiverTable& receivers_;
  Emitter& emitter_;
  Serial awake_from_ = 0;  // The first packet after this process was last stopped.
  bool spacing_frozen_ = false;
  double logged_rate_ = 0;
  Time next_info_{};
};

}  // namespace verbcast::detail
