// A stream in its steady state allocates nothing, also while it repairs.
#include "support/matchers.hpp"

#include <random>

#include "sim/network.hpp"
#include "stream/receive/receiver_protocol.hpp"
#include "stream/send/sender_protocol.hpp"
#include "support/allocation_count.hpp"
#include "support/packet_list.hpp"

namespace verbcast::test {
namespace {

void take_all(detail::ReceiverProtocol& receiver) {
  while (!receiver.take().empty()) {
  }
}

class StreamAllocations : public testing::TestWithParam<std::size_t> {};
// Packed, split, fragments that are joined, fragments that are placed, and larger than the window.
INSTANTIATE_TEST_SUITE_P(Stream, StreamAllocations,
                         testing::Values(64, 1000, 5000, 20'000, 600'000));

TEST_P(StreamAllocations, EndOnceItsBuffersHaveGrown) {
  constexpr std::size_t packet_size = 1448;
  constexpr std::size_t window = 1;
  PacketList data(packet_size);
  PacketList reports(packet_size);
  detail::SenderProtocol sender(StreamId{1}, {.min_receivers = 2, .window = window}, packet_size,
                                data);
  detail::ReceiverProtocol first(ReceiverId{1}, {.window = window}, packet_size, reports);
  detail::ReceiverProtocol second(ReceiverId{2}, {.window = window}, packet_size, reports);
  std::mt19937 random;
  Time now = Time{} + std::chrono::hours(1);

  const auto deliver = [&](std::size_t bytes, unsigned lose_one_in, int rounds_per_take = 1) {
    const std::uint64_t goal = second.counters().message_bytes + bytes;
    for (int round = 0; round < 100'000 && second.counters().message_bytes < goal; ++round) {
      now += std::chrono::microseconds(200);
      for (const Bytes report : reports.packets) sender.handle(report, {}, now);
      reports.packets.clear();
      while (sender.append(payload_of(0, GetParam()), false)) {
      }
      sender.transmit(now);
      for (detail::ReceiverProtocol* const receiver : {&first, &second}) {
        for (const Bytes packet : data.packets) {
          if (random() % lose_one_in != 0) receiver->handle(packet, {}, now);
        }
        if (round % rounds_per_take == 0) take_all(*receiver);
        receiver->transmit(now);
      }
      data.packets.clear();
    }
    return second.counters().message_bytes >= goal;
  };
  // Buffers grow with the worst loss so far, and with the most data in flight.
  ASSERT_TRUE(deliver(4 << 20, 5) && deliver(4 << 20, 10, 100) && deliver(8 << 20, 50));
  const std::uint64_t parities = sender.counters().parities;
  const std::size_t before = allocations();
  const bool delivered = deliver(8 << 20, 50);
  EXPECT_EQ(allocations() - before, 0U);
  EXPECT_TRUE(delivered);
  EXPECT_GT(sender.counters().parities, parities + 20);
}

}  // namespace
}  // namespace verbcast::test
