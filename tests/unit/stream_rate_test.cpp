// How well a stream uses a link. Time is virtual here, so these figures are exact.
#include "sim/platforms.hpp"
#include "sim/stream_network.hpp"
#include "support/matchers.hpp"

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;

struct Figures {
  double share_of_link = 0;  ///< Of the slowest, for payload.
  double sent_per_byte = 0;
  StreamCounters counters;
  std::uint64_t ring_drops = 0;
};

Figures transfer(const std::vector<Path>& paths, std::size_t mib, const SenderOptions& options = {},
                 const Platform& platform = {.packet_size = 1448}, std::uint64_t seed = 1) {
  StreamNetwork network(seed);
  network.sender_path = platform.path;
  network.machine = platform.machine;
  for (const Path& path : paths) network.add_receiver(path, {}, platform.packet_size);
  auto& sender =
      network.add_sender(options, std::vector<std::size_t>(4 * mib, 1 << 18), platform.packet_size);
  EXPECT_TRUE(network.run_to_end(sender));
  EXPECT_EQ(sender.count(SenderEvent::Kind::confirmed), paths.size());
  const auto bytes = static_cast<double>(mib << 20);
  const double seconds = std::chrono::duration<double>(network.now - sender.first_sent).count();
  const StreamCounters& counters = sender.protocol.counters();
  Figures outcome{bytes * 8 / seconds / 1e6 / std::ranges::min(paths, {}, &Path::mbit).mbit,
                  static_cast<double>(counters.packet_bytes) / bytes, counters};
  for (const Host& each : network.receivers) outcome.ring_drops += each.ring_drops;
  return outcome;
}

TEST(StreamRate, FillsALinkWithoutLoss) {
  EXPECT_GT(transfer(std::vector<Path>(2, {.mbit = 100}), 16).share_of_link, 0.90);
}

TEST(StreamRate, RandomLossIsNotCongestionAndOneParityServesManyReceivers) {
  const Figures outcome = transfer(std::vector<Path>(8, {.loss = 0.05, .mbit = 100}), 16);
  // Retransmission alone could not pass 0.69.
  EXPECT_GT(outcome.share_of_link, 0.82);
  EXPECT_GT(outcome.counters.parities, 5 * outcome.counters.retransmissions);
}

TEST(StreamRate, RandomLossInTheFirstWindowSeldomCostsAShortStreamMuch) {
  Platform platform = test_bed(10);
  Path lossy = platform.path;
  lossy.loss = 0.01;
  double sum = 0;
  constexpr unsigned seeds = 8;
  for (unsigned seed = 0; seed < seeds; ++seed)
    sum += transfer(std::vector(16, lossy), 2, {}, platform, seed).share_of_link;
  EXPECT_GT(sum / seeds, 0.81);
}

TEST(StreamRate, FindsTheSlowestLinkWhateverItsSpeedAndQueue) {
  for (const Path& slowest :
       {Path{.mbit = 50, .queue_bytes = 64 << 10}, Path{.mbit = 2, .queue_bytes = 64 << 10},
        Path{.delay = std::chrono::milliseconds(5), .mbit = 50},
        Path{.mbit = 500, .queue_bytes = 16 << 10}}) {
    const Figures outcome = transfer({{}, slowest}, slowest.mbit < 10 ? 4 : 16);
    EXPECT_GT(outcome.share_of_link, 0.8) << slowest.mbit;
    EXPECT_LT(outcome.sent_per_byte, 1.2) << slowest.mbit;
  }
}

TEST(StreamRate, FillsAnRdmaLinkThroughPausesAndLoss) {
  Platform platform = rdma(100'000);
  Path path = platform.path;
  path.loss = 0.001;
  const Figures outcome = transfer({path, path}, 128, {}, platform);
  EXPECT_GT(outcome.share_of_link, 0.8);
  EXPECT_EQ(outcome.ring_drops, 0U);
}

TEST(StreamRate, FindsALinkOfATenthBehindAShortQueue) {
  Platform platform = rdma(100'000);
  platform.machine.knows_link_rate = false;
  Path slow = rdma(10'000).path;
  slow.queue_bytes = 256 << 10;
  const Figures outcome = transfer({platform.path, slow}, 64, {}, platform);
  EXPECT_GT(outcome.share_of_link, 0.85);
  EXPECT_LT(outcome.sent_per_byte, 1.1);
}

TEST(StreamRate, NeverOverflowsTheBuffersOfAStockKernel) {
  Platform platform = test_bed(10'000);
  platform.machine.receive_ring = 184;
  platform.machine.pause = 3ms;
  platform.machine.pause_period = 20ms;
  const Figures outcome = transfer({platform.path, platform.path}, 16, {}, platform);
  EXPECT_EQ(outcome.ring_drops, 0U);
  EXPECT_GT(outcome.share_of_link, 0.2);
}

TEST(StreamRate, ReachesMostOfALinkWithARoundTripOf200Ms) {
  EXPECT_GT(transfer({{.delay = 100ms, .mbit = 100}}, 64).share_of_link, 0.76);
}

TEST(StreamRate, TheWindowGrowsForAFarReceiverThatJoinsLate) {
  StreamNetwork network;
  auto& near = network.add_receiver();
  auto& sender = network.add_sender({}, std::vector<std::size_t>(320, 1 << 18));
  network.run(10ms);
  const std::size_t slots = sender.protocol.window().slots();
  auto& far = network.add_receiver({.delay = 50ms});
  ASSERT_TRUE(network.run_until([&] { return sender.count(SenderEvent::Kind::joined) == 2; }));
  EXPECT_GT(sender.protocol.window().slots(), 4 * slots);
  std::uint64_t most_in_flight = 0;
  ASSERT_TRUE(network.run_until([&] {
    const detail::SendWindow& window = sender.protocol.window();
    most_in_flight = std::max(most_in_flight, window.sent() - window.oldest());
    return sender.protocol.finished();
  }));
  EXPECT_GT(most_in_flight, 3 * slots / 2);
  EXPECT_TRUE(got_all(near, sender));
  EXPECT_TRUE(far.accounts[sender.id].ended_with(Delivery::Kind::ended));
}

TEST(StreamRate, HeartbeatsLeaveRoomForDataAtAnyRate) {
  detail::Pacer pacer;
  std::size_t packets = 0;
  for (Time now = Time{} + 1h; now < Time{} + 1h + 30s; now += detail::keepalive) {
    pacer.advance(now, 500, 1e6, 1448);
    packets += pacer.allowance(1448);
    pacer.spend((1448 * pacer.allowance(1448)) + 75);
    pacer.forgive(75);
  }
  EXPECT_GE(packets, 9U);
}

TEST(StreamRate, TenSendersShareOnePortFairly) {
  std::vector<double> jains_indices;
  for (std::uint64_t seed = 1; seed <= 9; ++seed) {
    StreamNetwork network(seed);
    network.add_receiver({.mbit = 10, .queue_bytes = 100'000});
    for (int i = 0; i < 10; ++i) network.add_sender({}, std::vector<std::size_t>(64, 1 << 16));
    network.run(10s);
    double sum = 0;
    double squares = 0;
    for (const auto& [stream, account] : network.receivers[0].accounts) {
      const auto bits = static_cast<double>(account.delivered << 19);
      sum += bits;
      squares += bits * bits;
    }
    EXPECT_GT(sum / 10 / 10e6, 0.8);
    jains_indices.push_back(sum * sum / 10 / squares);
  }
  std::ranges::sort(jains_indices);
  EXPECT_GT(jains_indices[4], 0.85);
}

TEST(StreamRate, ALatecomerDoesNotTakeTheOthersQueueForALongLossyPath) {
  StreamNetwork network;
  auto& receiver = network.add_receiver({.mbit = 100, .queue_bytes = 100'000});
  network.floods = true;
  network.sender_path = receiver.path;
  for (int i = 0; i < 6; ++i) {
    network.add_sender({}, std::vector<std::size_t>(1000, 1 << 16));
    network.run(30ms);
  }
  network.run(3s);
  for (const auto& [stream, account] : receiver.accounts)
    EXPECT_LT(static_cast<double>(account.delivered << 19) / 3.2 / 100e6, 0.35);
}

TEST(StreamRate, CarriesRandomLossOnALongPath) {
  EXPECT_GT(transfer({{.loss = 0.02, .delay = 10ms, .mbit = 100}}, 32).share_of_link, 0.7);
}

TEST(StreamRate, SleepsWhileItsOwnHostsQueueIsFull) {
  detail::Pacer pacer;
  const Time now = Time{} + 1h;
  pacer.advance(now, 50e9, 1e9, 1448);
  pacer.limit_queue(20'000);
  EXPECT_GE(pacer.ready_for(1448) - now, 50us);
}

TEST(StreamRate, KeepsToItsCap) {
  EXPECT_THAT(transfer({{.mbit = 100}}, 4, {.max_rate = 20'000'000}).share_of_link,
              testing::DoubleNear(0.195, 0.005));
}

}  // namespace
}  // namespace verbcast::test
