// Teams on the virtual network.
#include "support/matchers.hpp"

#include <rapidcheck/gtest.h>

#include <deque>

#include "team/team_protocol.hpp"
#include "unit/virtual_network.hpp"

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;
using detail::Collective;

class TeamNetwork : public VirtualNetwork {
 public:
  struct Rank final : Station, detail::TeamSink {
    Rank(TeamNetwork& on, detail::Seat where, const Path& link, const detail::TeamTerms& terms)
        : Station(link), network(on), seat(where), protocol(seat, terms, *this) {}

    void handle(Bytes packet, const Peer& source) override {
      protocol.handle(packet, source, network.now);
    }
    Time step() override {
      protocol.transmit(network.now);
      return protocol.deadline();
    }
    std::size_t send(std::span<const Message> packets) override {
      for (const Message& message : packets) {
        const Packet packet = packet_of(message);
        for (Rank& to : network.ranks) {
          if (&to != this && to.hears_multicast && packet->size() <= to.largest_packet)
            network.send(to, packet, Qpn(seat.rank));
        }
      }
      return packets.size();
    }
    bool unicast(const Peer& peer, std::span<const Message> packets) override {
      for (const Message& message : packets) {
        network.send(network.ranks[static_cast<std::size_t>(peer.qpn)], packet_of(message),
                     Qpn(seat.rank));
      }
      return true;
    }

    /// A buffer that must come to hold `expected`.
    std::span<std::byte> expect(Bytes expected, bool filled) {
      auto& [actual, wanted] = results.emplace_back(std::string(expected.size(), '\0'), expected);
      if (filled) actual = as_text(wanted);
      return std::as_writable_bytes(std::span(actual));
    }
    void broadcast(std::size_t root, std::size_t size) {
      protocol.start(Collective::broadcast(
          seat, expect(payload_of(protocol.started(), size), root == seat.rank), root));
    }
    void allgather(const std::vector<std::size_t>& sizes) {
      const Bytes all = payload_of(protocol.started(), std::reduce(sizes.begin(), sizes.end()));
      const std::size_t offset = std::reduce(sizes.data(), sizes.data() + seat.rank);
      protocol.start(Collective::allgather(seat, all.subspan(offset, sizes[seat.rank]),
                                           expect(all, false), sizes));
    }
    void barrier() { protocol.start(Collective::barrier(seat)); }
    [[nodiscard]] bool is_right() const {
      return !protocol.error() && std::ranges::all_of(results, [](const auto& each) {
        return each.first == as_text(each.second);
      });
    }

    TeamNetwork& network;
    detail::Seat seat;
    detail::TeamProtocol protocol;
    std::deque<std::pair<std::string, Bytes>> results;
    bool hears_multicast = true;
    std::size_t largest_packet = SIZE_MAX;
  };

  explicit TeamNetwork(const std::vector<Path>& paths, std::size_t window = 4 << 20,
                       std::uint64_t seed = 1, std::size_t packet_size = 1448)
      : VirtualNetwork(seed) {
    // The ranks' tags pass 2^32.
    const detail::TeamTerms terms{random() | 0xfffffffe, packet_size, window};
    for (const Path& path : paths)
      add(ranks.emplace_back(*this, detail::Seat{ranks.size(), paths.size()}, path, terms));
  }

  bool settle(Duration limit = 5min) {
    auto next = ranks.begin();
    return run_until(
        [&] {
          while (next != ranks.end() && next->protocol.flushed()) ++next;
          return next == ranks.end();
        },
        limit);
  }
  bool settles_right() { return settle() && std::ranges::all_of(ranks, &Rank::is_right); }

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

using Rank = TeamNetwork::Rank;
using Paths = std::vector<Path>;

RC_GTEST_PROP(Team, GetsAnyMixOfCollectivesRightOnAnyNetwork, (std::uint64_t seed, bool small)) {
  Paths paths(*rc::gen::inRange(1U, 6U));
  for (Path& path : paths) path = arbitrary_path();
  TeamNetwork network(paths, small ? 1 : 1 << 20, seed);
  RC_ASSERT(network.settle());
  std::mt19937_64 random(seed);
  const auto size = [&] { return random() % std::array{1U, 100U, 3000U, 100'000U}[random() % 4]; };
  for (int step = 0; step < 8; ++step) {
    const auto kind = random() % 3;
    const std::size_t root = random() % paths.size();
    std::vector<std::size_t> sizes(paths.size());
    std::ranges::generate(sizes, size);
    for (Rank& rank : network.ranks) {
      if (kind == 0) rank.broadcast(root, 5 * sizes[0]);
      if (kind == 1) rank.allgather(sizes);
      if (kind == 2) rank.barrier();
      if (random() % 8 == 0) network.run(1ms * (random() % 50));
    }
    if (random() % 16 == 0) network.ranks[root].hears_multicast = false;
  }
  RC_ASSERT(network.settles_right());
  for (const Rank& rank : network.ranks)
    RC_ASSERT(rank.protocol.degraded_at() == network.ranks[0].protocol.degraded_at());
}

TEST(Team, Of256RanksWorksUnderLossAndItsRootSendsOnce) {
  TeamNetwork network(Paths(256, {.loss = 0.005}), 1, 1, 512);
  for (Rank& rank : network.ranks) rank.batching = 5ms;
  ASSERT_TRUE(network.settle());
  const std::uint64_t before = network.ranks[200].protocol.counters().sent.packet_bytes;
  for (Rank& rank : network.ranks) rank.broadcast(200, 100'000);
  ASSERT_TRUE(network.settles_right());
  EXPECT_LT(network.ranks[200].protocol.counters().sent.packet_bytes - before, 200'000U);
  for (Rank& rank : network.ranks) rank.allgather(std::vector<std::size_t>(256, 100));
  EXPECT_TRUE(network.settles_right());
  EXPECT_FALSE(network.ranks[0].protocol.degraded_at());
}

TEST(Team, ABroadcastTakesAsLongForManyAsForTwoAndAnAllgatherFillsTheLinks) {
  const auto time_for = [](std::size_t ranks) {
    return TeamNetwork(Paths(ranks, {.mbit = 100})).time_of([](Rank& rank) {
      rank.broadcast(0, 1 << 20);
    });
  };
  EXPECT_LT(time_for(2), 92ms);
  EXPECT_LT(time_for(24), 92ms);
  TeamNetwork network(Paths(8, {.mbit = 100}));
  // Seven blocks take 157 ms with their headers.
  EXPECT_LT(
      network.time_of([](Rank& rank) { rank.allgather(std::vector<std::size_t>(8, 1 << 18)); }),
      170ms);
}

TEST(Team, ARootReturnsEarlyOnlyAsFarAsItsWindowHolds) {
  TeamNetwork network(Paths(3), 1 << 20);
  ASSERT_TRUE(network.settle());
  Rank& root = network.ranks[0];
  for (const std::size_t size : {100U, 1U << 20, 1U << 20}) root.broadcast(0, size);
  network.run(1h);
  EXPECT_EQ(root.protocol.completed(), 3U);
  for (const std::size_t size : {100U, 1U << 20, 1U << 20}) {
    for (const std::size_t rank : {1U, 2U}) network.ranks[rank].broadcast(0, size);
  }
  EXPECT_TRUE(network.settles_right());
  EXPECT_FALSE(root.protocol.degraded_at());
}

TEST(Team, NoRankLeavesABarrierBeforeTheLastHasEnteredAndAnIdleTeamIsSilent) {
  TeamNetwork network(Paths(3));
  ASSERT_TRUE(network.settle());
  network.ranks[0].barrier();
  network.ranks[1].barrier();
  network.run(1s);
  const TeamCounters before = network.ranks[0].protocol.counters();
  network.run(1h);
  EXPECT_EQ(network.ranks[0].protocol.completed(), 1U);
  const TeamCounters after = network.ranks[0].protocol.counters();
  EXPECT_EQ(std::pair(after.sent.packets, after.received.reports),
            std::pair(before.sent.packets, before.received.reports));
  network.ranks[2].barrier();
  EXPECT_TRUE(network.settle(1s));
}

TEST(Team, GoesOnByUnicastWhenMulticastStopsAndAllAgreeOnWhen) {
  TeamNetwork network(Paths(4));
  ASSERT_TRUE(network.settle());
  network.ranks[2].hears_multicast = false;
  EXPECT_LT(network.time_of([](Rank& rank) { rank.broadcast(1, 6 << 20); }), 3s);
  for (Rank& rank : network.ranks) {
    rank.broadcast(2, 10);
    rank.broadcast(1, 10);
    rank.barrier();
  }
  ASSERT_TRUE(network.settles_right());
  for (const Rank& rank : network.ranks) EXPECT_EQ(rank.protocol.degraded_at(), Ticket{3});
}

TEST(Team, ARankThatIsStoppedForAWhileDoesNotCountAsCutOff) {
  TeamNetwork network(Paths(3));
  ASSERT_TRUE(network.settle());
  network.ranks[2].running = false;
  for (Rank& rank : network.ranks) rank.broadcast(0, 500'000);
  network.run(1min);
  network.ranks[2].running = true;
  ASSERT_TRUE(network.settle());
  for (Rank& rank : network.ranks) rank.barrier();
  ASSERT_TRUE(network.settles_right());
  EXPECT_FALSE(network.ranks[0].protocol.degraded_at());
}

TEST(Team, IsNotProvenWhileOneRankHearsNoMulticast) {
  TeamNetwork network(Paths(3));
  network.ranks[1].hears_multicast = false;
  network.run(1min);
  EXPECT_EQ(network.ranks[1].protocol.doubt(), "multicast from rank 0 does not arrive");
  EXPECT_NE(network.ranks[0].protocol.doubt(), "");
}

TEST(Team, IsNotProvenWhileOnlySmallPacketsArrive) {
  TeamNetwork network(Paths(2));
  network.ranks[1].largest_packet = 1400;
  network.run(1min);
  EXPECT_EQ(network.ranks[1].protocol.doubt(),
            "multicast from rank 0 does not arrive in packets of 1448 bytes");
}

TEST(Team, UnicastIsRepairedToo) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    TeamNetwork network(Paths(2, {.loss = 0.1, .burst_loss = 0.8}), 4 << 20, seed);
    ASSERT_TRUE(network.settle());
    network.ranks[1].hears_multicast = false;
    for (Rank& rank : network.ranks) rank.broadcast(0, 2 << 20);
    ASSERT_TRUE(network.settles_right()) << seed;
  }
}

TEST(Team, ARankThatLeavesIsNotWaitedForEvenWithoutMulticast) {
  TeamNetwork network(Paths(2));
  ASSERT_TRUE(network.settle());
  network.ranks[0].hears_multicast = false;
  EXPECT_LT(network.time_of([](Rank& rank) { rank.broadcast(0, 10); }), 1ms);
  network.ranks[1].protocol.close(network.now);
  network.ranks[1].running = false;
  EXPECT_TRUE(network.settle(1s));
}

TEST(Team, FailsInWordsWhenRanksDisagreeOrOneHasLeft) {
  TeamNetwork network(Paths(3));
  ASSERT_TRUE(network.settle());
  network.ranks[0].broadcast(0, 5000);
  network.ranks[1].broadcast(0, 10);
  network.ranks[2].broadcast(0, 5000);
  network.ranks[2].broadcast(0, 1);
  network.run(1s);
  EXPECT_STREQ(
      network.ranks[1].protocol.error().value().what(),
      "rank 0 sent 5000 bytes for broadcast 1, where rank 1 awaits 10 bytes for broadcast 1");
  network.ranks[0].protocol.close(network.now);
  network.run(1s);
  EXPECT_EQ(network.ranks[2].protocol.completed(), 2U);
  EXPECT_STREQ(network.ranks[2].protocol.error().value().what(), "rank 0 has left the team");
}

}  // namespace
}  // namespace verbcast::test
