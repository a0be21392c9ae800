// Tells the loss that a lower rate would cure from the loss that it would not.
#pragma once

#include <cstdint>
#include <optional>

namespace verbcast::detail {

/// Like TCP Veno (Fu and Liew, 2003), it goes by the queueing delay. A queue drops only when it is
/// full, so what is lost while it has room is the path's random loss. More than that is congestion
/// at once if the queue is near its peak, and otherwise once the excess is beyond chance.
class LossClassifier {
 public:
  struct Congestion {
    double excess = 0;  ///< The share lost beyond the random loss, if enough packets tell it.
  };

  /// Of `packets` that were sent in `rounds` of the controller, `lost` never arrived.
  std::optional<Congestion> add(std::uint64_t packets, std::uint64_t lost, double rounds,
                                bool queue_has_room) noexcept;
  /// The losses so far cause no congestion any more.
  void forget_recent() noexcept { recent_ = {}; }
  /// Unless the base round trip is too short to hide a queue, little loss passes for random.
  void trust_delay(bool trusted) noexcept { most_random_loss_ = trusted ? 1 : 0.025; }

 private:
  struct Count {
    double packets = 0;
    double lost = 0;
    double rounds = 0;

    void operator+=(const Count& more) noexcept {
      packets += more.packets;
      lost += more.lost;
      rounds += more.rounds;
    }
  };

  bool exceeds_random_loss(const Count& sample) noexcept;
  double significant_excess(const Count& sample) noexcept;
  void learn_random_loss(const Count& sample) noexcept;

  double random_loss_ = 0;
  double most_random_loss_ = 1;
  /// How far `random_loss_` may still be too low. Streams are to carry 5% at the full rate.
  double uncertainty_ = 0.06;
  double excess_losses_ = 0;
  Count learning_;
  Count recent_;
};

}  // namespace verbcast::detail
