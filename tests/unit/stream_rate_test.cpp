// How well a stream uses a link. Time is virtual here, so these figures are exact.
#include "sim/stream_network.hpp"
#include "support/matchers.hpp"

namespace verbcast::test {
namespace {

struct Figures {
  double share_of_link = 0;  ///< Of the slowest, for payload.
  double sent_per_byte = 0;
  StreamCounters counters;
};

Figures transfer(const std::vector<Path>& paths, std::size_t mib,
                 const SenderOptions& options = {}) {
  StreamNetwork network;
  for (const Path& path : paths) network.add_receiver(path);
  auto& sender = network.add_sender(options, std::vector<std::size_t>(4 * mib, 1 << 18));
  const Time start = network.now;
  EXPECT_TRUE(network.run_to_end(sender));
  EXPECT_EQ(sender.count(SenderEvent::Kind::confirmed), paths.size());
  const auto bytes = static_cast<double>(mib << 20);
  const double seconds = std::chrono::duration<double>(network.now - start).count();
  const StreamCounters& counters = sender.protocol.counters();
  const Figures outcome{bytes * 8 / seconds / 1e6 / std::ranges::min(paths, {}, &Path::mbit).mbit,
                        static_cast<double>(counters.packet_bytes) / bytes, counters};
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

TEST(StreamRate, FindsTheSlowestLinkWhateverItsSpeedAndQueue) {
  for (const Path& slowest :
       {Path{.mbit = 50, .queue_bytes = 64 << 10}, Path{.mbit = 2, .queue_bytes = 64 << 10},
        Path{.delay = std::chrono::milliseconds(5), .mbit = 50},
        Path{.mbit = 500, .queue_bytes = 16 << 10}}) {
    const Figures outcome = transfer({{}, slowest}, slowest.mbit < 10 ? 4 : 16);
    EXPECT_GT(outcome.share_of_link, slowest.mbit < 100 ? 0.8 : 0.6) << slowest.mbit;
    EXPECT_LT(outcome.sent_per_byte, 1.2) << slowest.mbit;
  }
}

TEST(StreamRate, KeepsToItsCap) {
  EXPECT_THAT(transfer({{.mbit = 100}}, 4, {.max_rate = 20'000'000}).share_of_link,
              testing::DoubleNear(0.195, 0.005));
}

}  // namespace
}  // namespace verbcast::test
