#include "stream/send/loss_classifier.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace verbcast::detail {
namespace {

constexpr double enough_packets = 128;  // One loss is then under 1%.

}  // namespace

std::optional<LossClassifier::Congestion> LossClassifier::add(std::uint64_t packets,
                                                              std::uint64_t lost, double rounds,
                                                              bool queue_has_room) noexcept {
  const Count sample{static_cast<double>(packets), static_cast<double>(lost), rounds};
  const double excess = significant_excess(sample);
  const bool congested = (exceeds_random_loss(sample) && !queue_has_room) || excess > 0;
  if (queue_has_room) learn_random_loss(sample);
  return congested ? std::optional(Congestion{excess}) : std::nullopt;
}

// Page's CUSUM test: losses add to the sum, and 1.5 times the random loss drains it. The threshold
// is one packet on a clean path, and up to seven on a lossy one.
bool LossClassifier::exceeds_random_loss(const Count& sample) noexcept {
  const double expected = sample.packets * (1.5 * random_loss_ + 0.001);
  excess_losses_ = std::max(0.0, excess_losses_ + sample.lost - expected);
  if (sample.lost == 0 || excess_losses_ < 0.5 + std::min(6.0, 600 * random_loss_)) return false;
  excess_losses_ = 0;
  return true;
}

// BBRv3's threshold of 2%, above the random loss and two of its standard deviations.
double LossClassifier::significant_excess(const Count& sample) noexcept {
  recent_ += sample;
  if (recent_.packets < enough_packets) return 0;
  const Count count = std::exchange(recent_, {});
  const double by_chance = count.packets * std::min(random_loss_ + uncertainty_, most_random_loss_);
  const double threshold =
      (0.02 * count.packets) + (1.5 * by_chance) + (2 * std::sqrt(by_chance + 1));
  return count.lost > threshold ? (count.lost / count.packets) - random_loss_ : 0;
}

// The estimate falls fast and rises slowly, over counts that are longer than the controller's own
// swings. So loss that ends when the rate is cut is never taken for random.
void LossClassifier::learn_random_loss(const Count& sample) noexcept {
  constexpr double enough_rounds = 4;
  learning_ += sample;
  if (learning_.packets < enough_packets || learning_.rounds < enough_rounds) return;
  const Count count = std::exchange(learning_, {});
  const double loss = std::min(count.lost / count.packets, most_random_loss_);
  random_loss_ += (loss - random_loss_) / (loss < random_loss_ / 2 ? 2 : 4);
  uncertainty_ *= 0.75;
}

}  // namespace verbcast::detail
