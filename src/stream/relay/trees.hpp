// Who relays to whom.
#pragma once

#include <array>
#include <optional>

#include "stream/wire/relay.hpp"

namespace verbcast::detail {

/// A receiver that multicast does not reach.
struct Unreached {
  Position position = 0;
  bool can_forward = false;
  bool needs_the_sender = false;  ///< No other member gets through to it.
};

/// Its parent in each stripe. Empty is the sender.
using RelayParents = std::array<std::optional<Position>, stripe_count>;

/// Two binary trees, in which those that can forward take turns to be the inner nodes. `feeders`
/// are receivers that multicast does reach, and each has a root of both. With none, the sender has.
/// So nobody sends more than one copy, unless too few can forward.
std::vector<RelayParents> plan_relay_trees(std::span<const Unreached> unreached,
                                           std::span<const Position> feeders);

}  // namespace verbcast::detail
