// What a stream promises, whatever the network does.
#include "support/matchers.hpp"

#include <rapidcheck/gtest.h>

#include "sim/stream_network.hpp"
#include "unit/arbitrary_path.hpp"

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;
using Event = SenderEvent::Kind;
using Kind = Delivery::Kind;
using Sizes = std::vector<std::size_t>;

constexpr std::size_t small_window = 1;  // It is rounded up to 256 packets.

RC_GTEST_PROP(Stream, DeliversEverythingOnceAndInOrderOnAnyNetwork,
              (std::uint64_t seed, bool in_place, bool small)) {
  StreamNetwork network(seed);
  for (int count = *rc::gen::inRange(1, 5); count > 0; --count) {
    network.add_receiver(arbitrary_path(), {.window = small ? small_window : 1 << 20},
                         *rc::gen::element(1024U, 1448U, 4096U));
  }
  // The numbers of packets pass 2^32 in every stream. Here those of messages do too.
  auto& sender = network.add_sender({.slow_receiver = SlowReceiver::wait, .window = 1 << 19},
                                    mixed_sizes(seed, 50), 1448, (1ULL << 32) - 20);
  sender.in_place = in_place;
  network.run(1ms * *rc::gen::inRange(0, 200));
  network.receivers.front().path.cut = true;
  network.run(1ms * *rc::gen::inRange(0, 3000));
  network.receivers.front().path.cut = false;

  RC_ASSERT(network.run_to_end(sender));
  for (auto& receiver : network.receivers) RC_ASSERT(got_all(receiver, sender));
  RC_ASSERT(sender.count(Event::confirmed) == network.receivers.size());
}

RC_GTEST_PROP(Stream, RunningAheadAccountsForEveryMessage, (std::uint64_t seed)) {
  StreamNetwork network(seed);
  auto& receiver = network.add_receiver(arbitrary_path(), {.window = small_window});
  auto& sender = network.add_sender(
      {.slow_receiver = SlowReceiver::run_ahead, .window = small_window}, mixed_sizes(seed, 100));
  for (int spell = 0; spell < 8; ++spell) {
    receiver.reading = *rc::gen::arbitrary<bool>();
    receiver.path.cut = *rc::gen::inRange(0, 4) == 0;
    network.run(1ms * *rc::gen::inRange(1, 150));
  }
  receiver.reading = true;
  receiver.path.cut = false;
  RC_ASSERT(network.run_to_end(sender));
  const auto& account = receiver.accounts[sender.id];
  RC_ASSERT(account.ended_with(Kind::ended));
  RC_ASSERT(account.delivered + account.missed == sender.sizes.size());
}

TEST(Stream, CarriesEverySizeAroundAPacketAndOneFarAboveTheWindow) {
  Sizes sizes{0, 0, 8 << 20, 0};
  for (std::size_t size = 1400; size < 1440; ++size) sizes.insert(sizes.end(), {size, size + 1414});
  StreamNetwork network;
  auto& receiver = network.add_receiver({.loss = 0.01}, {.window = small_window});
  auto& sender = network.add_sender({.window = small_window}, sizes);
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_TRUE(got_all(receiver, sender));
  EXPECT_TRUE(sender.protocol.flushed());
}

TEST(Stream, PacksSmallMessagesButSendsALoneOneAtOnce) {
  StreamNetwork network;
  auto& receiver = network.add_receiver();
  auto& sender = network.add_sender({}, Sizes(2100, 64));
  sender.finishes = false;
  network.run(1s);
  EXPECT_LT(sender.protocol.counters().packets, 130U);
  sender.sizes.push_back(8);
  network.run(70us);
  EXPECT_EQ(receiver.accounts[sender.id].delivered, 2101U);
}

TEST(Stream, FillsItsPacketsWithMessagesThatWouldLeaveMuchOfEachEmpty) {
  StreamNetwork network;
  auto& receiver = network.add_receiver();
  auto& choosy = network.add_receiver({}, {.max_message = 1023});
  auto& sender = network.add_sender({}, Sizes(1000, 1024));
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_TRUE(got_all(receiver, sender));
  EXPECT_EQ(choosy.accounts[sender.id].missed, 1000U);
  EXPECT_LT(sender.protocol.counters().packets, 760U);
}

TEST(Stream, RepairsALostTailWithinAFewRoundTrips) {
  for (const Duration delay : {Duration(100us), Duration(10ms)}) {
    StreamNetwork network;
    auto& receiver = network.add_receiver({.delay = delay});
    auto& sender = network.add_sender({}, {10});
    sender.finishes = false;
    network.run(1s);
    receiver.path.cut = true;
    sender.sizes.push_back(10);
    network.run(50us);
    receiver.path.cut = false;
    EXPECT_TRUE(
        network.run_until([&] { return receiver.accounts[sender.id].delivered == 2; }, 8 * delay));
    EXPECT_EQ(sender.protocol.counters().retransmissions, 1U);
  }
}

TEST(Stream, NeedsNoRepairWithoutLossHoweverCloselyItsReceiversJoin) {
  StreamNetwork network;
  for (int i = 0; i < 40; ++i) network.add_receiver();
  auto& sender = network.add_sender({}, {100'000});
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_EQ(sender.protocol.counters().retransmissions + sender.protocol.counters().parities, 0U);
}

TEST(Stream, MembersAgreeOnTheSmallestPacket) {
  StreamNetwork network;
  network.add_receiver({}, {}, 4096);
  auto& small = network.add_receiver({}, {}, 1024);
  auto& sender = network.add_sender({}, {100'000});
  std::size_t largest = 0;
  network.tap = [&](Host&, auto, Bytes packet) { largest = std::max(largest, packet.size()); };
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_TRUE(got_all(small, sender));
  EXPECT_EQ(largest, 1024U);
}

TEST(Stream, ALateJoinerStartsAtAMessageBoundaryEvenWithSmallerPackets) {
  StreamNetwork network;
  auto& early = network.add_receiver({.loss = 0.02, .mbit = 100});
  auto& sender = network.add_sender({.window = small_window}, Sizes(10, 500'000));
  network.run(100ms);
  auto& late = network.add_receiver({.loss = 0.02}, {}, 1024);
  ASSERT_TRUE(network.run_to_end(sender));
  const auto& account = late.accounts[sender.id];
  EXPECT_TRUE(got_all(early, sender) && account.ended_with(Kind::ended));
  EXPECT_THAT(account.first, testing::AllOf(testing::Gt(0U), testing::Lt(9U)));
  EXPECT_EQ(account.first + account.delivered, 10U);
}

TEST(Stream, SeveralShareAGroupAndARestartedSenderIsANewStream) {
  StreamNetwork network;
  auto& receiver = network.add_receiver({.loss = 0.05, .mbit = 100});
  auto& crashing = network.add_sender({}, Sizes(1000, 5000));
  auto& steady = network.add_sender({}, mixed_sizes(1, 100));
  network.run(100ms);
  crashing.running = false;
  auto& restarted = network.add_sender({}, Sizes(100, 5000));
  network.run(9s);
  EXPECT_TRUE(got_all(receiver, steady) && got_all(receiver, restarted));
  EXPECT_FALSE(receiver.accounts[crashing.id].ended_with(Kind::lost));
  network.run(2s);
  EXPECT_TRUE(receiver.accounts[crashing.id].ended_with(Kind::lost));
  EXPECT_EQ(receiver.accounts[crashing.id].notices.back().status, Status::timed_out);
}

TEST(Stream, AMessageAboveTheReceiversLimitIsAGapOfItsOwn) {
  StreamNetwork network;
  auto& receiver = network.add_receiver({}, {.max_message = 100});
  auto& sender = network.add_sender({}, {100, 101, 5, 1'000'000, 7});
  ASSERT_TRUE(network.run_to_end(sender));
  const auto& account = receiver.accounts[sender.id];
  EXPECT_EQ(account.delivered, 3U);
  for (const std::size_t i : {1U, 2U}) {
    const Delivery& gap = account.notices.at(i);
    EXPECT_EQ(std::tuple(gap.kind, gap.status, gap.number, gap.count),
              std::tuple(Kind::gap, Status::too_large, 2 * i - 1, 1U));
  }
}

class SlowReceivers : public testing::Test {
 public:
  StreamNetwork::Sender& start(SlowReceiver policy) {
    slow.reading = false;
    return network.add_sender({.slow_receiver = policy, .deadline = 2s, .window = small_window},
                              Sizes(500, 5000));
  }

  StreamNetwork network;
  StreamNetwork::Receiver& quick = network.add_receiver();
  StreamNetwork::Receiver& slow = network.add_receiver({}, {.window = small_window});
};

TEST_F(SlowReceivers, AreWaitedForAndBothEndsAreTold) {
  auto& sender = start(SlowReceiver::wait);
  network.run(1min);
  EXPECT_LT(sender.appended, 150U);
  ASSERT_EQ(sender.count(Event::stalled), 1U);
  EXPECT_EQ(std::pair(sender.events.back().name, sender.events.back().reason),
            (std::pair<std::string, std::string>("receiver 1", "it stopped taking messages")));
  slow.reading = true;
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_TRUE(got_all(quick, sender) && got_all(slow, sender));
  EXPECT_EQ(slow.accounts[sender.id].notices.at(1).kind, Kind::slow);
}

TEST_F(SlowReceivers, AreEvictedAtTheDeadlineAndKeepWhatTheyHad) {
  auto& sender = start(SlowReceiver::evict);
  network.run(1900ms);
  EXPECT_EQ(sender.count(Event::evicted), 0U);
  network.run(600ms);
  EXPECT_TRUE(got_all(quick, sender) && sender.protocol.finished());
  EXPECT_EQ(std::ranges::find(sender.events, Event::evicted, &SenderEvent::kind)->name,
            "receiver 1");
  slow.reading = true;
  network.run(1ms);
  EXPECT_TRUE(slow.accounts[sender.id].ended_with(Kind::evicted));
  EXPECT_EQ(slow.accounts[sender.id].delivered, 64U);
}

TEST_F(SlowReceivers, ThatWereEvictedWhileCutOffSeeNoGap) {
  auto& sender = start(SlowReceiver::evict);
  sender.finishes = false;
  slow.reading = true;
  network.run(10ms);
  slow.path.cut = true;
  network.run(5s);
  slow.path.cut = false;
  network.run(1s);
  const auto& account = slow.accounts[sender.id];
  EXPECT_TRUE(account.ended_with(Kind::evicted));
  EXPECT_EQ(account.missed, 0U);
  EXPECT_NE(slow.protocol.reason(sender.id), "");
}

TEST_F(SlowReceivers, AreRunAheadOfAndSeeExactlyWhatTheyMissed) {
  auto& sender = start(SlowReceiver::run_ahead);
  sender.finishes = false;
  network.run(10s);
  EXPECT_EQ(quick.accounts[sender.id].delivered, 500U);
  EXPECT_EQ(std::pair(sender.count(Event::overrun), sender.count(Event::evicted)),
            std::pair(1UL, 0UL));
  slow.reading = true;
  network.run(1s);
  const auto& account = slow.accounts[sender.id];
  EXPECT_EQ(account.notices.at(1).number, 64U);
  EXPECT_EQ(account.delivered + account.missed, 500U);
}

TEST_F(SlowReceivers, ThatDieAreEvictedEvenFromAnIdleStream) {
  auto& sender = network.add_sender({.deadline = 2s}, {1});
  sender.finishes = false;
  network.run(1min);
  EXPECT_EQ(sender.events.size(), 2U);
  slow.running = false;
  network.run(2200ms);
  EXPECT_EQ(std::pair(sender.events.back().kind, sender.events.back().reason),
            (std::pair<Event, std::string>(Event::evicted, "it stopped answering")));
}

TEST_F(SlowReceivers, ThatGaveTheSenderUpSaySoWhenItIsBack) {
  auto& sender = start(SlowReceiver::wait);
  slow.reading = true;
  network.run(10ms);
  slow.path.cut = true;
  network.run(1min);
  slow.path.cut = false;
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_TRUE(got_all(quick, sender) && slow.accounts[sender.id].ended_with(Kind::lost));
  EXPECT_EQ(sender.count(Event::left), 1U);
}

TEST(Stream, LimitsOnReceiversAndOnStreamsHold) {
  StreamNetwork network;
  auto& first = network.add_receiver({}, {.max_streams = 1});
  auto& sender = network.add_sender({.max_receivers = 1}, {1});
  sender.finishes = false;
  network.run(1s);
  auto& second = network.add_receiver();
  auto& other = network.add_sender({.min_receivers = 1}, {1});
  network.run(1s);
  EXPECT_TRUE(second.accounts[sender.id].ended_with(Kind::refused) && got_all(second, other));
  EXPECT_FALSE(first.accounts.contains(other.id));
}

// A crowd's reports come at a fixed rate, so it is their number in a second that must not grow.
TEST(Stream, TheSenderHearsNoMoreReportsFromAThousandReceiversThanFromTen) {
  const auto busiest_second = [](std::size_t count) {
    StreamNetwork network;
    for (std::size_t i = 0; i < count; ++i)
      network.add_receiver({.loss = 0.02}, {.window = small_window}, 256);
    auto& sender = network.add_sender({}, Sizes(600, 100));
    sender.pace = 2ms;
    std::vector<Time> times;
    network.tap = [&](Host&, const std::optional<Peer>& to, Bytes) {
      if (to == sender.address() && sender.appended > 0) times.push_back(network.now);
    };
    EXPECT_TRUE(network.run_to_end(sender));
    EXPECT_EQ(sender.count(Event::confirmed), count);
    EXPECT_TRUE(
        std::ranges::all_of(network.receivers, [&](auto& each) { return got_all(each, sender); }));
    std::ptrdiff_t most = 0;
    for (auto first = times.begin(); first != times.end(); ++first)
      most = std::max(most, std::lower_bound(first, times.end(), *first + 1s) - first);
    return static_cast<double>(most);
  };
  // Confirming is included.
  EXPECT_LT(busiest_second(1000), busiest_second(10));
}

TEST(Stream, AThousandReceiversGetSeveralWindowsOfDataUnderLoss) {
  StreamNetwork network;
  for (int i = 0; i < 1000; ++i)
    network.add_receiver({.loss = 0.01}, {.window = small_window}, 256);
  auto& sender = network.add_sender({.window = small_window}, Sizes(12, 15'000), 256);
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_GT(sender.protocol.window().sent() - detail::first_sequence,
            3 * sender.protocol.window().slots());
  EXPECT_TRUE(
      std::ranges::all_of(network.receivers, [&](auto& each) { return got_all(each, sender); }));
}

}  // namespace
}  // namespace verbcast::test
