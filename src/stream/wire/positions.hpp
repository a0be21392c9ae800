// Places in a stream's feedback tree, and sets of them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace verbcast::detail {

/// A sender numbers its receivers densely, and gives neighbours the same parent. So a subtree is
/// one range of positions, or a few.
using Position = std::uint32_t;

struct PositionRange {
  Position first = 0;
  Position end = 0;

  static constexpr PositionRange of(Position only) noexcept { return {only, only + 1}; }
  [[nodiscard]] bool contains(Position position) const noexcept {
    return position >= first && position < end;
  }
  bool operator==(const PositionRange&) const = default;

  static constexpr void fields(auto& wire, auto& self) { wire(self.first, self.end); }
};

/// No position is as large, so that sums of them cannot overflow.
inline constexpr Position position_limit = Position{1} << 30;

inline bool is_among(Position position, std::span<const PositionRange> ranges) noexcept {
  return std::ranges::any_of(ranges, [=](PositionRange each) { return each.contains(position); });
}

class PositionSet {
 public:
  PositionSet() = default;
  explicit PositionSet(PositionRange range) { insert(range); }

  void insert(PositionRange range) {
    if (range.first >= range.end) return;
    const auto from = std::ranges::lower_bound(ranges_, range.first, {}, &PositionRange::end);
    auto to = from;
    for (; to != ranges_.end() && to->first <= range.end; ++to)
      range = {std::min(range.first, to->first), std::max(range.end, to->end)};
    ranges_.insert(ranges_.erase(from, to), range);
  }
  void insert(std::span<const PositionRange> ranges) {
    for (const PositionRange each : ranges) insert(each);
  }
  /// Removes what is in `wanted`, and returns it.
  PositionSet extract(const PositionSet& wanted) {
    PositionSet taken;
    for (const PositionRange range : wanted.ranges_) extract(range, taken);
    return taken;
  }
  void clear() noexcept { ranges_.clear(); }

  /// In order, with a gap between any two.
  [[nodiscard]] std::span<const PositionRange> ranges() const noexcept { return ranges_; }
  [[nodiscard]] bool empty() const noexcept { return ranges_.empty(); }
  [[nodiscard]] std::size_t size() const noexcept {
    std::size_t count = 0;
    for (const PositionRange each : ranges_) count += each.end - each.first;
    return count;
  }
  [[nodiscard]] bool contains(Position position) const noexcept {
    const auto found = std::ranges::upper_bound(ranges_, position, {}, &PositionRange::end);
    return found != ranges_.end() && found->first <= position;
  }
  template <typename Visit>
  void for_each(Visit visit) const {
    for (const PositionRange range : ranges_) {
      for (Position each = range.first; each < range.end; ++each) visit(each);
    }
  }
  bool operator==(const PositionSet&) const = default;

 private:
  void extract(PositionRange range, PositionSet& taken) {
    auto each = std::ranges::upper_bound(ranges_, range.first, {}, &PositionRange::end);
    while (each != ranges_.end() && each->first < range.end) {
      const PositionRange whole = *each;
      taken.insert({std::max(whole.first, range.first), std::min(whole.end, range.end)});
      each = ranges_.erase(each);
      if (whole.first < range.first) each = ranges_.insert(each, {whole.first, range.first}) + 1;
      if (whole.end > range.end) each = ranges_.insert(each, {range.end, whole.end}) + 1;
    }
  }

  std::vector<PositionRange> ranges_;
};

}  // namespace verbcast::detail
