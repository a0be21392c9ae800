// A simulated team, and what tests ask of it.
#pragma once

#include <gtest/gtest.h>

#include "sim/team_rank.hpp"
#include "unit/arbitrary_path.hpp"

namespace verbcast::test {

class TeamNetwork : public Network {
 public:
  using Rank = TeamRank;

  explicit TeamNetwork(const std::vector<Path>& paths, std::size_t window = 4 << 20,
                       std::uint64_t seed = 1, std::size_t packet_size = 1448, bool mail = false,
                       detail::Position fan = detail::TreeShape::usual_fan)
      : Network(seed) {
    // The ranks' tags pass 2^32.
    const detail::TeamTerms terms{random() | 0xfffffffe, packet_size, window, mail};
    for (const Path& path : paths)
      ranks.emplace_back(*this, detail::RankInfo{ranks.size(), paths.size(), fan}, path, terms);
  }

  bool settle(Duration limit = std::chrono::minutes(5)) {
    auto next = ranks.begin();
    return run_until(
        [&] {
          while (next != ranks.end() && next->protocol.flushed()) ++next;
          return next == ranks.end();
        },
        limit);
  }
  testing::AssertionResult settles_right() {
    if (settle() && std::ranges::all_of(ranks, &Rank::is_right)) return testing::AssertionSuccess();
    testing::AssertionResult failure = testing::AssertionFailure();
    for (const Rank& rank : ranks) {
      const std::optional<Error>& error = rank.protocol.error();
      failure << "\nrank " << rank.self.rank << " completed " << rank.protocol.completed() << " of "
              << rank.protocol.started() << ' ' << (error ? error->what() : "");
    }
    return failure;
  }

  /// How long it takes until the last rank has completed what `start` starts at each.
  Duration time_of(const std::function<void(Rank&)>& start) {
    EXPECT_TRUE(settle());
    const Time before = now;
    std::ranges::for_each(ranks, start);
    EXPECT_TRUE(run_until([&] {
      return std::ranges::all_of(ranks, [](const Rank& each) {
        return each.protocol.completed() == each.protocol.started();
      });
    }));
    return now - before;
  }

  std::deque<Rank> ranks;
};

}  // namespace verbcast::test
