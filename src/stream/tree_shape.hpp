// The shape of the tree on which feedback travels to a sender.
#pragma once

#include <optional>

#include "stream/wire/positions.hpp"

namespace verbcast::detail {

/// A k-nomial tree, as MPI libraries use. At level 1 the positions fall into groups of `fan`, at
/// level 2 into groups of `fan` squared, and so on. The leader of a group hears the leaders of the
/// smaller groups in it, and the sender hears those of the top level. So there is no level, and the
/// sender hears everybody, up to `fan` receivers.
///
/// The calls that name a parent or children are for a team, where the first of a group leads it.
class TreeShape {
 public:
  /// With 4,096 members, nobody hears more than 45 others. With 1,024, a barrier takes four hops.
  static constexpr Position usual_fan = 16;

  explicit TreeShape(std::size_t size, Position fan = usual_fan) noexcept
      : size_(static_cast<Position>(size)), fan_(fan) {
    while (group_size(levels_ + 1) < size) ++levels_;
  }

  [[nodiscard]] Position size() const noexcept { return size_; }
  [[nodiscard]] Position fan() const noexcept { return fan_; }
  [[nodiscard]] unsigned levels() const noexcept { return levels_; }
  [[nodiscard]] std::size_t group_size(unsigned level) const noexcept {
    std::size_t size = 1;
    while (level-- > 0) size *= fan_;
    return size;
  }
  [[nodiscard]] PositionRange group_of(Position position, unsigned level) const noexcept {
    const std::size_t first = position - (position % group_size(level));
    return {static_cast<Position>(first),
            static_cast<Position>(std::min<std::size_t>(first + group_size(level), size_))};
  }
  /// The level of the largest group that `position` leads.
  [[nodiscard]] unsigned level_of(Position position) const noexcept {
    unsigned level = 0;
    while (level < levels_ && position % group_size(level + 1) == 0) ++level;
    return level;
  }

  /// Empty where that is the sender.
  [[nodiscard]] std::optional<Position> parent_of(Position position) const noexcept {
    const unsigned level = level_of(position);
    return level < levels_ ? std::optional(group_of(position, level + 1).first) : std::nullopt;
  }
  /// The subtree of each child, which begins with the child. An empty `parent` is the sender.
  [[nodiscard]] std::vector<PositionRange> children_of(std::optional<Position> parent) const {
    const PositionRange all =
        parent ? PositionRange{*parent + 1, group_of(*parent, level_of(*parent)).end}
               : PositionRange{0, size_};
    std::vector<PositionRange> children;
    for (Position child = all.first; child < all.end; child = children.back().end)
      children.push_back(group_of(child, level_of(child)));
    return children;
  }

 private:
  Position size_;
  Position fan_;
  unsigned levels_ = 0;
};

}  // namespace verbcast::detail
