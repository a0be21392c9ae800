// Teams whose ranks are stopped, disagree or fail, and whose group has strangers.
#include "support/matchers.hpp"

#include <rapidcheck/gtest.h>

#include "stream/receive/receiver_protocol.hpp"
#include "unit/team_network.hpp"

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;
using Rank = TeamNetwork::Rank;
using Paths = std::vector<Path>;
using testing::HasSubstr;

std::string error_of(const Rank& rank) {
  const std::optional<Error>& error = rank.protocol.error();
  return error ? error->what() : "";
}

bool all_fail(TeamNetwork& network, Duration within) {
  return network.run_until(
      [&] {
        return std::ranges::all_of(
            network.ranks, [](const Rank& each) { return each.protocol.error().has_value(); });
      },
      within);
}

/// Answers some multicasts with a report in any state, from an id that is no rank's.
void add_strangers(TeamNetwork& network, std::uint64_t seed) {
  network.tap = [&network, random = std::mt19937_64(seed)](Host& host, auto, Bytes packet) mutable {
    detail::Decoder decoder;
    if (decoder.decode(packet, {}) != detail::PacketType::heartbeat) return;
    const detail::Report report{
        .stream = decoder.heartbeat().stream,
        .receiver = ReceiverId{random() % 2 == 0 ? network.ranks.size() : random()},
        .state = static_cast<detail::Report::State>(1 + (random() % 4)),
        .serial = decoder.heartbeat().serial - 1,
        .packet_size = 256};
    dynamic_cast<Rank&>(host).protocol.handle(detail::ControlEncoder().encode(report),
                                              {.qpn = Qpn{9999}}, host.read_clock());
  };
}

RC_GTEST_PROP(Team, WaitsForStoppedRanksAndStaysOnMulticastUnderLossAndAmongStrangers,
              (std::uint64_t seed, bool small)) {
  Paths paths(*rc::gen::inRange(2U, 6U));
  for (Path& path : paths) path = {.loss = *rc::gen::inRange(0, 6) / 100.0, .mbit = 100};
  TeamNetwork network(paths, small ? 1 : 1 << 20, seed);
  add_strangers(network, seed);
  RC_ASSERT(network.settle());
  for (int step = 0; step < 3; ++step) {
    const std::size_t root = *rc::gen::inRange<std::size_t>(0, paths.size());
    for (Rank& rank : network.ranks) {
      rank.broadcast(root, 600'000);
      rank.allgather(std::vector<std::size_t>(paths.size(), 20'000));
    }
    network.run(1ms * *rc::gen::inRange(0, 60));
    Rank& sleeper = network.ranks[*rc::gen::inRange<std::size_t>(0, paths.size())];
    sleeper.stop();
    network.run(1ms * *rc::gen::element(50, 2000, 60'000));
    sleeper.resume();
  }
  for (Rank& rank : network.ranks) rank.barrier();
  if (const auto settled = network.settles_right(); !settled) RC_FAIL(settled.message());
  for (const Rank& rank : network.ranks) {
    RC_ASSERT(!rank.protocol.degraded_at());
    RC_ASSERT(rank.protocol.sender().receivers().size() == paths.size() - 1);
    RC_ASSERT(rank.protocol.sender().window().packet_size() == 1448U);
  }
}

TEST(Team, AStoppedRankDoesNotKeepABroadcastFromTheOthers) {
  TeamNetwork network(Paths(4, {.loss = 0.02, .mbit = 100}));
  ASSERT_TRUE(network.settle());
  network.ranks[3].stop();
  for (Rank& rank : network.ranks) rank.broadcast(0, 1 << 20);
  network.run(1s);
  for (const std::size_t rank : {1U, 2U}) EXPECT_TRUE(network.ranks[rank].is_right()) << rank;
}

TEST(Team, IsNotJoinedByAStreamReceiverOnItsGroup) {
  TeamNetwork network(Paths(2, {.loss = 0.1}));
  struct Listener final : Host {
    explicit Listener(Network& on) : Host(on, {}, {}, true) {}
    Sleep run(bool /*woken*/) override {
      pump.receive();
      pump.transmit();
      return {pump.deadline()};
    }
    detail::ReceiverProtocol protocol{ReceiverId{77}, {}, 1448, *this};
    detail::Pump pump{*this, &protocol};
  } receiver(network);
  for (Rank& rank : network.ranks) rank.broadcast(0, 500'000);
  ASSERT_TRUE(network.settles_right());
  EXPECT_GT(receiver.protocol.counters().dropped_foreign, 300U);
  EXPECT_EQ(receiver.protocol.counters().reports, 0U);
}

TEST(Team, FailsAtEveryRankWhenOneFailsAndThenFallsSilent) {
  for (const double loss : {0.0, 0.3}) {
    TeamNetwork network(Paths(4));
    ASSERT_TRUE(network.settle());
    for (Rank& rank : network.ranks) {
      rank.path.loss = loss;
      rank.broadcast(0, rank.self.rank == 1 ? 10 : 5000);
      if (rank.self.rank != 3) rank.barrier();  // The last is computing.
    }
    network.ranks[2].path.hears_multicast = false;
    ASSERT_TRUE(all_fail(network, loss == 0 ? 20ms : 10s));
    const std::string cause =
        "rank 0 sent 5000 bytes for broadcast 1, where rank 1 awaits 10 bytes for broadcast 1";
    for (const Rank& rank : network.ranks)
      EXPECT_EQ(error_of(rank), rank.self.rank == 1 ? cause : "rank 1 has failed: " + cause);
    network.run(1min);
    for (Rank& rank : network.ranks) EXPECT_EQ(rank.protocol.deadline(), detail::never);
  }
}

TEST(Team, ReceivesStraightIntoABufferAndLeavesItAloneOnceItHasFailed) {
  TeamNetwork network(Paths(3, {.mbit = 100}));
  ASSERT_TRUE(network.settle());
  for (auto& rank : network.ranks) rank.broadcast(0, 4 << 20);
  auto& [buffer, wanted] = network.ranks[1].results.back();
  // The second chunk has begun, and is far from whole.
  const std::size_t at = 190'000;
  ASSERT_TRUE(
      network.run_until([&] { return buffer.substr(at, 8) == as_text(wanted).substr(at, 8); }));
  EXPECT_EQ(buffer.substr(at + 100'000, 8), std::string(8, '\0'));
  network.ranks[1].protocol.abort({Status::system, "it gives up"});
  std::ranges::fill(buffer, 'x');
  network.run(1s);
  EXPECT_EQ(buffer.find_first_not_of('x'), std::string::npos);
}

TEST(Team, FailsAtEveryRankWhenOneThatIsNeededHasLeftOrAborted) {
  for (const bool aborts : {false, true}) {
    TeamNetwork network(Paths(3));
    ASSERT_TRUE(network.settle());
    network.ranks[1].broadcast(0, 1);
    if (aborts) {
      network.ranks[0].protocol.abort({Status::too_large, "the \x1b[2J MTU has shrunk"});
    } else {
      network.ranks[0].protocol.close(network.now);
    }
    network.ranks[0].running = false;
    network.run(10ms);
    EXPECT_EQ(error_of(network.ranks[2]), aborts ? "rank 0 has failed: the \\x1b[2J MTU has shrunk"
                                                 : "rank 1 has failed: rank 0 has left the team");
  }
}

RC_GTEST_PROP(Team, FailsAtEveryRankWhenRanksNameDifferentRoots, (std::uint64_t seed)) {
  Paths paths(*rc::gen::inRange(2U, 5U), {.loss = *rc::gen::element(0.0, 0.1)});
  const auto roots = *rc::gen::suchThat(
      rc::gen::container<std::vector<std::size_t>>(paths.size(),
                                                   rc::gen::inRange<std::size_t>(0, paths.size())),
      [](const auto& all) { return std::ranges::min(all) != std::ranges::max(all); });
  TeamNetwork network(paths, 1, seed);
  RC_ASSERT(network.settle());
  const std::size_t size = *rc::gen::element(0U, 100U, 1'000'000U);
  for (Rank& rank : network.ranks) {
    rank.broadcast(roots[rank.self.rank], size);
    network.run(1ms * *rc::gen::element(0, 1, 5000));
  }
  RC_ASSERT(all_fail(network, 20s));
}

TEST(Team, SaysInWordsThatTwoRanksNameEachOtherOrThemselvesAsRoot) {
  for (const bool themselves : {false, true}) {
    TeamNetwork network(Paths(2));
    ASSERT_TRUE(network.settle());
    for (Rank& rank : network.ranks)
      rank.broadcast(themselves ? rank.self.rank : 1 - rank.self.rank, 10);
    ASSERT_TRUE(all_fail(network, 200ms));
    for (const Rank& rank : network.ranks) {
      EXPECT_THAT(
          error_of(rank),
          testing::AllOf(HasSubstr(themselves ? "awaits nothing" : "is in broadcast 1 from rank"),
                         HasSubstr("broadcast 1"), HasSubstr("the same roots")));
      EXPECT_FALSE(rank.protocol.flushed());
    }
  }
}

TEST(Team, ARootThatIsHeldBackWithAllAcknowledgedSleeps) {
  TeamNetwork network(Paths(2));
  ASSERT_TRUE(network.settle());
  network.ranks[1].stop();
  auto& root = network.ranks[0];
  for (int i = 0; i < 1000; ++i) root.protocol.poll(network.now);  // They use up the flight.
  root.broadcast(0, 100'000);
  network.run(300ms);
  EXPECT_GT(root.protocol.deadline(), root.pump.now());
}

TEST(Team, ARootThatComputesForAnHourIsWaitedFor) {
  TeamNetwork network(Paths(3, {.loss = 0.1}));
  ASSERT_TRUE(network.settle());
  for (Rank& rank : network.ranks) rank.broadcast(1, 10);
  for (const std::size_t rank : {1U, 2U}) network.ranks[rank].broadcast(0, 10);
  network.run(1h);
  EXPECT_LT(network.ranks[0].protocol.counters().received.packets, 7300U);
  network.ranks[0].broadcast(0, 10);
  EXPECT_TRUE(network.settles_right());
}

}  // namespace
}  // namespace verbcast::test
