#pragma once

#include <algorithm>
#include <chrono>

namespace verbcast::detail {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = std::chrono::nanoseconds;

inline constexpr Time never = Time::max();

constexpr double in_seconds(Duration duration) noexcept {
  return std::chrono::duration<double>(duration).count();
}

/// Saturates, so that any timeout is safe.
inline Time deadline_after(Duration timeout) noexcept {
  const Time now = Clock::now();
  return timeout >= never - now ? never : now + std::max(timeout, Duration::zero());
}

}  // namespace verbcast::detail
