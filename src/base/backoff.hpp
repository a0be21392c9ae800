#pragma once

#include "base/clock.hpp"

namespace verbcast::detail {

/// When to try again: soon at first, and then often enough to be back within a second.
class Backoff {
 public:
  /// `never` while no attempt is planned.
  [[nodiscard]] Time due() const noexcept { return due_; }

  /// Plans an attempt, unless one is planned already.
  void plan(Time now, Duration longest = std::chrono::milliseconds(250)) noexcept {
    if (due_ != never) return;
    due_ = now + std::min(delay_, longest);
    delay_ = std::min(2 * delay_, longest);
  }
  /// Whether the attempt is due. If so, it is no longer planned.
  bool take(Time now) noexcept {
    if (now < due_) return false;
    due_ = never;
    return true;
  }
  void reset() noexcept { *this = {}; }

 private:
  Time due_ = never;
  Duration delay_ = std::chrono::milliseconds(8);
};

}  // namespace verbcast::detail
