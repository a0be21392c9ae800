// The job of bench/stream_job.cpp in the simulator.
//
//     simulate test-bed|rdma SENDERS RECEIVERS MIB MBIT LOSS QUEUE-BYTES SEED
//
// It prints a line for each sender, as that does; and then the share of packets that were lost to
// full receive rings.
#include <iostream>

#include "sim/stream_network.hpp"

namespace {

using namespace std::chrono_literals;
using namespace verbcast;
using namespace verbcast::test;

struct Platform {
  Path path;
  Machine machine;
  std::size_t packet_size = 0;
  bool floods = false;
};

/// `udp` between network namespaces, shaped as tools/testbed does it. The costs are those of
/// `./dev bench` on two cores: a send delivers to the other hosts before it returns.
Platform test_bed(double mbit) {
  const auto burst = static_cast<std::size_t>(std::max(mbit * 1e6 / 8 * 250e-6, 2.0 * 1514));
  return {{.delay = 2us, .mbit = mbit, .burst_bytes = burst},
          {.receive_ring = 3600,
           .send_ring = 3600,
           .per_packet = 2us,
           .per_call = 3us,
           .wake_latency = 80us},
          1448,
          true};
}

/// An MTU of 4,096 and a round trip of 10 µs. Each host pauses for 200 µs every 10 ms.
Platform rdma(double mbit) {
  return {{.delay = 2500ns, .mbit = mbit},
          {.shares_send_queue = false, .pause = 200us, .pause_period = 10ms},
          4096};
}

void simulate(const std::vector<std::string>& words) {
  const double mbit = std::stod(words.at(5));
  Platform platform = words.at(1) == "rdma" ? rdma(mbit) : test_bed(mbit);
  platform.path.queue_bytes = std::stoul(words.at(7));
  platform.path.faults_outbound = false;
  StreamNetwork network(std::stoul(words.at(8)));
  network.sender_path = platform.path;
  network.floods = platform.floods;
  network.machine = platform.machine;
  platform.path.loss = std::stod(words.at(6));
  while (network.receivers.size() < std::stoul(words.at(3)))
    network.add_receiver(platform.path, {}, platform.packet_size);
  const std::vector<std::size_t> sizes(4 * std::stoul(words.at(4)), std::size_t{256} << 10);
  while (network.senders.size() < std::stoul(words.at(2)))
    network.add_sender({}, sizes, platform.packet_size);
  const auto has_finished = [](const auto& each) { return each.protocol.finished(); };
  if (!network.run_until([&] { return std::ranges::all_of(network.senders, has_finished); }))
    throw std::runtime_error("a stream does not end");

  for (const StreamNetwork::Sender& each : network.senders) {
    const StreamCounters& counters = each.protocol.counters();
    std::cout << std::fixed << detail::in_seconds(each.first_sent.time_since_epoch()) << ' '
              << detail::in_seconds(network.now.time_since_epoch()) << ' ' << counters.packets
              << ' ' << counters.reports << ' ' << each.count(SenderEvent::Kind::confirmed) << '\n';
  }
  std::uint64_t dropped = 0;
  std::uint64_t taken = 0;
  for (const StreamNetwork::Receiver& each : network.receivers) {
    dropped += each.ring_drops;
    taken += each.protocol.counters().packets;
  }
  std::cout << static_cast<double>(dropped) / static_cast<double>(dropped + taken) << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  simulate({argv, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::cerr << "simulate: " << error.what() << '\n';
  return 1;
}
