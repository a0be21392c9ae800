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

/// Every rank of a team has a window, and as much again for what comes early. In a large team,
/// 12 MiB keep a rank within 32 MiB, and still last a millisecond at 100 Gbit/s.
inline std::size_t team_window(std::size_t ranks, std::uint32_t rate_mbps) noexcept {
  return std::min(automatic_window(rate_mbps, {}),
                  std::max((std::size_t{256} << 20) / ranks, std::size_t{12} << 20));
}

}  // namespace verbcast::detail
