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
              Emitter& emitter);

  /// Gives a receiver's congestion controller the round trip and the loss that its report shows.
  void sample(ReceiverState& receiver, const Report& report, Serial serial, Time now);
  /// After a batch that began with the packet `first`.
  void note_data_sent(Serial first, bool more_waits) noexcept;
  /// Refills the pacer at the slowest receiver's rate, and sets the stride of reports.
  void advance(Time now);
  /// For how long advance() has not been called, if that is so long that this process must have
  /// been stopped or kept from its core; otherwise zero.
  [[nodiscard]] Duration time_away(Time now) const noexcept;

  /// The least time between a receiver's reports that no stride has called for. Like RTCP's
  /// interval (RFC 3550, section 6.2), it grows with the number of receivers.
  [[nodiscard]] Duration report_spacing() const noexcept;
  /// At the end of the stream. As receivers confirm and go, a shrinking spacing would make all the
  /// others due at once.
  void freeze_spacing() noexcept { spacing_frozen_ = true; }

 private:
  static constexpr Serial unended = UINT64_MAX;

  /// The bytes of packets that such a link carries in a second.
  [[nodiscard]] double rate_of_link(std::uint32_t mbps) const noexcept;
  [[nodiscard]] std::size_t report_stride() const noexcept;
  void log_rate(double rate, Time now);

  double cap_;
  std::uint32_t own_ceiling_mbps_;
  const SendWindow& window_;
  ReceiverTable& receivers_;
  Emitter& emitter_;
  Serial awake_from_ = 0;  // The first packet after this process was last stopped.
  // The latest run of packets in which the sender always had more to send.
  Serial busy_from_ = 0;
  Serial busy_until_ = 0;
  bool spacing_frozen_ = false;
  double logged_rate_ = 0;
  Time next_info_{};
};

}  // namespace verbcast::detail
