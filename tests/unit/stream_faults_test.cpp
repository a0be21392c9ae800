// One member's trouble stays its own, also where several faults come at once.
#include "support/matchers.hpp"

#include <rapidcheck/gtest.h>

#include "sim/stream_network.hpp"
#include "unit/arbitrary_path.hpp"

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using Event = SenderEvent::Kind;
using Kind = Delivery::Kind;
using Sizes = std::vector<std::size_t>;
using Receiver = StreamNetwork::Receiver;

enum class Trouble : std::uint8_t { killed, stopped, not_reading, cut_off, loses_full_packets };
constexpr std::array troubles{Trouble::killed, Trouble::stopped, Trouble::not_reading,
                              Trouble::cut_off, Trouble::loses_full_packets};

void afflict(Receiver& receiver, Trouble trouble) {
  if (trouble == Trouble::killed) receiver.running = false;
  if (trouble == Trouble::stopped) receiver.stop();
  if (trouble == Trouble::not_reading) receiver.reading = false;
  if (trouble == Trouble::cut_off) receiver.path.cut = true;
  if (trouble == Trouble::loses_full_packets) receiver.path.largest_packet = 120;
}

void heal(Receiver& receiver) {
  receiver.resume();
  receiver.reading = true;
  receiver.path.cut = false;
  receiver.path.largest_packet = 1448;
}

/// 1,000 messages a second, of 100 bytes each.
StreamNetwork::Sender& add_feed(StreamNetwork& network, Duration length,
                                const SenderOptions& options = {}) {
  auto& sender = network.add_sender(options, Sizes(static_cast<std::size_t>(length / 1ms), 100));
  sender.pace = 1ms;
  return sender;
}

std::vector<std::string> evicted_by(const StreamNetwork::Sender& sender) {
  std::vector<std::string> names;
  for (const SenderEvent& event : sender.events) {
    if (event.kind == Event::evicted) names.push_back(event.name);
  }
  return names;
}

class OneInTrouble : public testing::TestWithParam<Trouble> {};
INSTANTIATE_TEST_SUITE_P(Stream, OneInTrouble, testing::ValuesIn(troubles));

TEST_P(OneInTrouble, CostsTheOthersNoRepairs) {
  StreamNetwork network;
  for (int i = 0; i < 4; ++i) network.add_receiver({.loss = 0.04, .mbit = 100});
  auto& sender = network.add_sender({.deadline = 2s, .window = 1 << 20}, Sizes(16, 1 << 18));
  network.run(100ms);
  afflict(network.receivers[0], GetParam());
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_THAT(evicted_by(sender), testing::ElementsAre("receiver 0"));
  for (std::size_t i = 1; i < 4; ++i) EXPECT_TRUE(got_all(network.receivers[i], sender)) << i;
}

TEST_P(OneInTrouble, DoesNotInterruptAFeedBeforeItIsEvicted) {
  StreamNetwork network;
  auto& healthy = network.add_receiver({.loss = 0.02});
  auto& troubled = network.add_receiver();
  auto& sender = add_feed(network, 15s);
  network.run(1s);
  afflict(troubled, GetParam());
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_THAT(evicted_by(sender), testing::ElementsAre("receiver 1"));
  EXPECT_TRUE(got_all(healthy, sender));
  EXPECT_LT(healthy.accounts[sender.id].longest_silence, 250ms);
}

TEST_P(OneInTrouble, CatchesUpOnAFeedWithoutInterruptingIt) {
  StreamNetwork network;
  auto& healthy = network.add_receiver({.loss = 0.02, .mbit = 100});
  auto& troubled = network.add_receiver({.loss = 0.02, .mbit = 10});
  auto& sender = add_feed(network, 14s);
  network.run(1s);
  afflict(troubled, GetParam());
  network.run(8s);
  heal(troubled);
  troubled.running = true;
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_TRUE(got_all(healthy, sender) && got_all(troubled, sender));
  EXPECT_LT(healthy.accounts[sender.id].longest_silence, 250ms);
}

RC_GTEST_PROP(Stream, NeitherEvictsNorStarvesAReceiverWhosePathWorks,
              (std::uint64_t seed, bool feed)) {
  StreamNetwork network(seed);
  const auto healthy = *rc::gen::inRange<std::size_t>(1, 4);
  const auto add = [&] {
    // A feed's silences are measured, so there a path may not be the cause of one.
    const Path mild{.loss = *rc::gen::inRange(0, 6) / 100.0, .mbit = *rc::gen::element(10., 1e3)};
    network.add_receiver(feed ? mild : arbitrary_path(),
                         {.window = *rc::gen::element(1U, 1U << 20)});
  };
  for (std::size_t i = 0; i < healthy + 2; ++i) add();
  const SenderOptions options{.deadline = feed ? 1s : 10s, .window = 1 << 19};
  auto& sender =
      feed ? add_feed(network, 2s, options) : network.add_sender(options, mixed_sizes(seed, 80));
  RC_ASSERT(network.run_until([&] { return sender.appended > 0; }));

  for (int fault = 0; fault < 6; ++fault) {
    network.run(1ms * *rc::gen::inRange(0, feed ? 500 : 100));
    Receiver& victim = network.receivers[*rc::gen::inRange(healthy, network.receivers.size())];
    switch (*rc::gen::inRange(0, 4)) {
      case 0: heal(victim); break;
      case 1: victim.running = false; [[fallthrough]];  // It is started again.
      case 2: add(); break;                             // A stranger comes.
      default: afflict(victim, *rc::gen::elementOf(troubles));
    }
  }
  RC_ASSERT(network.run_to_end(sender));
  for (std::size_t i = 0; i < healthy; ++i) {
    RC_ASSERT(got_all(network.receivers[i], sender));
    // One fault costs the time in which a receiver must answer, and the next may follow at once.
    const auto silence_ms = network.receivers[i].accounts[sender.id].longest_silence / 1ms;
    RC_ASSERT((feed ? silence_ms : 0) < 450);
  }
}

TEST(Stream, AStuckReceiverOfAFileIsSentNothingBeyondItsWindow) {
  StreamNetwork network;
  network.add_receiver({.mbit = 100});
  auto& slow_disk = network.add_receiver({.mbit = 100});
  auto& sender = network.add_sender({.window = 1 << 20}, Sizes(32, 1 << 18));
  slow_disk.reading = false;
  network.run(2s);
  slow_disk.reading = true;
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_TRUE(got_all(slow_disk, sender));
  EXPECT_LT(sender.protocol.counters().retransmissions + sender.protocol.counters().parities, 64U);
}

TEST(Stream, NobodyIsBlamedForTimeInWhichTheSenderWasStopped) {
  StreamNetwork network;
  auto& receiver = network.add_receiver({.loss = 0.04}, {.deadline = 1min});
  auto& sender = add_feed(network, 2s, {.deadline = 1s});
  network.run(1s);
  sender.running = false;
  network.run(30s);
  sender.running = true;
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_TRUE(got_all(receiver, sender));
}

TEST(Stream, RepairsThatAreNotYetEnoughCountAsProgress) {
  StreamNetwork network;
  network.add_receiver();
  auto& lossy = network.add_receiver({.loss = 0.4, .faults_outbound = false});
  // What a block lacks takes more than two deadlines at this rate.
  auto& sender = network.add_sender({.deadline = 2s, .max_rate = 200'000}, Sizes(400, 1400));
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_TRUE(got_all(lossy, sender));
}

TEST(Stream, NobodyIsBlamedForRepairsThatWaitBehindARateCap) {
  StreamNetwork network;
  for (int i = 0; i < 4; ++i) network.add_receiver();
  auto& sender = network.add_sender({.deadline = 2s, .max_rate = 200'000}, Sizes(400, 1400));
  network.run(1s);
  for (Receiver& each : network.receivers) {
    each.path.cut = true;
    network.run(1500ms);
    each.path.cut = false;
  }
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_EQ(sender.count(Event::confirmed), 4U);
}

TEST(Stream, AReceiverThatWasRunAheadOfForLongerThanTheDeadlineSeesAGapAndThenFreshData) {
  for (const Trouble trouble : {Trouble::stopped, Trouble::killed}) {
    StreamNetwork network;
    auto& healthy = network.add_receiver();
    auto& sleeper = network.add_receiver({.loss = 0.02});
    auto& sender = add_feed(network, 15s, {.slow_receiver = SlowReceiver::run_ahead});
    network.run(1s);
    afflict(sleeper, trouble);
    network.run(12s);
    sleeper.resume();
    sleeper.running = true;
    network.run(1s);
    const auto& account = sleeper.accounts[sender.id];
    EXPECT_GT(account.next + 100, sender.appended);
    ASSERT_TRUE(network.run_to_end(sender));
    EXPECT_TRUE(got_all(healthy, sender) && account.ended_with(Kind::ended));
    EXPECT_THAT(account.missed, testing::AllOf(testing::Gt(10'000U), testing::Lt(12'500U)));
    EXPECT_EQ(sender.count(Event::confirmed), 2U);
  }
}

TEST(Stream, AnEvictionByTheProgramIsForGoodWhateverThePolicyAndCarriesItsReason) {
  StreamNetwork network;
  auto& receiver = network.add_receiver();
  auto& sender = add_feed(network, 3s, {.slow_receiver = SlowReceiver::run_ahead});
  network.run(1s);
  receiver.path.cut = true;
  sender.protocol.evict(sender.events.front().receiver, "the sender evicted it");
  network.run(1s);
  receiver.path.cut = false;
  network.run(500ms);
  EXPECT_TRUE(receiver.accounts[sender.id].ended_with(Kind::evicted));
  EXPECT_EQ(receiver.protocol.reason(sender.id), "the sender evicted it");
}

TEST(Stream, StartsOnlyWithReceiversThatAnswer) {
  for (const Duration between : {Duration(3ms), Duration(1s)}) {
    StreamNetwork network;
    auto& killed = network.add_receiver();
    auto& sender = network.add_sender({.min_receivers = 3, .max_receivers = 3}, {100'000});
    network.run(1s);
    killed.running = false;
    for (int i = 0; i < 3; ++i) {
      EXPECT_EQ(sender.appended, 0U);
      network.add_receiver({.loss = 0.05});
      network.run(between);
    }
    ASSERT_TRUE(network.run_until([&] { return sender.protocol.finished(); }, 2s));
    EXPECT_EQ(sender.count(Event::confirmed), 3U);
  }
}

TEST(Stream, AReceiverThatSleptThroughTheRollCallOrTheDeadlineBeforeTheStartJoinsAgain) {
  for (const Duration alone : {0s, 12s}) {
    StreamNetwork network;
    auto& sleeper = network.add_receiver();
    auto& sender = network.add_sender({.min_receivers = 2}, {100'000});
    network.run(1s);
    sleeper.stop();
    network.run(alone);
    auto& other = network.add_receiver();
    network.run(3s);
    EXPECT_EQ(sender.appended, 0U);
    sleeper.resume();
    ASSERT_TRUE(network.run_to_end(sender));
    EXPECT_TRUE(got_all(sleeper, sender) && got_all(other, sender));
  }
}

TEST(Stream, EitherEndSaysWhoSpeaksAnotherVersion) {
  const Peer peer{IpAddress::from_ipv4(0x0a000007).gid};
  detail::ControlEncoder encoder;
  const Bytes ours = encoder.encode(detail::Heartbeat{});
  std::vector packet(ours.begin(), ours.end());
  packet[1] ^= std::byte{0x30};
  StreamNetwork network;
  auto& receiver = network.add_receiver();
  auto& sender = network.add_sender({.min_receivers = 2}, {});
  for (const bool damaged : {true, false, false}) {
    const Bytes covered = Bytes(packet).first(packet.size() - detail::control_checksum_size);
    if (!damaged)
      detail::store_big(&packet[covered.size()],
                        detail::checksum(detail::control_checksum_seed, covered));
    receiver.protocol.handle(packet, peer, network.now);
    sender.protocol.handle(packet, peer, network.now);
    network.run(10ms);
    EXPECT_EQ(receiver.accounts.size(), damaged ? 1U : 2U);
    EXPECT_EQ(sender.count(Event::left), damaged ? 0U : 1U);
  }
  const auto says_so = testing::AllOf(HasSubstr("10.0.0.7"), HasSubstr("speaks version 1 "));
  EXPECT_THAT(sender.events.back().reason, says_so);
  receiver.accounts.erase(sender.id);
  const auto& [stream, account] = *receiver.accounts.begin();
  EXPECT_EQ(std::pair(account.notices.at(0).kind, account.notices.at(0).status),
            std::pair(Kind::refused, Status::unsupported));
  EXPECT_THAT(receiver.protocol.reason(stream), says_so);
}

}  // namespace
}  // namespace verbcast::test
