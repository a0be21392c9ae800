#pragma once

#include <functional>

#include "base/clock.hpp"

namespace verbcast::transfer {

using detail::Clock;
using detail::Duration;
using detail::Time;

/// Long work calls this between its steps. That keeps the other end and the program informed, and
/// throws Stopped if the program wants to stop.
class Pulse {
 public:
  static constexpr Duration period = std::chrono::milliseconds(25);

  explicit Pulse(std::function<void()> beat) : beat_(std::move(beat)) {}

  void operator()() {
    if (Clock::now() >= next_) beat();
  }
  void beat() {
    next_ = Clock::now() + period;
    beat_();
  }

 private:
  std::function<void()> beat_;
  Time next_{};
};

}  // namespace verbcast::transfer
