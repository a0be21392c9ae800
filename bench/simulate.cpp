// The job of bench/stream_job.cpp in the simulator.
//
//     simulate PLATFORM SENDERS RECEIVERS MIB MBIT LOSS QUEUE-BYTES SEED [FIRST-RECEIVER'S-MBIT]
//
// It prints a line for each sender, as that does; and then the share of packets that were lost to
// full receive rings. PLATFORM is test-bed or rdma; free-cpu is rdma with no cost or pause, and
// unknown-rate is rdma whose devices do not tell their rate. On no-multicast, which is rdma
// too, the receivers relay.
#include <iostream>

#include "sim/platforms.hpp"
#include "sim/stream_network.hpp"

namespace {

using namespace verbcast;
using namespace verbcast::test;
using Words = std::vector<std::string>;

Platform platform_named(const std::string& name, double mbit) {
  if (name == "test-bed") return test_bed(mbit);
  Platform platform = rdma(mbit);
  Machine& machine = platform.machine;
  if (name == "free-cpu") machine.per_packet = machine.per_call = machine.pause = {};
  if (name == "unknown-rate") machine.knows_link_rate = false;
  if (name == "no-multicast") platform.path.hears_multicast = false;
  return platform;
}

void streams(const Words& words) {
  const auto platform_at = [&](std::size_t word) {
    Platform platform = platform_named(words.at(1), std::stod(words.at(word)));
    platform.path.queue_bytes = std::stoul(words.at(7));
    return platform;
  };
  const Platform platform = platform_at(5);
  StreamNetwork network(std::stoul(words.at(8)));
  network.sender_path = platform.path;
  network.floods = platform.floods;
  while (network.receivers.size() < std::stoul(words.at(3))) {
    Platform own = platform_at(network.receivers.empty() && words.size() > 9 ? 9 : 5);
    own.path.loss = std::stod(words.at(6));
    network.machine = own.machine;
    network.add_receiver(own.path, {}, platform.packet_size);
  }
  network.machine = platform.machine;
  const std::vector<std::size_t> sizes(4 * std::stoul(words.at(4)), std::size_t{256} << 10);
  while (network.senders.size() < std::stoul(words.at(2)))
    network.add_sender({}, sizes, platform.packet_size);
  if (!platform.path.hears_multicast) network.introduce(network.senders.front());
  const auto has_finished = [](const auto& each) { return each.protocol.finished(); };
  if (!network.run_until([&] { return std::ranges::all_of(network.senders, has_finished); }))
    throw std::runtime_error("a stream does not end");

  for (const StreamNetwork::Sender& each : network.senders) {
    const StreamCounters& counters = each.protocol.counters();
    std::cout << std::fixed << detail::in_seconds(each.first_sent.time_since_epoch()) << ' '
              << detail::in_seconds(network.now.time_since_epoch()) << ' ' << counters.packets
              << ' ' << counters.reports << ' ' << each.count(SenderEvent::Kind::confirmed) << ' '
              << counters.retransmissions + counters.parities << '\n';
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
  streams(Words(argv, argv + argc));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "simulate: " << error.what() << '\n';
  return 1;
}
