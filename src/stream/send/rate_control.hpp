// Turns reports into the pacer's rate, and keeps the reports themselves to a bounded rate.
#pragma once

#include "stream/send/emitter.hpp"
#include "stream/send/receiver_table.hpp"
#include "stream/send/send_window.hpp"

namespace verbcast::detail {

class RateControl {
 public:
  /// `max_rate` is in bits a second; 0 is no cap. Reports are never further apart than
  /// `widest_spacing` for the sake of a slow link.
  RateControl(std::uint64_t max_rate, Duration widest_spacing, const SendWindow& window,
              ReceiverTable& receivers, Emitter& emitter);

  /// Gives a branch's congestion controller the round trip and the loss that its report shows.
  void sample(Branch& branch, const Report& report, Time now);
  /// Packets take another way to that branch from now on.
  void restart(Branch& branch) noexcept;
  /// After a batch that began with the packet `first`.
  void note_data_sent(Serial first, bool more_waits) noexcept;
  /// Refills the pacer at the slowest receiver's rate, and sets the stride of reports.
  void advance(Time now);
  /// For how long advance() has not been called, if that is so long that this process must have
  /// been stopped or kept from its core; otherwise zero.
  [[nodiscard]] Duration time_away(Time now) const noexcept;

  /// The least time between a receiver's reports that no stride has called for. Like RTCP's
  /// interval (RFC 3550, section 6.2), it grows with the number of reporters that one host hears,
  /// and as the link slows.
  [[nodiscard]] Duration report_spacing() const noexcept;
  /// Spaces reports as if there were so many reporters: while a crowd is awaited, or as it confirms
  /// and goes, when a shrinking spacing would make all the rest due at once.
  void expect_reporters(std::size_t count) noexcept { expected_reporters_ = count; }

 private:
  static constexpr Serial unended = UINT64_MAX;

  [[nodiscard]] std::size_t report_stride() const noexcept;
  void note_tree_delay(Branch& branch, Serial least_serial, Time now) noexcept;
  void log_rate(double rate, Time now);

  double cap_;
  Duration widest_spacing_;
  std::uint32_t own_ceiling_mbps_;
  const SendWindow& window_;
  ReceiverTable& receivers_;
  Emitter& emitter_;
  Serial awake_from_ = 0;  // The first packet after this process was last stopped.
  // The latest run of packets in which the sender always had more to send.
  Serial busy_from_ = 0;
  Serial busy_until_ = 0;
  std::size_t expected_reporters_ = 0;
  double path_rate_ = top_rate;
  double logged_rate_ = 0;
  Time next_info_{};
};

}  // namespace verbcast::detail
