#include "stream/congestion.hpp"

#include <cmath>
#include <utility>

#include "stream/control.hpp"

namespace verbcast::detail {
namespace {

using namespace std::chrono_literals;

constexpr int periods_in_horizon = 4;
constexpr double least_window_packets = 2;
// A queue shorter than this cannot be told from the hosts' own jitter.
constexpr double jitter_seconds = 250e-6;
constexpr double peak_seconds = 0.25;
constexpr Duration least_lifetime = 30s;

double seconds(Duration duration) noexcept {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace

Congestion::Congestion(double first_rate, std::size_t packet_size) noexcept
    : empty_queue_rate_(first_rate),
      rate_(first_rate),
      window_packets_(first_rate * seconds(periods_in_horizon * report_period) /
                      static_cast<double>(packet_size)) {}

std::optional<double> Congestion::Tally::add(const Sample& sample) noexcept {
  constexpr std::uint64_t enough = 128;
  packets += sample.packets;
  lost += sample.lost;
  if (packets < enough) return std::nullopt;
  return static_cast<double>(lost) / static_cast<double>(packets);
}

// The lesser of two samples, because a host that was busy for a moment is not a queue.
void Congestion::measure(Duration round_trip, Time now) noexcept {
  round_trip_ = std::min(round_trip, std::exchange(last_sample_, round_trip));
  least_lately_ = std::min(least_lately_, round_trip_);
  least_ = std::min(least_, round_trip_);
  if (now >= least_expires_) {
    least_ = std::exchange(least_lately_, round_trip_);
    least_expires_ = now + least_lifetime;
  }
}

// It falls fast and rises slowly, over spells longer than the control's own swings. So loss that
// goes away when the rate is cut never comes to count as usual.
void Congestion::learn_usual_loss(const Sample& sample, Time now) noexcept {
  if (spell_.packets == 0) spell_ends_ = now + 40ms;
  const auto loss = spell_.add(sample);
  if (!loss || now < spell_ends_) return;
  usual_loss_ += (*loss - usual_loss_) / (*loss < usual_loss_ / 2 ? 2 : 4);
  spell_ = {};
}

// A cumulative sum: losses add to it, and what chance explains drains it.
bool Congestion::loses_more_than_usual(const Sample& sample) noexcept {
  const double expected = static_cast<double>(sample.packets) * (1.5 * usual_loss_ + 0.001);
  excess_ = std::max(0.0, excess_ + static_cast<double>(sample.lost) - expected);
  if (sample.lost == 0 || excess_ < 0.5 + std::min(6.0, 600 * usual_loss_)) return false;
  excess_ = 0;
  return true;
}

double Congestion::heavy_loss(const Sample& sample) noexcept {
  constexpr double heavy = 0.12;
  const auto loss = lately_.add(sample);
  if (!loss) return 0;
  lately_ = {};
  return *loss > heavy + (1.5 * usual_loss_) ? *loss - usual_loss_ : 0;
}

void Congestion::update(const Sample& sample, const Context& context) noexcept {
  measure(sample.round_trip, context.now);
  const double horizon = seconds(periods_in_horizon * context.report_period);
  const double period = seconds(round_trip_) + horizon;
  const double base_period = seconds(least_) + horizon;
  const double elapsed = seconds(context.now - std::exchange(updated_, context.now));
  const double periods = std::min(1.0, elapsed / period);
  // A rate that is not being used, or is not getting through, proves nothing about a higher one.
  const double got_through =
      static_cast<double>(sample.packets) * context.packet_size / context.share;
  const bool in_full_use =
      context.send_rate > rate_ / 2 && got_through > std::min(elapsed, horizon / 2) * rate_ / 2;

  const double delay = seconds(round_trip_ - least_);
  const double backlog = std::min(context.send_rate, rate_) * delay;
  const bool queue_empty =
      delay < jitter_seconds || backlog < context.burst + 2 * context.packet_size;
  const double excess = heavy_loss(sample);
  // A queue drops when it is full, so not while it is far below the height that it lately had.
  peak_delay_ = std::max(delay, peak_delay_ * std::exp(-elapsed / peak_seconds));
  const bool queue_has_room = queue_empty || delay < peak_delay_ / 2;
  const bool congested = (loses_more_than_usual(sample) && !queue_has_room) || excess > 0;
  if (queue_has_room) learn_usual_loss(sample, context.now);

  double window = empty_queue_rate_ * base_period;
  if (congested && context.now >= calm_until_) {
    // From what was really in flight, keep what got through, less half of the queue.
    const double in_use = std::min(window, context.send_rate * period);
    window = std::max(in_use * (1 - std::min(excess, 0.5)) - backlog / 2, in_use / 3);
    starting_ = false;
    if (queue_empty) overflowed_ = context.now;
    calm_until_ = context.now + round_trip_ + 2 * context.report_period;
  } else if (in_full_use && seconds(sample.round_trip - round_trip_) < horizon) {
    starting_ = starting_ && delay < horizon;
    if (starting_) {
      window *= std::pow(queue_empty ? 4 : 1.5, periods);
    } else {
      // Where the queue is too short to see, only loss marks the limit, so we return to it slowly.
      const double caution = std::min(1.0, seconds(context.now - overflowed_) / (40 * period));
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
