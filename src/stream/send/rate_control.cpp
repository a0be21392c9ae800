#include "stream/send/rate_control.hpp"

#include "runtime/log.hpp"

namespace verbcast::detail {
namespace {

using namespace std::chrono_literals;

}  // namespace

RateControl::RateControl(std::uint64_t max_rate, const SendWindow& window, ReceiverTable& receivers,
                         Emitter& emitter)
    : cap_(max_rate == 0 ? top_rate : static_cast<double>(max_rate) / 8),
      own_ceiling_mbps_(emitter.sink().link().ceiling_mbps()),
      window_(window),
      receivers_(receivers),
      emitter_(emitter) {}

double RateControl::rate_of_link(std::uint32_t mbps) const noexcept {
  constexpr double least_framing = 66;  // Ethernet, IPv4, UDP and RoCE. InfiniBand has more.
  const auto packet = static_cast<double>(window_.packet_size());
  return mbps == 0 ? top_rate : mbps * 1e6 / 8 * packet / (packet + least_framing);
}

void RateControl::sample(ReceiverState& receiver, const Report& report, Serial serial, Time now) {
  // Packets and reports that have waited for a stopped process tell nothing of the path.
  if (time_away(now) > 0s) awake_from_ = emitter_.next_serial();
  receiver.credit = report.credit;
  receiver.checks_icrc = report.checks_icrc;
  receiver.ceiling = rate_of_link(report.ceiling_mbps);
  if (serial <= receiver.serial) return;
  const Serial previous = std::exchange(receiver.serial, serial);
  const std::uint64_t packets = serial - previous;
  const std::uint32_t heard = report.heard - std::exchange(receiver.heard, report.heard);
  const auto last = emitter_.departure(serial);
  if (previous + 1 < std::max(receiver.awake_from, awake_from_) || !last) return;

  const Duration round_trip = now - last->time - std::chrono::microseconds(report.held_us);
  const auto before = emitter_.departure(previous);
  const Pacer& pacer = emitter_.pacer();
  receiver.path.update({.first_sent = emitter_.departure(previous + 1).value_or(*last).time,
                        .last_sent = last->time,
                        .round_trip = std::max<Duration>(round_trip, 1us),
                        .bytes = before ? last->bytes_so_far - before->bytes_so_far
                                        : packets * window_.packet_size(),
                        .packets = packets,
                        .lost = packets - std::min<std::uint64_t>(heard, packets),
                        .app_limited = previous + 1 < busy_from_ || serial >= busy_until_},
                       {now, std::max(report_period, report_spacing()), emitter_.stride(),
                        pacer.queue_delay(), pacer.burst(), receivers_.share()});
}

void RateControl::note_data_sent(Serial first, bool more_waits) noexcept {
  if (busy_until_ != unended) busy_from_ = first;
  busy_until_ = more_waits ? unended : emitter_.next_serial();
}

void RateControl::advance(Time now) {
  const ReceiverTable::Summary& worst = receivers_.summary();
  const double rate = std::min({cap_, rate_of_link(own_ceiling_mbps_), worst.rate});
  emitter_.pacer().advance(now, rate, worst.burst_tolerance, window_.packet_size());
  emitter_.set_stride(report_stride());
  receivers_.set_report_delay(emitter_.stride() == 0 ? 2 * report_spacing() : 0s);
  if (logs(LogLevel::info) && receivers_.size() > 0) [[unlikely]]
    log_rate(rate, now);
}

// Near congestion the controller needs prompt reports, and otherwise they only cost time. But there
// must be three in whatever limits the flight, or the stream would stop to wait for them.
std::size_t RateControl::report_stride() const noexcept {
  constexpr std::size_t least = 16;
  constexpr std::size_t packets_per_report = 4;  // Of all receivers together.
  constexpr std::size_t calm_per_stride = 32;
  const ReceiverTable::Summary& worst = receivers_.summary();
  // A crowd's reports would all come at once, and overflow the sender's own queue.
  constexpr std::size_t crowd = 128;
  if (receivers_.peak_size() > crowd) return 0;
  const std::size_t most =
      std::max(std::min(worst.flight, window_.slots()) / 3, PacketHeader::stride_unit);
  return std::min(most, std::max({least, packets_per_report * receivers_.size(),
                                  worst.packets_since_congestion / calm_per_stride}));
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
  // Where many send at once, each link carries the reports for them all. More than seven periods
  // would make the congestion controller too slow.
  const double share = receivers_.share();
  const double for_share = share < 0.5 ? std::min(1 / share, 7.0) * in_seconds(report_period) : 0;
  return std::chrono::ceil<Duration>(std::chrono::duration<double>(std::max(spacing, for_share)));
}

}  // namespace verbcast::detail
