#include "stream/send/congestion.hpp"

#include <cmath>
#include <utility>

namespace verbcast::detail {
namespace {

using namespace std::chrono_literals;

// With four reports in the horizon, one may be three late before the rate suffers.
constexpr double reports_in_horizon = 4;
// One offloaded send of Ethernet frames, or 16 µs at 100 Gbit/s.
constexpr double first_window_packets = 48;
// On a long path, every round that slow start is spared counts.
constexpr double first_packets_per_second = 2000;
// As TCP's least window.
constexpr double least_window_packets = 2;
constexpr double least_burst_packets = 4;
// A scheduler may keep a receiver from its core for so long, which looks like a queue.
constexpr double scheduler_seconds = 8e-3;
// The peak of the delay decays over so many rounds, which span a few of the controller's swings.
constexpr double peak_rounds = 32;
// A base round trip that is shorter than this hides no queue that matters.
constexpr Duration hidden_queue = 1ms;
// The base round trip is a minimum over this time or twice that, so that a new route is learnt.
constexpr Duration base_lifetime = 30s;

}  // namespace

CongestionController::CongestionController(std::size_t packet_size, Duration round_trip) noexcept
    : packet_size_(static_cast<double>(packet_size)),
      window_(first_window_packets * packet_size_),
      burst_tolerance_(HUGE_VAL),
      round_trip_(round_trip) {}

void CongestionController::change_path(Duration base_round_trip) noexcept {
  const Duration round_trip = base_round_trip + (round_trip_ - this->base_round_trip());
  window_ *= (in_seconds(round_trip) + horizon_) / (in_seconds(round_trip_) + horizon_);
  round_trip_ = last_sample_ = round_trip;
  base_round_trip_ = next_base_round_trip_ = base_round_trip;
}

double CongestionController::proven_rate() const noexcept {
  return has_delivery_rate() ? std::min(rate(), delivered_bytes_ / delivery_seconds_) : rate();
}

// Where reports are far apart, a queue that is short beside their horizon does not matter.
bool CongestionController::may_hide_a_queue() const noexcept {
  return base_round_trip_ >= hidden_queue && in_seconds(base_round_trip_) >= horizon_ / 16;
}

double CongestionController::flight_limit() const noexcept {
  if (!has_delivery_rate()) return window_ / packet_size_;
  return 3 * std::max(window_, proven_rate() * scheduler_seconds) / packet_size_;
}

// The lesser of two samples, because a host that was busy for a moment is not a queue.
void CongestionController::measure_round_trip(Duration round_trip, Time now) noexcept {
  round_trip_ = std::min(round_trip, std::exchange(last_sample_, round_trip));
  next_base_round_trip_ = std::min(next_base_round_trip_, round_trip_);
  // What passed for the path's length was partly a queue, so its loss was not random after all.
  if (base_round_trip_ - round_trip_ > std::max(round_trip_ / 32, hidden_queue)) loss_ = {};
  base_round_trip_ = std::min(base_round_trip_, round_trip_);
  if (now >= base_expires_) {
    base_round_trip_ = std::exchange(next_base_round_trip_, round_trip_);
    base_expires_ = now + base_lifetime;
  }
}

// As in BBR (draft-cheng-iccrg-delivery-rate-estimation), the time is the longer of those in which
// the packets left and arrived, and a sender that ran dry says nothing of the path.
double CongestionController::measure_delivery(const Sample& sample, double bytes) noexcept {
  const Time delivery = sample.last_sent + sample.round_trip;
  const Time start =
      std::max(std::exchange(last_delivery_, delivery), sample.first_sent + base_round_trip_);
  const double seconds =
      in_seconds(std::max<Duration>({delivery - start, sample.last_sent - sample.first_sent, 1us}));
  // Nor does one that was held up, which shows in the polls that it sent between its data.
  if (!sample.app_limited && 4 * sample.heartbeats < sample.packets) {
    constexpr double decay = 1 - (1 / reports_in_horizon);
    delivered_bytes_ = (decay * delivered_bytes_) + bytes;
    timed_packets_ += sample.packets;
    delivery_seconds_ = (decay * delivery_seconds_) + seconds;
  }
  return bytes / seconds;
}

// A longer horizon holds more of what is being delivered, so the window follows it.
void CongestionController::fit_horizon(const Context& context) noexcept {
  if (!has_delivery_rate()) return;
  const double proven = proven_rate();
  double between_reports = in_seconds(context.report_period);
  if (context.stride > 0) {
    between_reports = std::min(between_reports, static_cast<double>(context.stride) * packet_size_ /
                                                    (proven * context.share));
  }
  const double horizon = reports_in_horizon * between_reports;
  const double longer = horizon - horizon_;
  window_ += longer * (longer > 0 ? proven : rate());
  horizon_ = horizon;
}

// A sender that starts behind others' standing queue takes that for the path's length, and its loss
// for random. As in BBR's ProbeRTT, it therefore holds back for a round trip now and then, and
// whenever it has grown enough to drain more of the queue.
bool CongestionController::probe_round_trip(const Sample& sample, double rounds,
                                            Time now) noexcept {
  constexpr double rounds_between_probes = 48;
  if (probing_ && now < probe_ends_) return true;
  probing_ = false;
  if (sample.first_sent < probe_ends_) return true;
  rounds_since_probe_ += rounds;
  if (sample.lost == 0 || !may_hide_a_queue() ||
      (rounds_since_probe_ < rounds_between_probes && rate() < 1.5 * rate_at_probe_))
    return false;
  rounds_since_probe_ = 0;
  rate_at_probe_ = rate();
  probe_ends_ = now + base_round_trip_;
  return probing_ = true;
}

void CongestionController::update(const Sample& sample, const Context& context) noexcept {
  const bool is_first = last_sample_ == Duration::max();
  measure_round_trip(sample.round_trip, context.now);
  if (is_first)
    window_ = std::max(window_, first_packets_per_second * in_seconds(round_trip_) * packet_size_);
  // Heartbeats go at any rate, so to cut it for their loss would relieve no link.
  if (sample.heartbeats == sample.packets) return;
  const double bytes = static_cast<double>(sample.bytes) / context.share;
  if (probe_round_trip(sample, bytes / window_, context.now)) return;
  const double arrived =
      1 - (static_cast<double>(sample.lost) / static_cast<double>(sample.packets));
  const double sample_rate = measure_delivery(sample, std::max(bytes * arrived, 1.0));
  fit_horizon(context);
  const double rounds = std::min(1.0, bytes / window_);
  calm_packets_ += sample.packets;
  calm_rounds_ += rounds;

  const double delay =
      std::max(0.0, in_seconds(round_trip_ - base_round_trip_ - context.own_queue_delay));
  const double backlog = proven_rate() * delay;
  const bool queue_empty = backlog < (context.burst / context.share) + (2 * packet_size_);
  peak_delay_ = std::max(delay, peak_delay_ * std::exp(-rounds / peak_rounds));
  loss_.trust_delay(!may_hide_a_queue());
  // Not half of the peak, which a full queue gives if the one on the way back has drained.
  const bool queue_has_room = queue_empty || delay < peak_delay_ / 3;
  const auto congestion = loss_.add(sample.packets, sample.lost, rounds, queue_has_room);
  // What was lost before the last cut must not be held against the rate after it.
  if (sample.first_sent < recovery_ends_) loss_.forget_recent();

  // A rate that is not being used, or is not getting through, proves nothing about a higher one.
  const bool in_full_use = (sample.packets > 1 || !sample.app_limited) && sample_rate > rate() / 2;
  if (congestion && sample.first_sent >= recovery_ends_) {
    // A burst that overflows a queue loses several packets at once.
    if (sample.lost > 2) {
      const double queue = std::min(burst_tolerance_, proven_rate() * peak_delay_);
      burst_tolerance_ = std::max(queue / 2, least_burst_packets * packet_size_);
    }
    cut(congestion->excess, backlog);
    // The first window may stand in a queue of its own making, and then one random loss looks like
    // congestion. Among many receivers it is almost sure to come.
    const bool may_be_chance = sample.lost <= 2 && recovery_ends_ == Time{};
    slow_start_ = slow_start_ && may_be_chance;
    queue_is_shallow_ = queue_empty;
    recovery_ends_ = context.now;
  } else if (in_full_use && in_seconds(sample.round_trip - round_trip_) < scheduler_seconds) {
    grow(rounds, delay, queue_empty);
  }
  if (!congestion) burst_tolerance_ += packet_size_ * rounds;
  window_ = std::max(window_, least_window_packets * packet_size_);
}

// Of what was really in flight it keeps what got through, less half of the queue; and at least a
// third, so that one bad report cannot stall the stream.
void CongestionController::cut(double excess_loss, double backlog) noexcept {
  // Where the base round trip may hide a queue, the backlog is larger than it seems.
  const double least_cut = may_hide_a_queue() ? 0.25 : 0;
  const double through = proven_rate() * (in_seconds(round_trip_) + horizon_);
  const double kept = std::min(through, window_ * (1 - std::min(excess_loss, 0.5)));
  window_ = std::max(kept - std::max(backlog / 2, least_cut * kept), through / 3);
  calm_packets_ = 0;
  calm_rounds_ = 0;
}

void CongestionController::grow(double rounds, double delay, bool queue_empty) noexcept {
  if (slow_start_ && delay < scheduler_seconds) {
    // Four times a round while no queue shows, and gently once one does, as HyStart++ has it.
    window_ *= std::pow(queue_empty ? 4 : 1.5, rounds);
  } else if (queue_empty) {
    // 25% a round. But where a queue is too short to see, only loss marks the limit, so growth
    // returns from 1% over 40 rounds.
    const double trust = queue_is_shallow_ ? std::min(1.0, calm_rounds_ / 40) : 1;
    window_ *= std::pow(1.01 + (0.24 * trust * trust), rounds);
  } else {
    window_ += packet_size_ * rounds;
  }
}

}  // namespace verbcast::detail
