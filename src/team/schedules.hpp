// The schedule of each collective. They throw Error for arguments that do not fit.
#pragma once

#include "driver/protocol.hpp"
#include "team/collective.hpp"

namespace verbcast::detail {

struct AllgatherLimits {
  std::size_t packet_size = 0;
  std::size_t early_bytes = 0;  ///< As in TeamTerms.
  /// The bytes that may be on their way at once, with no pacing. Ranks may differ in this.
  std::size_t burst = 0;

  static AllgatherLimits of(const TeamTerms& terms, const LinkFacts& link) noexcept;
};

/// The root multicasts once.
Collective broadcast_schedule(RankInfo self, std::span<std::byte> data, std::size_t root);
/// Small blocks are gathered up the tree first. Then a few ranks at a time multicast what they
/// have, as in Khalilov et al., "Network-offloaded bandwidth-optimal broadcast and allgather for
/// distributed AI" (2024). This also copies `mine` to its place in `all`.
Collective allgather_schedule(RankInfo self, const AllgatherLimits& limits, Bytes mine,
                              std::span<std::byte> all, std::span<const std::size_t> sizes);
/// Up the tree, and then one multicast.
Collective barrier_schedule(RankInfo self);

}  // namespace verbcast::detail
