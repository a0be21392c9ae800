#pragma once

#include <verbcast/stream.hpp>

#include "stream/tree_shape.hpp"

namespace verbcast::detail {

/// A rank's place in its team, and in the team's trees. Each root has a tree of all other ranks,
/// counted on from the root. So the work of a parent falls to every rank alike, and yet a rank has
/// the same few neighbours in all trees. Barriers and small allgathers go up the tree of rank 0.
struct RankInfo {
  std::size_t rank = 0;
  std::size_t size = 0;  ///< Of the team.
  Position fan = TreeShape::usual_fan;

  [[nodiscard]] TreeShape tree() const noexcept { return TreeShape(size - 1, fan); }
  /// Requires another rank than `root`.
  [[nodiscard]] Position position_of(std::size_t other, std::size_t root) const noexcept {
    return static_cast<Position>((other + size - root - 1) % size);
  }
  [[nodiscard]] std::size_t rank_at(Position position, std::size_t root) const noexcept {
    return (root + 1 + position) % size;
  }

  // These three are in the tree of rank 0.
  /// Requires another rank than 0.
  [[nodiscard]] std::size_t parent_of(std::size_t other) const noexcept {
    const auto parent = tree().parent_of(position_of(other, 0));
    return parent ? rank_at(*parent, 0) : 0;
  }
  [[nodiscard]] std::vector<PositionRange> subtrees_of(std::size_t other) const {
    return tree().children_of(other == 0 ? std::nullopt : std::optional(position_of(other, 0)));
  }
  /// The children, and then the parent.
  [[nodiscard]] std::vector<std::size_t> neighbours_of(std::size_t other) const {
    std::vector<std::size_t> ranks;
    for (const PositionRange each : subtrees_of(other)) ranks.push_back(rank_at(each.first, 0));
    if (other != 0) ranks.push_back(parent_of(other));
    return ranks;
  }
};

/// Each rank sends two streams: one by multicast to all, and one upward, by unicast to its parent.
struct Origin {
  std::size_t rank = 0;
  bool upward = false;

  auto operator<=>(const Origin&) const = default;
};

/// What all ranks have agreed on.
struct TeamTerms {
  std::uint64_t identity = 0;
  std::size_t packet_size = 0;
  std::size_t window = 0;
  bool mail = false;  ///< After the probe, the team carries a Mailbox in place of collectives.
  /// The least of any rank's LinkFacts::ceiling_mbps(), so that a root need not find it out first.
  std::uint32_t ceiling_mbps = 0;

  [[nodiscard]] StreamId stream_of(Origin origin) const noexcept {
    return StreamId{identity + (2 * origin.rank) + (origin.upward ? 1 : 0)};
  }
  /// For any tag, so the rank may be beyond the team.
  [[nodiscard]] Origin origin_of(std::uint32_t tag) const noexcept {
    const std::uint32_t number = tag - static_cast<std::uint32_t>(identity);
    return {number / 2, number % 2 != 0};
  }
  /// The most that a rank holds of data that it has not asked for yet, from all others together.
  [[nodiscard]] std::size_t early_bytes() const noexcept {
    return std::max(window + (std::size_t{4} << 20), std::size_t{16} << 20);
  }
};

}  // namespace verbcast::detail
