// Sets of chunks. The chunks of all files are numbered in one sequence, in the manifest's order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>

namespace verbcast::transfer {

struct ChunkRange {
  std::uint64_t first = 0;
  std::uint64_t end = 0;

  [[nodiscard]] std::uint64_t size() const noexcept { return end - first; }
  friend bool operator==(ChunkRange, ChunkRange) = default;
};

inline constexpr ChunkRange all_chunks{0, UINT64_MAX};

/// Kept as ranges, so that its memory does not depend on the size of a file.
class ChunkSet {
 public:
  void insert(ChunkRange range) {
    if (range.first >= range.end) return;
    auto next = firsts_.lower_bound(range.first);
    for (; next != firsts_.end() && next->second <= range.end; next = firsts_.erase(next)) {
      range = {std::min(range.first, next->second), std::max(range.end, next->first)};
      size_ -= next->first - next->second;
    }
    firsts_.emplace_hint(next, range.end, range.first);
    size_ += range.size();
  }

  void erase(ChunkRange range) {
    if (range.first >= range.end) return;
    auto next = firsts_.upper_bound(range.first);
    while (next != firsts_.end() && next->second < range.end) {
      const ChunkRange found{next->second, next->first};
      size_ -= std::min(found.end, range.end) - std::max(found.first, range.first);
      if (found.first < range.first) firsts_.emplace_hint(next, range.first, found.first);
      if (found.end > range.end) {
        next->second = range.end;
        return;
      }
      next = firsts_.erase(next);
    }
  }

  void insert(const ChunkSet& other) {
    other.for_each([this](ChunkRange each) { insert(each); });
  }
  void erase(const ChunkSet& other) {
    other.for_each([this](ChunkRange each) { erase(each); });
  }

  /// The first run of members within `range`.
  [[nodiscard]] std::optional<ChunkRange> first_in(ChunkRange range) const noexcept {
    const auto next = firsts_.upper_bound(range.first);
    if (range.first >= range.end || next == firsts_.end() || next->second >= range.end)
      return std::nullopt;
    return ChunkRange{std::max(next->second, range.first), std::min(next->first, range.end)};
  }
  [[nodiscard]] bool overlaps(ChunkRange range) const noexcept {
    return first_in(range).has_value();
  }

  /// Calls `visit` for each run within `range`. That may change the set.
  void for_each(auto visit, ChunkRange range = all_chunks) const {
    while (const auto run = first_in(range)) {
      range.first = run->end;
      visit(*run);
    }
  }

  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  friend bool operator==(const ChunkSet&, const ChunkSet&) = default;

 private:
  // By the end of each range, so that taking chunks from its front allocates nothing.
  std::map<std::uint64_t, std::uint64_t> firsts_;
  std::uint64_t size_ = 0;
};

}  // namespace verbcast::transfer
