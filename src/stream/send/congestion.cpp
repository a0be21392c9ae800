#include "stream/send/congestion.hpp"

#include <cmath>
#include <utility>

#include "stream/wire/control.hpp"

namespace verbcast::detail {
namespace {

using namespace std::chrono_literals;

// With four report periods in the horizon, a report may be three late before the sender stalls.
constexpr int periods_in_horizon = 4;
// As TCP's least window.
constexpr double least_window_packets = 2;
// A queue shorter than this cannot be told from the hosts' own jitter.
constexpr double jitter_seconds = 250e-6;
// The peak of the delay decays over this time, which spans a few of the controller's own swings.
constexpr double peak_seconds = 0.25;
// The base round trip is a minimum over this time or twice that, so that a new route is learnt.
constexpr Duration base_lifetime = 30s;

}  // namespace

CongestionController::CongestionController(double first_rate, std::size_t packet_size) noexcept
    : empty_queue_rate_(first_rate),
      rate_(first_rate),
      window_packets_(first_rate * in_seconds(periods_in_horizon * report_period) /
                      static_cast<double>(packet_size)) {}

std::optional<double> CongestionController::LossCount::add(const Sample& sample) noexcept {
  constexpr std::uint64_t enough = 128;  // One loss is then under 1%.
  packets += sample.packets;
  lost += sample.lost;
  if (packets < enough) return std::nullopt;
  return static_cast<double>(lost) / static_cast<double>(packets);
}

// The lesser of two samples, because a host that was busy for a moment is not a queue.
void CongestionController::measure(Duration round_trip, Time now) noexcept {
  round_trip_ = std::min(round_trip, std::exchange(last_sample_, round_trip));
  next_base_round_trip_ = std::min(next_base_round_trip_, round_trip_);
  base_round_trip_ = std::min(base_round_trip_, round_trip_);
  if (now >= base_expires_) {
    base_round_trip_ = std::exchange(next_base_round_trip_, round_trip_);
    base_expires_ = now + base_lifetime;
  }
}

// The estimate falls fast and rises slowly, over counts of 40 ms, which is longer than the
// controller's own swings. So loss that ends when the rate is cut is never taken for random.
void CongestionController::learn_random_loss(const Sample& sample, Time now) noexcept {
  if (random_loss_count_.packets == 0) random_loss_count_ends_ = now + 40ms;
  const auto loss = random_loss_count_.add(sample);
  if (!loss || now < random_loss_count_ends_) return;
  random_loss_ += (*loss - random_loss_) / (*loss < random_loss_ / 2 ? 2 : 4);
  random_loss_count_ = {};
}

// Page's CUSUM test: losses add to the sum, and 1.5 times the random loss drains it. The threshold
// is one packet on a clean path, and up to seven on a lossy one.
bool CongestionController::exceeds_random_loss(const Sample& sample) noexcept {
  const double expected = static_cast<double>(sample.packets) * (1.5 * random_loss_ + 0.001);
  excess_losses_ = std::max(0.0, excess_losses_ + static_cast<double>(sample.lost) - expected);
  if (sample.lost == 0 || excess_losses_ < 0.5 + std::min(6.0, 600 * random_loss_)) return false;
  excess_losses_ = 0;
  return true;
}

double CongestionController::heavy_loss(const Sample& sample) noexcept {
  // Well above the 5% of random loss that streams are to carry at full rate.
  constexpr double heavy = 0.12;
  const auto loss = recent_loss_.add(sample);
  if (!loss) return 0;
  recent_loss_ = {};
  return *loss > heavy + (1.5 * random_loss_) ? *loss - random_loss_ : 0;
}

void CongestionController::update(const Sample& sample, const Context& context) noexcept {
  measure(sample.round_trip, context.now);
  const double horizon = in_seconds(periods_in_horizon * context.report_period);
  const double period = in_seconds(round_trip_) + horizon;
  const double base_period = in_seconds(base_round_trip_) + horizon;
  const double elapsed = in_seconds(context.now - std::exchange(updated_, context.now));
  const double periods = std::min(1.0, elapsed / period);
  // A rate that is not being used, or is not getting through, proves nothing about a higher one.
  const double got_through =
      static_cast<double>(sample.packets) * context.packet_size / context.share;
  const bool in_full_use =
      context.send_rate > rate_ / 2 && got_through > std::min(elapsed, horizon / 2) * rate_ / 2;

  const double delay = in_seconds(round_trip_ - base_round_trip_);
  const double backlog = std::min(context.send_rate, rate_) * delay;
  const bool queue_empty =
      delay < jitter_seconds || backlog < context.burst + 2 * context.packet_size;
  const double excess = heavy_loss(sample);
  // A queue drops when it is full, so not while it is far below the height that it lately had.
  peak_delay_ = std::max(delay, peak_delay_ * std::exp(-elapsed / peak_seconds));
  const bool queue_has_room = queue_empty || delay < peak_delay_ / 2;
  const bool congested = (exceeds_random_loss(sample) && !queue_has_room) || excess > 0;
  if (queue_has_room) learn_random_loss(sample, context.now);

  double window = empty_queue_rate_ * base_period;
  if (congested && context.now >= recovery_ends_) {
    // From what was really in flight, keep what got through, less half of the queue; and at least
    // a third, so that one bad report cannot stall the stream.
    const double in_use = std::min(window, context.send_rate * period);
    window = std::max(in_use * (1 - std::min(excess, 0.5)) - backlog / 2, in_use / 3);
    slow_start_ = false;
    if (queue_empty) shallow_overflow_ = context.now;
    recovery_ends_ = context.now + round_trip_ + 2 * context.report_period;
  } else if (in_full_use && in_seconds(sample.round_trip - round_trip_) < horizon) {
    slow_start_ = slow_start_ && delay < horizon;
    if (slow_start_) {
      // Four times a period while no queue shows, and gently once one does, as HyStart++ has it.
      window *= std::pow(queue_empty ? 4 : 1.5, periods);
    } else {
      // With a queue, one packet a period, as TCP. With none, 25% a period; but where a queue is
      // too short to see, only loss marks the limit, so growth returns from 1% over 40 periods.
      const double caution =
          std::min(1.0, in_seconds(context.now - shallow_overflow_) / (40 * period));
      window = queue_empty ? window * std::pow(1.01 + (0.24 * caution * caution), periods)
                           : window + (context.packet_size * periods);
    }
  }
  window = std::max(window, least_window_packets * context.packet_size);
  empty_queue_rate_ = window / base_period;
  rate_ = window / period;
  window_packets_ = window / context.packet_size;
}

}  // namespace verbcast::detail
