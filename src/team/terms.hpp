#pragma once

#include <verbcast/stream.hpp>

namespace verbcast::detail {

struct RankInfo {
  std::size_t rank = 0;
  std::size_t size = 0;  ///< Of the team.
};

/// What all ranks have agreed on.
struct TeamTerms {
  std::uint64_t identity = 0;
  std::size_t packet_size = 0;
  std::size_t window = 0;
  bool mail = false;  ///< After the probe, the team carries a Mailbox in place of collectives.

  [[nodiscard]] StreamId stream_of(std::size_t rank) const noexcept {
    return StreamId{identity + rank};
  }
};

}  // namespace verbcast::detail
