// That the simulator charges for what it says it does.
#include "support/matchers.hpp"

#include "base/bytes.hpp"
#include "sim/network.hpp"

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;

/// Sends packets of 934 bytes, which are 1,000 on the wire, as fast as its host takes them.
struct Flooder final : Host {
  explicit Flooder(Network& on, const Path& link = {}, const Machine& hardware = {})
      : Host(on, link, hardware, true) {}

  Sleep run(bool /*woken*/) override {
    for (const Datagram& each : receive()) {
      heard.push_back(detail::load<std::uint32_t>(each.payload.data()));
      last_heard = read_clock();
    }
    for (; sent < count; ++sent) {
      std::memcpy(packet.data(), &sent, sizeof sent);
      if (!send_one(to, packet)) break;
    }
    return {detail::never};
  }

  detail::PacketDestination to;
  std::uint32_t count = 0;
  std::uint32_t sent = 0;
  std::array<std::byte, 934> packet{};
  std::vector<std::uint32_t> heard;
  Time last_heard{};
};

const Machine free_cpu{.per_packet = {}, .per_call = {}, .wake_latency = {}};

TEST(Simulator, LimitsEachDirectionOfALinkAtAnyRate) {
  for (const double mbit : {1.0, 400'000.0}) {
    for (const bool outbound : {true, false}) {
      Network network;
      Flooder sender(network, {.delay = {}, .mbit = outbound ? mbit : 4 * mbit}, free_cpu);
      Flooder receiver(network, {.delay = {}, .mbit = outbound ? 4 * mbit : mbit}, free_cpu);
      sender.to.peer = receiver.address();
      sender.count = 1000;
      const Time start = network.now;
      network.run(1min);
      ASSERT_EQ(receiver.heard.size(), 1000U);
      EXPECT_NEAR(detail::in_seconds(receiver.last_heard - start) * mbit, 8, 0.04);
    }
  }
}

TEST(Simulator, DropsAtAFullSwitchQueueAndAtAFullReceiveRing) {
  Network network;
  Flooder sender(network, {.mbit = 10'000});
  Flooder slow_link(network, {.mbit = 1, .queue_bytes = 50'000});
  Flooder stopped(network, {.mbit = 10'000}, {.receive_ring = 100});
  Flooder slow_cpu(network, {.mbit = 10'000}, {.receive_ring = 100, .per_packet = 8us});
  sender.count = 2000;
  stopped.stop();
  network.run(1s);
  stopped.resume();
  network.run(1s);
  EXPECT_NEAR(static_cast<double>(slow_link.heard.size()), 51, 1);
  EXPECT_EQ(slow_link.heard.size() + slow_link.queue_drops, 2000U);
  EXPECT_EQ(std::pair(stopped.heard.size(), stopped.ring_drops), std::pair(100UL, 1900UL));
  // In the 1.6 ms of the flood it can take 200, and its ring holds some more.
  EXPECT_THAT(slow_cpu.heard.size(), testing::AllOf(testing::Ge(200U), testing::Le(420U)));
}

TEST(Simulator, ChargesForCallsPacketsWakeUpsAndPauses) {
  Network network;
  Flooder sender(network, {.delay = 1ms, .mbit = 8}, {.per_packet = 20us, .per_call = 3us});
  Flooder receiver(network, {.delay = 2ms, .mbit = 8},
                   {.per_packet = 20us, .per_call = 3us, .wake_latency = 400us});
  Flooder pausing(network, {}, {.pause = 10s - 1us, .pause_period = 10s});
  sender.count = 1;
  const Time start = network.now;
  network.run(11s);
  // The sender makes two calls and the receiver one. Each link takes 1 ms besides its delay.
  EXPECT_EQ(receiver.last_heard - start, 9us + 40us + 2ms + 3ms + 400us);
  EXPECT_GT(pausing.last_heard - start, 10ms);
}

TEST(Simulator, LosesPacketsAloneInBurstsOrBehindAnUplink) {
  Network network;
  Flooder sender(network);
  const Path shared{.uplink = network.add_uplink(0.1)};
  Flooder first(network, shared);
  Flooder second(network, shared);
  Flooder alone(network, {.loss = 0.1});
  Flooder bursty(network, {.loss = 0.01, .burst_loss = 0.9});
  Flooder deaf(network, {.hears_multicast = false});
  sender.count = 20'000;
  network.run(1s);
  const auto gaps = [](const Flooder& host) {
    double count = 0;
    for (std::size_t i = 1; i < host.heard.size(); ++i)
      count += host.heard[i] != host.heard[i - 1] + 1 ? 1 : 0;
    return count;
  };
  for (const Flooder* const each : {&first, &alone, &bursty})
    EXPECT_NEAR(static_cast<double>(each->heard.size()), 18'000, 600);
  EXPECT_EQ(first.heard, second.heard);
  EXPECT_NE(first.heard, alone.heard);
  EXPECT_LT(5 * gaps(bursty), gaps(alone));
  EXPECT_TRUE(deaf.heard.empty());
  sender.to.peer = deaf.address();
  ++sender.count;
  network.run(1s);
  EXPECT_EQ(deaf.heard.size(), 1U);
}

}  // namespace
}  // namespace verbcast::test
