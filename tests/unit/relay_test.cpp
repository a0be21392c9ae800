// Streams and teams on networks that drop multicast.
#include "support/matchers.hpp"

#include <rapidcheck/gtest.h>

#include "sim/platforms.hpp"
#include "sim/stream_network.hpp"
#include "stream/diagnosis.hpp"
#include "unit/team_network.hpp"

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;
using Event = SenderEvent::Kind;
using testing::HasSubstr;

constexpr std::size_t mebibyte = std::size_t{1} << 20;

/// Multicast reaches only the first `reached` receivers. All know the sender's address.
struct RelayedCopy : StreamNetwork {
  RelayedCopy(std::size_t count, std::size_t reached, std::size_t mebibytes, std::uint64_t seed = 1,
              const Platform& platform = test_bed(100), const SenderOptions& options = {})
      : StreamNetwork(seed), size(mebibytes * mebibyte) {
    sender_path = platform.path;
    machine = platform.machine;
    machine.send_ring = 128;  // About what a socket holds.
    while (receivers.size() < count) {
      Path path = platform.path;
      path.hears_multicast = receivers.size() < reached;
      add_receiver(path, {}, platform.packet_size);
    }
    add_sender(options, std::vector<std::size_t>(8 * mebibytes, mebibyte / 8),
               platform.packet_size);
    introduce(sender());
  }

  Sender& sender() { return senders.front(); }
  bool run_until_sent(double part) {
    return run_until([&] {
      return static_cast<double>(sender().protocol.counters().packet_bytes) >=
             part * static_cast<double>(size);
    });
  }
  /// Runs to the end, and gives the part of the link that the data has had.
  double finish() {
    if (!run_to_end(sender())) return 0;
    return static_cast<double>(size) * 8e-6 / detail::in_seconds(now - sender().first_sent) /
           sender_path.mbit;
  }
  std::size_t complete() {
    return static_cast<std::size_t>(
        std::ranges::count_if(receivers, [&](Receiver& each) { return got_all(each, sender()); }));
  }
  [[nodiscard]] double copies_sent_by(const Host& host) const {
    return static_cast<double>(host.bytes_sent) / static_cast<double>(size);
  }

  std::size_t size;
};

TEST(Relaying, NobodySendsMoreThanOneCopyWhateverTheMix) {
  for (const auto& [count, reached] :
       {std::pair{1U, 0U}, {2, 0}, {3, 1}, {8, 0}, {8, 1}, {8, 4}, {20, 0}}) {
    SCOPED_TRACE(testing::Message() << reached << " of " << count);
    RelayedCopy copy(count, reached, 8);
    EXPECT_GT(copy.finish(), 0.8);
    EXPECT_EQ(copy.complete(), count);
    EXPECT_EQ(copy.sender().count(Event::relayed), count - reached);
    EXPECT_LT(copy.copies_sent_by(copy.sender()), 1.06);
    for (const Host& each : copy.receivers) EXPECT_LT(copy.copies_sent_by(each), 1.08);
  }
}

TEST(Relaying, NoneIsRelayedWhereMulticastWorksOrTheSenderOnlyPauses) {
  RelayedCopy copy(4, 4, 4);
  ASSERT_TRUE(copy.run_until_sent(0.5));
  copy.sender().stop();
  copy.run(3s);
  copy.sender().resume();
  copy.finish();
  EXPECT_EQ(copy.complete(), 4U);
  EXPECT_EQ(copy.sender().count(Event::relayed), 0U);
}

TEST(Relaying, BeginsInTheMiddleOfAStreamAndEndsWhenMulticastIsBack) {
  for (const std::size_t deaf : {1U, 5U}) {
    RelayedCopy copy(5, 5, 40);
    const auto set_hearing = [&](bool hears) {
      for (std::size_t i = 0; i < deaf; ++i) copy.receivers[i].path.hears_multicast = hears;
    };
    ASSERT_TRUE(copy.run_until_sent(0.1));
    set_hearing(false);
    copy.run(1s);
    EXPECT_EQ(
        std::ranges::count(copy.sender().protocol.receivers(), true, &ReceiverStatus::relayed),
        deaf);
    EXPECT_TRUE(copy.receivers[0].protocol.is_relayed(copy.sender().id));
    set_hearing(true);
    EXPECT_GT(copy.finish(), 0.7);
    EXPECT_EQ(copy.complete(), 5U);
    EXPECT_EQ(copy.sender().count(Event::reached), deaf);
  }
}

TEST(Relaying, AFeederThatLosesMulticastAfterAnOutageIsRelayedInTurn) {
  RelayedCopy copy(3, 1, 4);
  ASSERT_TRUE(copy.run_until_sent(0.3));
  copy.receivers[0].path.cut = true;
  copy.run(1500ms);
  copy.receivers[0].path.cut = copy.receivers[0].path.hears_multicast = false;
  copy.finish();
  EXPECT_EQ(copy.complete(), 3U);
}

TEST(Relaying, AnyRelayMayDie) {
  for (const std::size_t reached : {0U, 1U}) {
    for (std::size_t dead = 0; dead < 8; ++dead) {
      SCOPED_TRACE(testing::Message()
                   << "receiver " << dead << ", of which " << reached << " are reached");
      RelayedCopy copy(8, reached, 12);
      ASSERT_TRUE(copy.run_until_sent(0.5));
      copy.receivers[dead].running = false;
      EXPECT_GT(copy.finish(), 0.5);
      EXPECT_EQ(copy.complete(), 7U);
      EXPECT_EQ(copy.sender().count(Event::evicted), 1U);
    }
  }
}

TEST(Relaying, ARelayThatIsStoppedOrCutOffIsPassedOverAndThenCatchesUp) {
  for (const bool is_cut : {false, true}) {
    RelayedCopy copy(6, 0, 8, 1, test_bed(100), {.window = 16 * mebibyte});
    ASSERT_TRUE(copy.run_until_sent(0.3));
    auto& relay = *std::ranges::max_element(copy.receivers, {}, &Host::bytes_sent);
    relay.path.cut = is_cut;
    if (!is_cut) relay.stop();
    copy.run(2s);
    EXPECT_EQ(copy.complete(), 5U);
    relay.path.cut = false;
    relay.resume();
    copy.finish();
    EXPECT_EQ(copy.complete(), 6U);
  }
}

TEST(Relaying, AReceiverThatJoinsAgainHasForgottenItsOldPlace) {
  RelayedCopy copy(3, 0, 40, 1, test_bed(100),
                   {.slow_receiver = SlowReceiver::run_ahead, .deadline = 500ms});
  ASSERT_TRUE(copy.run_until_sent(0.05));
  auto& sleeper = copy.receivers[0];
  sleeper.stop();
  copy.run(1s);
  sleeper.path.hears_multicast = true;
  sleeper.resume();
  copy.run(1800ms);
  EXPECT_EQ(copy.sender().count(Event::joined), 4U);
  EXPECT_FALSE(sleeper.protocol.is_relayed(copy.sender().id));
}

TEST(Relaying, ReceiversThatCannotReachEachOtherAreServedByTheSender) {
  RelayedCopy copy(4, 1, 2);
  copy.forbids = [&](const Host& from, const Host& to) {
    return &from != &copy.sender() && &to != &copy.sender();
  };
  EXPECT_GT(copy.finish(), 0.03);
  EXPECT_EQ(copy.complete(), 4U);
}

TEST(Relaying, AReceiverThatGetsNoRouteHoldsNobodyUpAndCausesNoStorm) {
  RelayedCopy copy(4, 0, 2, 1, test_bed(100), {.deadline = 2s});
  ASSERT_TRUE(copy.run_until_sent(0.2));
  copy.forbids = [&](const Host& /*from*/, const Host& to) { return &to == &copy.receivers[0]; };
  std::size_t routes = 0;
  copy.tap = [&](Host& /*from*/, const auto& /*to*/, Bytes packet) {
    routes += detail::Decoder().decode(packet, {}) == detail::PacketType::route ? 1U : 0U;
  };
  copy.finish();
  EXPECT_EQ(copy.complete(), 3U);
  EXPECT_LT(routes, 100U);
}

TEST(Relaying, AHostBehindASmallMtuGetsPiecesUntilWholePacketsPass) {
  for (const std::size_t largest : {1448U, 600U}) {
    Platform jumbo = test_bed(100);
    jumbo.packet_size = 8948;
    RelayedCopy copy(3, 3, 40, 1, jumbo);
    copy.receivers[1].path.largest_packet = largest;
    ASSERT_TRUE(copy.run_until_sent(0.5));
    EXPECT_EQ(copy.sender().count(Event::relayed), 1U);
    EXPECT_EQ(copy.sender().count(Event::reached), 0U);
    copy.receivers[1].path.largest_packet = jumbo.packet_size;
    EXPECT_GT(copy.finish(), 0.4);
    EXPECT_EQ(copy.complete(), 3U);
    EXPECT_EQ(copy.sender().count(Event::reached), 1U);
    EXPECT_EQ(copy.sender().protocol.window().packet_size(), jumbo.packet_size);
  }
}

TEST(Relaying, AKnockForAnotherGroupIsNotAnswered) {
  RelayedCopy copy(1, 0, 1);
  copy.sender().protocol.answer_knocks(IpAddress::from_ipv4(0xef000001).gid);
  copy.run(2s);
  EXPECT_TRUE(copy.sender().events.empty());
  EXPECT_THAT(diagnose(copy.receivers[0].protocol, copy.now), HasSubstr("no answer from"));
  EXPECT_THAT(diagnose(copy.sender().protocol, {}), HasSubstr("no receiver has been heard"));
}

RC_GTEST_PROP(Relaying, DeliversEverythingWhileMulticastComesAndGoesAndRelaysFail,
              (std::uint64_t seed)) {
  const std::size_t count = *rc::gen::element(2U, 3U, 6U, 19U);
  RelayedCopy copy(count, *rc::gen::inRange<std::size_t>(0, count + 1), 1, seed, test_bed(10));
  for (Host& each : copy.receivers) {
    each.path.loss = *rc::gen::element(0.0, 0.0, 0.01, 0.05);
    each.path.corruption = each.path.duplication = *rc::gen::element(0.0, 0.0, 0.01);
    each.path.jitter = 1ms * *rc::gen::element(0, 0, 3);
    each.path.faults_outbound = true;
  }
  RC_ASSERT(copy.run_until_sent(0.02));
  for (int fault = *rc::gen::inRange(0, 5); fault > 0; --fault) {
    Host& host = copy.receivers[*rc::gen::inRange<std::size_t>(0, count)];
    const int kind = *rc::gen::inRange(0, 4);
    if (kind == 0) host.path.hears_multicast = !host.path.hears_multicast;
    if (kind == 1) host.path.largest_packet = 1300;
    if (kind == 2) host.stop();
    host.path.cut = kind == 3;
    copy.run(1ms * *rc::gen::element(5, 150, 1500));
    host.resume();
    host.path.cut = false;
  }
  RC_ASSERT(copy.run_to_end(copy.sender()));
  for (const SenderEvent& each : copy.sender().events)
    RC_LOG() << each.name << ' ' << to_string(each.kind) << ' ' << each.reason << '\n';
  RC_ASSERT(copy.complete() == count);
  RC_ASSERT(copy.sender().count(Event::confirmed) == count);
}

TEST(Relaying, ATeamsRootStillSendsOneCopy) {
  TeamNetwork network(std::vector(8, test_bed(100).path));
  ASSERT_TRUE(network.settle());
  for (Host& rank : network.ranks) rank.path.hears_multicast = false;
  const auto broadcast = [](TeamRank& rank) { rank.broadcast(2, 4 * mebibyte); };
  network.time_of(broadcast);
  const std::uint64_t before = network.ranks[2].bytes_sent;
  EXPECT_LT(network.time_of(broadcast), 420ms);
  EXPECT_LT(network.ranks[2].bytes_sent - before, 4.3 * mebibyte);
  for (TeamRank& rank : network.ranks) rank.allgather(std::vector<std::size_t>(8, 100'000));
  EXPECT_TRUE(network.settles_right());
}

TEST(RelayTrees, HaveALogarithmicDepthAndGiveNobodyMoreThanTwoHalves) {
  for (const detail::Position count : {1U, 2U, 7U, 256U, 1001U}) {
    std::vector<detail::Unreached> members(count);
    for (detail::Position each = 0; each < count; ++each) members[each] = {each, true};
    const auto parents = detail::plan_relay_trees(members, {});
    std::map<std::optional<detail::Position>, int> halves;
    for (unsigned stripe = 0; stripe < detail::stripe_count; ++stripe) {
      for (const detail::RelayParents& each : parents) {
        EXPECT_LE(++halves[each[stripe]], 2);
        unsigned depth = 0;
        for (auto above = each[stripe]; above && depth < count; above = parents[*above][stripe])
          ++depth;
        EXPECT_LE(depth, std::bit_width(count));
      }
    }
  }
}

}  // namespace
}  // namespace verbcast::test
