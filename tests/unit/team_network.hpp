// Simulated hosts that are the ranks of a team.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <numeric>

#include "sim/network.hpp"
#include "team/team_protocol.hpp"
#include "unit/arbitrary_path.hpp"

namespace verbcast::test {

class TeamNetwork : public Network {
 public:
  /// Its program waits in the library for whatever a test has started.
  struct Rank final : Host {
    Rank(TeamNetwork& on, detail::RankInfo where, const Path& link, const detail::TeamTerms& terms)
        : Host(on, link, {}, true), self(where), protocol(self, terms, *this) {}

    Sleep run(bool /*woken*/) override {
      pump.receive();
      pump.transmit();
      return pump.plan_sleep(detail::never);
    }

    /// A buffer that must come to hold `expected`.
    std::span<std::byte> expect(Bytes expected, bool filled) {
      auto& [actual, wanted] = results.emplace_back(std::string(expected.size(), '\0'), expected);
      if (filled) actual = as_text(wanted);
      return std::as_writable_bytes(std::span(actual));
    }
    void broadcast(std::size_t root, std::size_t size) {
      protocol.start(detail::broadcast_schedule(
          self, expect(payload_of(protocol.started(), size), root == self.rank), root));
    }
    void allgather(const std::vector<std::size_t>& sizes) {
      const Bytes all = payload_of(protocol.started(), std::reduce(sizes.begin(), sizes.end()));
      const std::size_t offset = std::reduce(sizes.data(), sizes.data() + self.rank);
      protocol.start(detail::allgather_schedule(self, all.subspan(offset, sizes[self.rank]),
                                                expect(all, false), sizes));
    }
    void barrier() { protocol.start(detail::barrier_schedule(self)); }
    [[nodiscard]] bool is_right() const {
      return !protocol.error() && std::ranges::all_of(results, [](const auto& each) {
        return each.first == as_text(each.second);
      });
    }

    detail::RankInfo self;
    detail::TeamProtocol protocol;
    detail::Pump pump{*this, &protocol};
    std::deque<std::pair<std::string, Bytes>> results;
  };

  explicit TeamNetwork(const std::vector<Path>& paths, std::size_t window = 4 << 20,
                       std::uint64_t seed = 1, std::size_t packet_size = 1448, bool mail = false)
      : Network(seed) {
    // The ranks' tags pass 2^32.
    const detail::TeamTerms terms{random() | 0xfffffffe, packet_size, window, mail};
    for (const Path& path : paths)
      ranks.emplace_back(*this, detail::RankInfo{ranks.size(), paths.size()}, path, terms);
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
