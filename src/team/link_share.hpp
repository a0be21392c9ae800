// A root's part of the busiest link, where several roots send at once.
#pragma once

#include <algorithm>
#include <cstddef>

namespace verbcast::detail {

struct LinkShare {
  double least = 1;
  /// The bytes that this root sends, and that all others do. Both are 0 where roots take turns.
  std::size_t own = 0;
  std::size_t others = 0;

  /// Each root's controller estimates the link's rate by itself. A root that has fallen behind
  /// takes more, so that all end together and the link is never left to one of them.
  [[nodiscard]] double after(std::size_t own_delivered, std::size_t received) const noexcept {
    const auto part_left = [](std::size_t done, std::size_t all) {
      return static_cast<double>(all - std::min(all, done) + 1) / static_cast<double>(all + 1);
    };
    const double ours = least * part_left(own_delivered, own);
    const double theirs = (1 - least) * part_left(received, others);
    return std::max(least, ours / (ours + theirs));
  }
};

}  // namespace verbcast::detail
