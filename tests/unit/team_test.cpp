// Teams on the simulated network.
#include "support/matchers.hpp"

#include <rapidcheck/gtest.h>

#include "unit/team_network.hpp"

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;
using Rank = TeamNetwork::Rank;
using Paths = std::vector<Path>;

RC_GTEST_PROP(Team, GetsAnyMixOfCollectivesRightOnAnyNetwork, (std::uint64_t seed, bool small)) {
  Paths paths(*rc::gen::inRange(1U, 8U));
  for (Path& path : paths) path = arbitrary_path();
  TeamNetwork network(paths, small ? 1 : 1 << 20, seed, 1448, false, *rc::gen::element(2U, 16U));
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
    if (random() % 16 == 0) network.ranks[root].path.hears_multicast = false;
  }
  if (const auto settled = network.settles_right(); !settled) RC_FAIL(settled.message());
  for (const Rank& rank : network.ranks)
    RC_ASSERT(rank.protocol.degraded_at() == network.ranks[0].protocol.degraded_at());
}

TEST(Team, Of256RanksWorksUnderLossAndItsRootSendsOnce) {
  TeamNetwork network(Paths(256, {.loss = 0.005}), 1, 1, 512);
  for (Rank& rank : network.ranks) rank.machine = {.receive_ring = 4096, .wake_latency = 2ms};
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
  EXPECT_LT(time_for(24), 93ms);  // A parent's link carries its children's reports too.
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
  network.ranks[2].path.hears_multicast = false;
  EXPECT_LT(network.time_of([](Rank& rank) { rank.broadcast(1, 6 << 20); }), 3s);
  for (Rank& rank : network.ranks) {
    rank.broadcast(2, 10);
    rank.broadcast(1, 10);
    rank.barrier();
  }
  ASSERT_TRUE(network.settles_right());
  for (const Rank& rank : network.ranks) EXPECT_EQ(rank.protocol.degraded_at(), Ticket{3});
}

TEST(Team, IsNotProvenWhileOneRankHearsNoMulticast) {
  TeamNetwork network(Paths(3));
  network.ranks[1].path.hears_multicast = false;
  network.run(1min);
  EXPECT_THAT(network.ranks[1].protocol.probe_failure().reason,
              testing::StartsWith("multicast from rank 0 does not arrive; check"));
  using Lacking = detail::ProbeFailure::Kind;
  EXPECT_EQ(network.ranks[1].protocol.probe_failure().kind, Lacking::no_multicast);
  EXPECT_EQ(network.ranks[0].protocol.probe_failure().kind, Lacking::no_unicast);
}

TEST(Team, IsNotProvenWhileOnlySmallPacketsArrive) {
  TeamNetwork network(Paths(2));
  network.ranks[1].path.largest_packet = 1400;
  network.run(1min);
  EXPECT_THAT(
      network.ranks[1].protocol.probe_failure().reason,
      testing::StartsWith("multicast from rank 0 does not arrive in packets of 1448 bytes"));
}

TEST(Team, UnicastIsRepairedToo) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    TeamNetwork network(Paths(2, {.loss = 0.1, .burst_loss = 0.8}), 4 << 20, seed);
    ASSERT_TRUE(network.settle());
    network.ranks[1].path.hears_multicast = false;
    for (Rank& rank : network.ranks) rank.broadcast(0, 2 << 20);
    ASSERT_TRUE(network.settles_right()) << seed;
  }
}

TEST(Team, ARankThatLeavesIsNotWaitedForEvenWithoutMulticast) {
  TeamNetwork network(Paths(2));
  ASSERT_TRUE(network.settle());
  network.ranks[0].path.hears_multicast = false;
  EXPECT_LT(network.time_of([](Rank& rank) { rank.broadcast(0, 10); }), 1ms);
  network.ranks[1].protocol.close(network.now);
  network.ranks[1].running = false;
  EXPECT_TRUE(network.settle(1s));
}

}  // namespace
}  // namespace verbcast::test
