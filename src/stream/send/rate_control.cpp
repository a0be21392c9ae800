#include "stream/send/rate_control.hpp"

#include "runtime/log.hpp"

namespace verbcast::detail {

using namespace std::chrono_literals;

RateControl::RateControl(std::uint64_t max_rate, Duration widest_spacing, const SendWindow& window,
                         ReceiverTable& receivers, Emitter& emitter)
    : cap_(max_rate == 0 ? top_rate : static_cast<double>(max_rate) / 8),
      widest_spacing_(widest_spacing),
      own_ceiling_mbps_(emitter.sink().link().ceiling_mbps()),
      window_(window),
      receivers_(receivers),
      emitter_(emitter) {}

void RateControl::sample(Branch& branch, const Report& report, Time now) {
  // Packets and reports that have waited for a stopped process tell nothing of the path.
  if (time_away(now) > 0s) awake_from_ = emitter_.next_serial();
  branch.credit = report.credit;
  branch.checks_icrc = report.checks_icrc;
  branch.ceiling = rate_of_link(report.ceiling_mbps, window_.packet_size());
  note_tree_delay(branch, widen(report.least_serial, emitter_.next_serial()), now);

  const Serial serial = widen(report.serial, emitter_.next_serial());
  const bool is_new_witness = report.witness != branch.witness;
  if (serial <= branch.witness_serial && !is_new_witness) return;
  const auto last = emitter_.departure(serial);
  if (!last && is_new_witness) return;
  const Serial previous = std::exchange(branch.witness_serial, serial);
  const std::uint64_t packets = serial - previous;
  const std::uint32_t heard = report.heard - std::exchange(branch.witness_heard, report.heard);
  if (!last) return;
  const Duration round_trip =
      std::max<Duration>(now - last->time - std::chrono::microseconds(report.held_us), 1us);
  if (is_new_witness) {
    branch.unheard_data = 0;
    // Its first sample may include a queue, and its hello lacked the hops through the tree.
    constexpr Duration hops = 200us;
    const RosterEntry* const member = receivers_.at(branch.witness = report.witness);
    if (member != nullptr && member->relayed) return branch.path.change_path(round_trip);
    return branch.path.change_path(std::min(
        round_trip,
        hops + (member != nullptr ? member->least_round_trip : branch.path.base_round_trip())));
  }
  if (RosterEntry* const member = receivers_.at(branch.witness))
    member->least_round_trip = std::min(member->least_round_trip, round_trip);
  if (previous + 1 < std::max(branch.awake_from, awake_from_)) return;

  const auto before = emitter_.departure(previous);
  const Pacer& pacer = emitter_.pacer();
  const CongestionController::Sample sample{
      .first_sent = emitter_.departure(previous + 1).value_or(*last).time,
      .last_sent = last->time,
      .round_trip = round_trip,
      .bytes = before ? last->bytes_so_far - before->bytes_so_far : packets * window_.packet_size(),
      .packets = packets,
      .heartbeats = before ? last->heartbeats_so_far - before->heartbeats_so_far : 0,
      .lost = packets - std::min<std::uint64_t>(heard, packets),
      .app_limited = previous + 1 < busy_from_ || serial >= busy_until_};
  branch.path.update(
      sample,
      {now, std::max(branch.members.size() > 1 ? keepalive : report_period, report_spacing()),
       emitter_.stride(), pacer.queue_delay(), pacer.burst(), receivers_.share()});

  const std::uint64_t data = sample.packets - sample.heartbeats;
  if (sample.lost < data) branch.unheard_data = 0;
  if (branch.unheard_data == 0) branch.data_unheard_since = now;
  if (sample.lost == data) branch.unheard_data += data;
}

// As in QUIC, a new path gets a new controller.
void RateControl::restart(Branch& branch) noexcept {
  branch.path = CongestionController(window_.packet_size(), branch.path.round_trip());
  branch.awake_from = emitter_.next_serial();
  branch.futile_rounds = 0;
  branch.unheard_data = 0;
}

// It falls at once, and rises slowly, so that it follows a far member and not a late one.
void RateControl::note_tree_delay(Branch& branch, Serial least_serial, Time now) noexcept {
  if (least_serial <= branch.serial) return;
  branch.serial = least_serial;
  const auto departure = emitter_.departure(least_serial);
  const Duration delay = branch.members.size() > 1 && departure
                             ? std::max(now - departure->time - branch.path.round_trip(), 0ns)
                             : 0ns;
  branch.tree_delay = std::min(delay, branch.tree_delay + ((delay - branch.tree_delay) / 8));
}

void RateControl::note_data_sent(Serial first, bool more_waits) noexcept {
  if (busy_until_ != unended) busy_from_ = first;
  busy_until_ = more_waits ? unended : emitter_.next_serial();
}

void RateControl::advance(Time now) {
  const ReceiverTable::Summary& worst = receivers_.summary();
  const double own_ceiling = rate_of_link(own_ceiling_mbps_, window_.packet_size());
  const double rate = std::min({cap_, own_ceiling, worst.rate});
  path_rate_ = std::min(own_ceiling, worst.best_rate);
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
  // Of all that one host hears. A parent has the data to read as well.
  const std::size_t packets_per_report = receivers_.levels() > 1 ? 8 : 4;
  constexpr std::size_t calm_per_stride = 32;
  const ReceiverTable::Summary& worst = receivers_.summary();
  // A crowd's reports would all come at once, and overflow the sender's own queue.
  constexpr std::size_t crowd = 128;
  if (std::max(worst.reporters, expected_reporters_) > crowd) return 0;
  const std::size_t most =
      std::max(std::min(worst.flight, window_.slots()) / 3, PacketHeader::stride_unit);
  return std::min(most, std::max({least, packets_per_report * receivers_.fan_in(),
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
  const Branch& slowest = *std::ranges::min_element(
      receivers_.branches(), {},
      [](const Branch& each) { return std::pair(each.silent, each.path.rate()); });
  log_line(level, "stream {}: rate {:.1f} Mbit/s, set by {} with a round trip of {:.3f} ms",
           emitter_.stream(), mbit, receivers_.name_of(slowest.witness),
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
  const auto receivers =
      static_cast<double>(std::max<std::size_t>({receivers_.fan_in(), expected_reporters_, 1}));
  // Each receiver must report three times in a window, or the stream would stop to wait for it.
  const double packets_per_report =
      std::clamp(static_cast<double>(window_.slots()) / (3 * receivers), least_packets_per_report,
                 most_packets_per_report);
  const double spacing = receivers / std::max(reports_per_second, packet_rate / packets_per_report);
  // Where many send at once, each link carries the reports for them all. More than seven periods
  // would make the congestion controller too slow.
  const double share = receivers_.share();
  const double for_share = share < 0.5 ? std::min(1 / share, 7.0) * in_seconds(report_period) : 0;
  // On a slow link, four receivers together send a report for each packet, and ten or more one for
  // every four. The link is at least as fast as the best path.
  const auto reporters = static_cast<double>(receivers_.fan_in());
  const double for_link = std::min(reporters * std::clamp((reporters / 2) - 1, 0.0, 4.0) *
                                       static_cast<double>(window_.packet_size()) / path_rate_,
                                   in_seconds(widest_spacing_));
  return std::chrono::ceil<Duration>(
      std::chrono::duration<double>(std::max({spacing, for_share, for_link})));
}

}  // namespace verbcast::detail
