// The schedule of each collective. They throw Error for arguments that do not fit.
#pragma once

#include "team/collective.hpp"
#include "team/terms.hpp"

namespace verbcast::detail {

/// The root multicasts once.
Collective broadcast_schedule(RankInfo self, std::span<std::byte> data, std::size_t root);
/// All ranks multicast their blocks at once. This also copies `mine` to its place in `all`.
Collective allgather_schedule(RankInfo self, Bytes mine, std::span<std::byte> all,
                              std::span<const std::size_t> sizes);
/// An allgather of nothing.
Collective barrier_schedule(RankInfo self);

/// In an allgather: the part of the busiest link, which receives `most_received` bytes, that a rank
/// with a block of `own` bytes may use.
double allgather_share(std::size_t own, std::size_t most_received) noexcept;

}  // namespace verbcast::detail
