// The size of a window that the program has left to the library.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/clock.hpp"

namespace verbcast::detail {

inline constexpr std::size_t least_automatic_window = std::size_t{4} << 20;
inline constexpr std::size_t largest_automatic_window = std::size_t{64} << 20;

/// What the link carries while a packet is acknowledged and then repaired, and a receiver is off
/// its core for a time slice. `rate_mbps` is 0 if it is not known.
inline std::size_t automatic_window(std::uint32_t rate_mbps, Duration round_trip) noexcept {
  constexpr Duration time_slice = std::chrono::milliseconds(2);
  constexpr double usual_mbps = 1000;
  const double rate = (rate_mbps != 0 ? rate_mbps : usual_mbps) * 1e6 / 8;
  return static_cast<std::size_t>(
      std::clamp<double>(rate * in_seconds((2 * round_trip) + time_slice), least_automatic_window,
                         largest_automatic_window));
}

}  // namespace verbcast::detail
