// The feedback tree of streams and teams, and what becomes of it when parents fail.
#include "support/matchers.hpp"

#include <set>

#include <rapidcheck/gtest.h>

#include "sim/fault_schedule.hpp"
#include "sim/platforms.hpp"
#include "sim/stream_network.hpp"
#include "unit/team_network.hpp"

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;
using detail::Position;
using detail::PositionRange;
using detail::PositionSet;
using detail::TreeShape;
using Event = SenderEvent::Kind;
using Sizes = std::vector<std::size_t>;
using testing::HasSubstr;

/// Who has heard whose unicast, and how many packets all have heard.
struct Traffic {
  explicit Traffic(Network& network) {
    network.tap = [this](Host& from, const std::optional<Peer>& to, Bytes /*packet*/) {
      ++(to ? unicasts : multicasts);
      if (to) sources[to->qpn].insert(from.address().qpn);
    };
  }
  [[nodiscard]] std::size_t most_sources() const {
    std::size_t most = 0;
    for (const auto& [to, from] : sources) most = std::max(most, from.size());
    return most;
  }

  std::map<Qpn, std::set<Qpn>> sources;
  std::size_t unicasts = 0;
  std::size_t multicasts = 0;
};

/// A stream that is under way to `count` receivers.
struct Audience : StreamNetwork {
  Audience(std::size_t count, const Path& path, const Sizes& sizes,
           const SenderOptions& options = {}, Duration pace = {}) {
    sender_path = path;
    sender_path.loss = 0;
    while (receivers.size() < count) add_receiver(path);
    add_sender(options, sizes).pace = pace;
    EXPECT_TRUE(run_until([this] { return sender().appended > 0; }));
  }

  Sender& sender() { return senders.front(); }
  /// Positions are given in the order of joining.
  Receiver& at(Position position) {
    return receivers.at(static_cast<std::size_t>(sender().events.at(position).address.qpn));
  }
  std::vector<std::string> named_in(SenderEvent::Kind kind) {
    std::vector<std::string> names;
    for (const SenderEvent& event : sender().events) {
      if (event.kind == kind) names.push_back(event.name);
    }
    return names;
  }
  double share_of_link(std::size_t bytes) {
    return static_cast<double>(bytes) * 8 / detail::in_seconds(now - sender().first_sent) /
           (sender_path.mbit * 1e6);
  }
};

RC_GTEST_PROP(PositionSet, AgreesWithASetOfNumbers, ()) {
  PositionSet set;
  std::set<Position> model;
  for (int step = 0; step < 20; ++step) {
    const Position first = *rc::gen::inRange(0U, 40U);
    const PositionRange range{first, first + *rc::gen::inRange(0U, 9U)};
    const bool inserts = *rc::gen::arbitrary<bool>();
    std::size_t erased = 0;
    for (Position each = range.first; each < range.end; ++each) {
      if (inserts) model.insert(each);
      if (!inserts) erased += model.erase(each);
    }
    if (inserts) set.insert(range);
    if (!inserts) RC_ASSERT(set.extract(PositionSet(range)).size() == erased);
    PositionSet rebuilt;
    for (const Position each : model) rebuilt.insert(PositionRange::of(each));
    RC_ASSERT(set == rebuilt && set.size() == model.size());
    RC_ASSERT(set.contains(first) == model.contains(first));
  }
}

TEST(Tree, HasEveryMemberOnceAndGivesNobodyMoreThanAFewDozenChildren) {
  for (const std::size_t size : {0U, 1U, 16U, 17U, 256U, 1000U, 4095U}) {
    const TreeShape tree(size);
    std::size_t found = 0;
    for (std::vector<std::optional<Position>> open{std::nullopt}; !open.empty();) {
      const std::optional<Position> parent = open.back();
      open.pop_back();
      const std::vector<PositionRange> children = tree.children_of(parent);
      EXPECT_LE(children.size(), 45U);
      for (const PositionRange child : children) {
        EXPECT_EQ(tree.parent_of(child.first), parent);
        open.emplace_back(child.first);
        ++found;
      }
    }
    EXPECT_EQ(found, size);
  }
}

TEST(Tree, NobodyHearsMoreThanAFewDozenOfAThousandReceivers) {
  Audience audience(1000, {.loss = 0.001}, Sizes(4, 1 << 18));
  const Traffic traffic(audience);
  ASSERT_TRUE(audience.run_until([&] { return audience.sender().protocol.flushed(); }));
  EXPECT_LE(traffic.most_sources(), 48U);
  ASSERT_TRUE(audience.run_to_end(audience.sender()));
  EXPECT_EQ(audience.sender().count(Event::confirmed), 1000U);
}

TEST(Tree, FeedbackLeavesASlowLinkToTheDataAndParityKeepsItsAdvantage) {
  for (const auto& [count, mbit] : {std::pair(64U, 10.0), {32U, 3.0}, {16U, 3.0}, {32U, 1.0}}) {
    Path path = test_bed(mbit).path;
    path.loss = 0.01;
    Audience audience(count, path, Sizes(16, 1 << 18));
    ASSERT_TRUE(audience.run_to_end(audience.sender()));
    const StreamCounters& counters = audience.sender().protocol.counters();
    EXPECT_GT(audience.share_of_link(4 << 20), 0.75) << count << " at " << mbit;
    EXPECT_LT(counters.reports, counters.packets) << count << " at " << mbit;
    EXPECT_LT(counters.retransmissions + counters.parities, 200U) << count << " at " << mbit;
  }
}

TEST(Tree, TheFirstDataFollowsTheLastWelcomeAtOnce) {
  Audience audience(100, {.mbit = 10'000}, Sizes(1, 100));
  ASSERT_TRUE(audience.run_until([&] { return audience.sender().protocol.window().all_sent(); }));
  EXPECT_LT(audience.now - audience.sender().first_sent, 20us);
}

TEST(Tree, HeartbeatsThatAreLostWhileAStreamIsIdleDoNotCutItsRate) {
  Audience audience(40, {.loss = 0.05, .jitter = 300us, .mbit = 100}, Sizes(2, 100), {}, 60s);
  const auto least_rate = [&] {
    return std::ranges::min(audience.sender().protocol.receivers(), {}, &ReceiverStatus::rate).rate;
  };
  audience.run(1s);
  const std::uint64_t before = least_rate();
  audience.run(58s);
  EXPECT_GT(least_rate(), before / 2);
}

TEST(Tree, TheRateFollowsASlowLinkDeepInTheTree) {
  Audience audience(40, {}, Sizes(64, 1 << 18));
  audience.at(21).path = {.mbit = 50, .queue_bytes = 64 << 10};
  ASSERT_TRUE(audience.run_to_end(audience.sender()));
  EXPECT_GT(audience.share_of_link(16 << 20) * 1000 / 50, 0.7);
  EXPECT_LT(audience.sender().protocol.counters().packet_bytes, (16U << 20) * 13 / 10);
}

TEST(Tree, ADeadParentCostsItsChildrenMillisecondsAndIsTheOnlyOneEvicted) {
  for (const Position parent : {0U, 16U, 256U}) {
    Audience audience(300, {.loss = 0.01}, Sizes(400, 100), {.deadline = 1s}, 2ms);
    audience.run(100ms);
    for (auto& each : audience.receivers) each.accounts[audience.sender().id].longest_silence = {};
    audience.at(parent).running = false;
    audience.run(600ms);
    for (Position child = parent + 1; child < parent + 16; ++child)
      EXPECT_LT(audience.at(child).accounts[audience.sender().id].longest_silence, 60ms) << child;
    EXPECT_LE(audience.sender().protocol.branches(), 8U) << "the tree has grown together again";
    ASSERT_TRUE(audience.run_to_end(audience.sender()));
    EXPECT_THAT(audience.named_in(Event::evicted),
                testing::ElementsAre(audience.sender().events.at(parent).name));
    EXPECT_EQ(audience.sender().count(Event::confirmed), 299U);
  }
}

TEST(Tree, TheSenderNamesAReceiverThatDoesNotReadWhereverItIs) {
  for (const Position stuck : {0U, 16U, 21U}) {
    Audience audience(40, {}, Sizes(64, 1 << 18), {.deadline = 2s});
    const std::string name = audience.sender().events.at(stuck).name;
    audience.at(stuck).reading = false;
    audience.run(20ms);
    EXPECT_EQ(audience.sender().protocol.receivers().front().name, name);
    ASSERT_TRUE(audience.run_to_end(audience.sender()));
    EXPECT_THAT(audience.named_in(Event::evicted), testing::ElementsAre(name));
    EXPECT_LT(audience.now - audience.sender().first_sent, 3s);
  }
}

TEST(Tree, TheSenderKnowsEachReceiversLossAndRepairs) {
  Audience audience(300, {}, Sizes(2000, 1000), {}, 1ms);
  audience.at(77).path.loss = 0.05;
  audience.run(1900ms);
  for (const ReceiverStatus& each : audience.sender().protocol.receivers()) {
    const bool is_lossy = each.address == audience.at(77).address();
    const auto packets = static_cast<double>(audience.sender().protocol.counters().packets);
    EXPECT_NEAR(static_cast<double>(each.lost) / packets, is_lossy ? 0.05 : 0, is_lossy ? 0.02 : 0);
    EXPECT_NEAR(static_cast<double>(each.repairs), is_lossy ? 90 : 0, is_lossy ? 50 : 0);
  }
}

TEST(Tree, ReceiversThatCannotReachEachOtherReportToTheSender) {
  StreamNetwork network;
  while (network.receivers.size() < 40) network.add_receiver({.loss = 0.01});
  auto& sender = network.add_sender({}, Sizes(128, 1 << 18));
  network.forbids = [&](const Host& from, const Host& to) {
    return &from != &sender && &to != &sender;
  };
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_EQ(sender.count(Event::confirmed), 40U);
  EXPECT_LT(network.now - sender.first_sent, 1500ms);
}

TEST(Tree, AReceiverOnRdmaNeverHasAParentOnUdp) {
  StreamNetwork network;
  while (network.receivers.size() < 60) {
    network.machine.checks_icrc = network.receivers.size() % 2 == 0;
    network.add_receiver();
  }
  network.machine.checks_icrc = true;
  auto& sender = network.add_sender({}, Sizes(8, 1 << 18));
  network.forbids = [](const Host& from, const Host& to) {
    EXPECT_FALSE(from.machine.checks_icrc && !to.machine.checks_icrc);
    return false;
  };
  network.run(30ms);
  EXPECT_LE(sender.protocol.branches(), 4U);
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_EQ(sender.count(Event::confirmed), 60U);
}

RC_GTEST_PROP(Tree, StreamsAndTeamsSurviveParentsThatDiePauseAndReturn, (std::uint64_t seed)) {
  run_fault_schedule(seed, 100);
}

TEST(Tree, AFaultScheduleHoldsForAThousandMembers) {
  for (const std::uint64_t seed : {0U, 1U}) run_fault_schedule(seed, 1000, 1000);
  run_fault_schedule(300190, 1000, 33);  // Repairs for hundreds take longer than the deadline.
}

TEST(TeamTree, ABarrierCostsEachRankAFewPacketsAndTheTeamOneMulticast) {
  for (const std::size_t size : {8U, 40U, 300U}) {
    TeamNetwork network(std::vector<Path>(size), 1);
    const Traffic forming(network);
    ASSERT_TRUE(network.settle());
    EXPECT_LE(forming.multicasts, 32U);
    const Traffic traffic(network);
    EXPECT_LT(network.time_of([](TeamRank& rank) { rank.barrier(); }), 400us);
    network.run(1s);
    EXPECT_EQ(traffic.multicasts, 1U);
    EXPECT_LE(traffic.unicasts, 3 * size);
    EXPECT_LE(traffic.most_sources(), 32U);
  }
}

TEST(TeamTree, AnAllgatherHasAFewRootsAtATimeAndSoOverrunsNobody) {
  TeamNetwork network(std::vector<Path>(48, {.mbit = 100, .queue_bytes = 100'000}));
  const Duration time = network.time_of([](TeamRank& rank) { rank.allgather(Sizes(48, 40'000)); });
  EXPECT_LT(detail::in_seconds(time) * 100e6 / 8 / (47 * 40'000), 1.25);
  EXPECT_TRUE(network.settles_right());
  for (const TeamRank& each : network.ranks) EXPECT_EQ(each.queue_drops + each.ring_drops, 0U);
}

TEST(TeamTree, SmallBlocksAreGatheredAndThenMulticastByOneRankOrAFew) {
  for (const auto& [block, roots] : {std::pair(8U, 1U), {900U, 8U}}) {
    TeamNetwork network(std::vector<Path>(100), 1);
    ASSERT_TRUE(network.settle());
    std::set<Qpn> multicasting;
    network.tap = [&](Host& from, const std::optional<Peer>& to, Bytes /*packet*/) {
      if (!to) multicasting.insert(from.address().qpn);
    };
    for (TeamRank& rank : network.ranks) rank.allgather(Sizes(100, block));
    EXPECT_TRUE(network.settles_right());
    EXPECT_EQ(multicasting.size(), roots);
  }
}

TEST(TeamTree, ALateRankHoldsABoundedAmountAndStillGetsAll) {
  TeamNetwork network(std::vector<Path>(12, {.mbit = 10'000}));
  ASSERT_TRUE(network.settle());
  TeamRank& late = network.ranks.back();
  const auto broadcast_all = [](TeamRank& rank) {
    for (std::size_t root = 0; root < 10; ++root) rank.broadcast(root, 3 << 20);
  };
  for (TeamRank& rank : network.ranks) {
    if (&rank != &late) broadcast_all(rank);
  }
  network.run(5s);
  const StreamCounters counters = late.protocol.counters().received;
  EXPECT_GT(counters.packet_bytes, 30U << 20);
  EXPECT_LT((counters.packets - counters.dropped_unneeded) * 1448, 18U << 20);
  broadcast_all(late);
  EXPECT_TRUE(network.settles_right());
  EXPECT_FALSE(late.protocol.degraded_at());
}

TEST(TeamTree, EveryRankLearnsWhichOneHasDied) {
  for (const std::size_t dead : {0U, 1U, 17U, 39U}) {
    TeamNetwork network(std::vector<Path>(40, {.loss = 0.05}));
    ASSERT_TRUE(network.settle());
    kill(network.ranks, dead);
    network.run(1min);
    for (TeamRank& rank : network.ranks) {
      EXPECT_FALSE(rank.protocol.error()) << "nobody waits for it yet";
      rank.barrier();
    }
    network.run(2s);
    for (const TeamRank& rank : network.ranks) {
      if (!rank.running) continue;
      EXPECT_THAT(rank.protocol.error().value().what(),
                  HasSubstr("rank " + std::to_string(dead) + " has died"));
    }
  }
}

TEST(TeamTree, APacketThatLeftARankBeforeItDiedIsNoSignOfLife) {
  TeamNetwork network(std::vector<Path>(2, {.delay = 10ms}));
  ASSERT_TRUE(network.settle());
  network.ranks[1].broadcast(0, 8);
  network.run(110ms);  // It has just told its parent what it waits for.
  kill(network.ranks, 1);
  network.run(1s);
  network.ranks[0].broadcast(0, 8);
  network.ranks[0].barrier();
  network.run(2s);
  EXPECT_THAT(network.ranks[0].protocol.error().value().what(), HasSubstr("rank 1 has died"));
}

TEST(TeamTree, ARankWhoseLifelineBreaksButWhoAnswersIsAlive) {
  TeamNetwork network(std::vector<Path>(3, {.loss = 0.1}));
  ASSERT_TRUE(network.settle());
  network.ranks[0].protocol.on_lifeline_broken(2, false, network.now);
  network.ranks[0].barrier();
  network.run(1min);
  for (const std::size_t rank : {1U, 2U}) network.ranks[rank].barrier();
  EXPECT_TRUE(network.settles_right());
}

TEST(TeamTree, RanksInDifferentCollectivesFailWhereverTheyAre) {
  for (const std::size_t odd : {0U, 1U, 17U, 39U}) {
    TeamNetwork network(std::vector<Path>(40), 1);
    ASSERT_TRUE(network.settle());
    for (TeamRank& rank : network.ranks)
      rank.self.rank == odd ? rank.allgather(Sizes(40, 20'000)) : rank.barrier();
    network.run(2s);
    for (const TeamRank& rank : network.ranks)
      EXPECT_EQ(rank.protocol.error().value().status(), Status::invalid_argument);
  }
}

}  // namespace
}  // namespace verbcast::test
