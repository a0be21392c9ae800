// Merges the two stripes of a relayed stream into the order in which they were sent. The rest of a
// receiver then sees an ordinary path, on which a gap means a loss.
#pragma once

#include <map>
#include <memory_resource>

#include "base/clock.hpp"
#include "stream/wire/relay.hpp"

namespace verbcast::detail {

class Resequencer {
 public:
  explicit Resequencer(std::pmr::memory_resource& pool) : held_(&pool) {}

  struct News {
    bool is_new = false;  ///< It has not come before, by any way.
    Stripes stripes = 0;  ///< It has not come in these before.
  };
  /// A packet has come in `stripes`; with none, straight from the sender.
  News note(std::uint32_t serial, Stripes stripes, Time now) noexcept;

  /// Calls `deliver(packet)` for the new packet just noted, or keeps a copy until its turn.
  template <typename Deliver>
  void add(Bytes packet, Deliver deliver) {
    if (latest_ > next_) {
      held_.try_emplace(latest_, packet.begin(), packet.end());
      return;
    }
    next_ = std::max(next_, latest_ + 1);
    deliver(packet);
  }
  /// Delivers the packets before which nothing more is to be expected; with `never`, all.
  template <typename Deliver>
  void release(Time now, Deliver deliver) {
    while (!held_.empty() && may_pass_gap(now)) {
      const auto first = held_.extract(held_.begin());
      next_ = std::max(next_, first.key() + 1);
      deliver(first.mapped());
    }
    waiting_since_ = held_.empty() ? never : std::min(waiting_since_, now);
  }
  /// When release() may give up waiting.
  [[nodiscard]] Time deadline() const noexcept;

 private:
  /// One stripe may be so many serials ahead of the other.
  static constexpr std::size_t span = 8192;
  /// A stripe that is silent for so long is not waited for, until it comes again.
  static constexpr Duration patience = std::chrono::milliseconds(50);

  struct Stripe {
    Serial latest = 0;
    Time heard{};
    bool is_overdue = false;
  };

  bool may_pass_gap(Time now) noexcept;
  [[nodiscard]] bool awaits(unsigned stripe) const noexcept;

  std::pmr::map<Serial, std::pmr::vector<std::byte>> held_;
  std::array<std::uint8_t, span> seen_{};  // A ring up to `highest_`: the stripes, and 4.
  std::array<Stripe, stripe_count> stripes_{};
  Serial next_ = 0;
  Serial latest_ = first_serial;
  Serial highest_ = 0;
  Time waiting_since_ = never;
};

}  // namespace verbcast::detail
