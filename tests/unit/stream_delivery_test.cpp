// Where and when messages are delivered: in the program's own memory, to a late joiner, and in
// time.
#include "sim/stream_network.hpp"
#include "support/matchers.hpp"
#include "unit/arbitrary_path.hpp"

#include <rapidcheck/gtest.h>

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;
using Kind = Delivery::Kind;
using Sizes = std::vector<std::size_t>;

// Each buffer is freed on delivery, so the sanitizer sees parity that still reads it.
RC_GTEST_PROP(StreamDelivery, AMessageThatFitsComesInTheMemoryThatWasLentForIt,
              (std::uint64_t seed)) {
  StreamNetwork network(seed);
  auto& receiver = network.add_receiver(arbitrary_path());
  network.add_receiver({.loss = 0.02});
  auto& sender = network.add_sender({.slow_receiver = SlowReceiver::wait}, mixed_sizes(seed, 60));
  const auto ahead = *rc::gen::inRange<std::uint64_t>(1, 20);
  constexpr std::size_t room = 150'000;
  std::map<std::uint64_t, std::vector<std::byte>> lent;
  std::uint64_t next = 0;
  std::size_t loans = 0;
  receiver.on_delivery = [&](const Delivery& delivery) {
    if (const auto loan = lent.find(delivery.number);
        loan != lent.end() && delivery.kind == Kind::message) {
      RC_ASSERT((delivery.payload.data() == loan->second.data()) ==
                (delivery.payload.size() <= room));
      lent.erase(loan);
    }
    for (; next < delivery.number + ahead; ++next) {
      lent[next].resize(room);
      if (receiver.protocol.receive_into(sender.id, next, lent[next]) == Status::ok) {
        ++loans;
      } else {
        lent.erase(next);
      }
    }
  };
  RC_ASSERT(network.run_to_end(sender) && got_all(receiver, sender));
  RC_CLASSIFY(loans > 0);
}

TEST(StreamDelivery, FragmentsGoStraightToLentMemoryAndParityStillMendsTheNextMessage) {
  StreamNetwork network;
  auto& receiver = network.add_receiver({.loss = 0.03});
  network.add_receiver({.loss = 0.03});
  auto& sender = network.add_sender({.max_rate = 100'000'000}, Sizes(20, 300'000));
  std::vector<std::vector<std::byte>> lent(20, std::vector<std::byte>(300'000));
  receiver.on_delivery = [&](const Delivery& delivery) {
    if (delivery.kind == Kind::message) std::ranges::fill(lent[delivery.number], std::byte{});
    for (std::size_t i = 1; delivery.kind == Kind::started && i < lent.size(); ++i)
      EXPECT_EQ(receiver.protocol.receive_into(sender.id, i, lent[i]), Status::ok);
  };
  const auto has_begun = [&] {
    return std::ranges::equal(Bytes(lent[5]).first(100), payload_of(5, 100));
  };
  ASSERT_TRUE(network.run_until(has_begun));
  EXPECT_LE(receiver.accounts[sender.id].delivered, 5U);
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_TRUE(got_all(receiver, sender));
  EXPECT_EQ(receiver.protocol.counters().dropped_malformed, 0U);
  EXPECT_GT(sender.protocol.counters().parities, 5 * sender.protocol.counters().retransmissions);
}

TEST(StreamDelivery, MemoryIsRefusedForAMessageThatIsPastOrHasSome) {
  StreamNetwork network;
  auto& receiver = network.add_receiver();
  auto& sender = network.add_sender({}, Sizes(3, 10));
  sender.finishes = false;
  std::array<std::byte, 10> memory{};
  EXPECT_EQ(receiver.protocol.receive_into(sender.id, 0, memory), Status::closed);
  network.run(1s);
  EXPECT_EQ(receiver.protocol.receive_into(sender.id, 2, memory), Status::invalid_argument);
  EXPECT_EQ(receiver.protocol.receive_into(sender.id, 3, {}), Status::invalid_argument);
  EXPECT_EQ(receiver.protocol.receive_into(sender.id, 3, memory), Status::ok);
  EXPECT_EQ(receiver.protocol.receive_into(sender.id, 3, memory), Status::invalid_argument);
}

TEST(StreamDelivery, TellsWhenItArrivedAndWhetherItWasRepaired) {
  StreamNetwork network;
  auto& receiver = network.add_receiver();
  auto& sender = network.add_sender({}, Sizes(3, 100));
  sender.pace = 10ms;
  std::vector<Delivery> messages;
  receiver.on_delivery = [&](const Delivery& each) {
    if (each.kind == Kind::message) messages.push_back(each);
  };
  ASSERT_TRUE(network.run_until([&] { return messages.size() == 1; }));
  receiver.path.cut = true;
  network.run(12ms);
  receiver.path.cut = false;
  receiver.reading = false;
  network.run(1s);
  receiver.reading = true;
  ASSERT_TRUE(network.run_to_end(sender));
  ASSERT_EQ(messages.size(), 3U);
  EXPECT_EQ(std::tuple(messages[0].repaired, messages[1].repaired, messages[2].repaired),
            std::tuple(false, true, false));
  EXPECT_THAT(messages[2].arrived - sender.first_sent,
              testing::AllOf(testing::Gt(20ms), testing::Lt(21ms)));
}

TEST(StreamDelivery, AShortBurstWaitsForNoTimerAndALongOneSharesPackets) {
  const auto packets_for = [](std::size_t messages) {
    StreamNetwork network;
    auto& receiver = network.add_receiver();
    auto& sender = network.add_sender({}, {});
    sender.finishes = false;
    network.run(50ms);
    const std::uint64_t before = sender.protocol.window().sent();
    sender.sizes.assign(messages, 100);
    EXPECT_TRUE(
        network.run_until([&] { return receiver.accounts[sender.id].delivered == messages; }));
    return sender.protocol.window().sent() - before;
  };
  EXPECT_EQ(packets_for(10), 10U);
  EXPECT_LT(packets_for(1000), 100U);
}

TEST(StreamDelivery, DataInPlaceGoesUnsummedOnlyWhileEveryLinkChecksTheIcrc) {
  StreamNetwork network;
  network.machine.checks_icrc = true;
  auto& rdma = network.add_receiver({.loss = 0.02});
  auto& sender = network.add_sender({}, Sizes(40, 100'000));
  sender.in_place = true;
  sender.pace = 10ms;
  std::size_t unsummed = 0;
  network.tap = [&](Host&, const std::optional<Peer>&, Bytes packet) {
    detail::Decoder decoder;
    if (decoder.decode(packet, {}) != detail::PacketType::data) return;
    unsummed += detail::decode<detail::SymbolHead>(decoder.body())
                        .value_or(detail::SymbolHead{})
                        .sums_body()
                    ? 0U
                    : 1U;
  };
  network.run(100ms);
  EXPECT_GT(unsummed, 500U);
  network.machine.checks_icrc = false;
  auto& udp = network.add_receiver({.corruption = 0.02});
  ASSERT_TRUE(network.run_to_end(sender));
  EXPECT_TRUE(got_all(rdma, sender));
  EXPECT_GT(udp.accounts[sender.id].delivered, 20U);
  EXPECT_GT(udp.protocol.counters().dropped_malformed, 10U);
}

TEST(StreamDelivery, DamageThatTheProgramChecksForSpoilsNeitherParityNorSmallMessages) {
  StreamNetwork network;
  while (network.receivers.size() < 8)
    network.add_receiver({.loss = 0.05, .corruption = 0.02}).tolerates_damage = true;
  Sizes sizes(200, 1000);
  for (std::size_t i = 0; i < sizes.size(); i += 10) sizes[i] = 50'000;
  auto& sender = network.add_sender({.program_checks_data = true}, sizes);
  sender.in_place = true;
  ASSERT_TRUE(network.run_to_end(sender));
  for (auto& each : network.receivers) {
    EXPECT_TRUE(got_all(each, sender));
    EXPECT_FALSE(each.accounts[sender.id].damaged.empty());
    for (const std::uint64_t number : each.accounts[sender.id].damaged)
      EXPECT_EQ(sizes.at(number - sender.first_message), 50'000U);
  }
}

class LateJoiner : public testing::TestWithParam<SlowReceiver> {};
INSTANTIATE_TEST_SUITE_P(StreamDelivery, LateJoiner,
                         testing::Values(SlowReceiver::evict, SlowReceiver::run_ahead));

TEST_P(LateJoiner, MayStartAtTheOldestMessageThatIsStillHeld) {
  for (const std::size_t size : {100U, 1000U, 20'000U}) {
    StreamNetwork network;
    auto& early = network.add_receiver();
    auto& sender = network.add_sender({.slow_receiver = GetParam()}, Sizes(600, size));
    sender.pace = 1ms;
    network.run(300ms);
    auto& usual = network.add_receiver();
    auto& from_oldest = network.add_receiver({.loss = 0.02}, {.from_oldest = true});
    ASSERT_TRUE(network.run_to_end(sender));
    EXPECT_TRUE(got_all(early, sender));
    const auto& account = from_oldest.accounts[sender.id];
    EXPECT_TRUE(account.missed == 0 && account.ended_with(Kind::ended)) << size;
    const std::uint64_t usual_start = usual.accounts[sender.id].first;
    EXPECT_GE(usual_start, 290U);
    // A third of 4 MiB holds 70 of the largest.
    EXPECT_LE(account.first, size < 20'000 ? 0 : usual_start - 50) << size;
  }
}

TEST(StreamDelivery, ALateJoinerGetsNothingThatWasSentInPlaceAndReleased) {
  StreamNetwork network;
  network.add_receiver();
  auto& sender = network.add_sender({}, {100, 50'000, 100, 100});
  sender.in_place = true;
  sender.finishes = false;
  network.run(1s);
  auto& late = network.add_receiver({}, {.from_oldest = true});
  network.run(1s);
  EXPECT_EQ(std::pair(late.accounts[sender.id].first, late.accounts[sender.id].delivered),
            std::pair(2UL, 2UL));
  EXPECT_EQ(sender.protocol.window().released(), 4U);
}

}  // namespace
}  // namespace verbcast::test
