#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace verbcast::detail {

/// Remembers which of the latest counters have been accepted, as IPsec does. The bitmap is a ring
/// of words, so that advancing it shifts nothing (RFC 6479).
class ReplayWindow {
  static constexpr std::uint64_t word_bits = 64;
  static constexpr std::uint64_t words = 16;

 public:
  /// A packet may be overtaken by this many of its successors, and still be accepted.
  static constexpr std::uint64_t reach = (words - 1) * word_bits;

  /// False if `counter` has been accepted, or is too old to tell.
  [[nodiscard]] bool is_fresh(std::uint64_t counter) const noexcept {
    if (counter > highest_) return true;
    return highest_ - counter <= reach && (seen_[counter / word_bits % words] & bit(counter)) == 0;
  }

  /// Requires is_fresh(counter), and a packet that has proved authentic.
  void accept(std::uint64_t counter) noexcept {
    if (counter > highest_) {
      const std::uint64_t entered = std::min((counter / word_bits) - (highest_ / word_bits), words);
      for (std::uint64_t step = 1; step <= entered; ++step)
        seen_[((highest_ / word_bits) + step) % words] = 0;
      highest_ = counter;
    }
    seen_[counter / word_bits % words] |= bit(counter);
  }

 private:
  static constexpr std::uint64_t bit(std::uint64_t counter) noexcept {
    return std::uint64_t{1} << (counter % word_bits);
  }

  std::uint64_t highest_ = 0;
  std::array<std::uint64_t, words> seen_{};
};

}  // namespace verbcast::detail
