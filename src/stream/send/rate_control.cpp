#include "stream/send/rate_control.hpp"

#include "runtime/log.hpp"

namespace verbcast::detail {
namespace {

using namespace std::chrono_literals;

// With no receiver the rate is infinite, which the pacer's arithmetic cannot bear.
constexpr double top_rate = 1e12;

}  // namespace

RateControl::RateControl(std::uint64_t max_rate, const SendWindow& window, ReceiverTable& receivers,
                         Emitter& emitter) noexcept
    : cap_(max_rate == 0 ? top_rate : static_cast<double>(max_rate) / 8),
      window_(window),
      receivers_(receivers),
      emitter_(emitter) {}

void RateControl::sample(ReceiverState& receiver, const Report& report, Serial serial, Time now) {
  // Packets and reports that have waited for a stopped process tell nothing of the path.
  if (time_away(now) > 0s) awake_from_ = emitter_.next_serial();
  if (serial <= receiver.serial) return;
  const Serial previous = std::exchange(receiver.serial, serial);
  const std::uint64_t packets = serial - previous;
  const std::uint32_t heard = report.heard - std::exchange(receiver.heard, report.heard);
  const std::optional<Time> sent_at = emitter_.sent_at(serial);
  if (previous + 1 < std::max(receiver.awake_from, awake_from_) || !sent_at) return;

  const Duration round_trip = now - *sent_at - std::chrono::microseconds(report.held_us);
  const Pacer& pacer = emitter_.pacer();
  const double share = receivers_.share();
  receiver.path.update({std::max<Duration>(round_trip, 1us), packets,
                        packets - std::min<std::uint64_t>(heard, packets)},
                       {now, std::max(report_period, report_spacing()), pacer.send_rate() / share,
                        static_cast<double>(window_.packet_size()), pacer.burst() / share, share});
}

void RateControl::advance(Time now) {
  const double rate = std::min(cap_, receivers_.summary().rate);
  emitter_.pacer().advance(now, rate, window_.packet_size());
  if (logs(LogLevel::info) && receivers_.size() > 0) [[unlikely]]
    log_rate(rate, now);
}

void RateControl::log_rate(double rate, Time now) {
  constexpr double notable = 1.25;
  const LogLevel level = now >= next_info_ ? LogLevel::info : LogLevel::debug;
  if (!logs(level) || (rate < logged_rate_ * notable && rate > logged_rate_ / notable)) return;
  logged_rate_ = rate;
  if (level == LogLevel::info) next_info_ = now + 1s;
  const double mbit = rate * 8 / 1e6;
  if (rate >= cap_) {
    log_line(level, "stream {}: rate {:.1f} Mbit/s, the cap", emitter_.stream(), mbit);
    return;
  }
  const ReceiverState& slowest =
      std::ranges::min_element(receivers_.all(), {}, [](const auto& each) {
        return std::pair(each.second.silent, each.second.path.rate());
      })->second;
  log_line(level, "stream {}: rate {:.1f} Mbit/s, set by {} ({}) with a round trip of {:.3f} ms",
           emitter_.stream(), mbit, slowest.name, slowest.address,
           1e3 * in_seconds(slowest.path.round_trip()));
}

// A running sender is called at least once in each keepalive.
Duration RateControl::time_away(Time now) const noexcept {
  const Duration gap = now - emitter_.pacer().now();
  return gap > 2 * keepalive ? gap - keepalive : 0s;
}

Duration RateControl::report_spacing() const noexcept {
  // All receivers together send so many reports a second, which costs the sender a few percent of a
  // core. A fast stream may have more: one for every 4 to 32 packets that it sends.
  constexpr double reports_per_second = 4000;
  constexpr double least_packets_per_report = 4;
  constexpr double most_packets_per_report = 32;
  const double packet_rate =
      emitter_.pacer().send_rate() / static_cast<double>(window_.packet_size());
  const auto receivers = static_cast<double>(
      std::max<std::size_t>(spacing_frozen_ ? receivers_.peak_size() : receivers_.size(), 1));
  // Each receiver must report three times in a window, or the stream would stop to wait for it.
  const double packets_per_report =
      std::clamp(static_cast<double>(window_.slots()) / (3 * receivers), least_packets_per_report,
                 most_packets_per_report);
  const double spacing = receivers / std::max(reports_per_second, packet_rate / packets_per_report);
  // Where many send at once, each link carries the reports for them all. More than three periods
  // would outlast the congestion controller's horizon.
  const double share = receivers_.share();
  const double for_share = share < 0.5 ? std::min(0.5 / share, 3.0) * in_seconds(report_period) : 0;
  return std::chrono::ceil<Duration>(std::chrono::duration<double>(std::max(spacing, for_share)));
}

}  // namespace verbcast::detail
