// Teams in the simulator, on RDMA links.
//
//     simulate_team broadcast|allgather|barrier RANKS BYTES MBIT steady|pausing
//
// It prints, for a new team's first collective: its seconds; the packets that all ranks sent, with
// the acknowledgements that follow; the multicasts among those that left before it was complete;
// and the most ranks whose unicast any one heard. BYTES is an allgather's block.
//
//     simulate_team binomial|chain RANKS BYTES MBIT steady|pausing
//
// It prints the seconds of such a broadcast by unicast, with no header, flow control or repair.
//
//     simulate_team memory RANKS BYTES MBIT steady|pausing
//
// It prints the bytes that the busiest parent has allocated or mapped, after a barrier, a small
// allgather, and a broadcast to which it came late.
#include <malloc.h>
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <set>

#include "sim/platforms.hpp"
#include "sim/team_rank.hpp"
#include "stream/window_size.hpp"

namespace {

using namespace verbcast;
using namespace verbcast::test;
using namespace std::chrono_literals;

/// Runs until `done` has come to hold for each in turn, and returns when the last was.
Time run_until_all(Network& network, auto& hosts, auto done) {
  auto next = hosts.begin();
  if (!network.run_until([&] {
        while (next != hosts.end() && done(**next)) ++next;
        return next == hosts.end();
      }))
    throw std::runtime_error("the team is stuck");
  Time end = network.now;
  for (const auto& each : hosts) end = std::max(end, each->read_clock());
  return end;
}

class Job {
 public:
  Job(std::size_t size, const Platform& platform) {
    const auto mbps = static_cast<std::uint32_t>(platform.path.mbit);
    const detail::TeamTerms terms{network_.random(), platform.packet_size,
                                  detail::team_window(size, mbps), false, mbps};
    while (ranks_.size() < size) {
      ranks_.push_back(std::make_unique<TeamRank>(network_, detail::RankInfo{ranks_.size(), size},
                                                  platform.path, terms, platform.machine));
    }
    settle();
  }

  void time(const std::string& collective, std::size_t bytes) {
    std::size_t packets = 0;
    std::size_t multicasts = 0;
    std::vector<std::set<Qpn>> heard(ranks_.size());
    network_.tap = [&](Host& from, const std::optional<Peer>& to, Bytes /*packet*/) {
      ++packets;
      if (!to) ++multicasts;
      if (to) heard.at(static_cast<std::size_t>(to->qpn)).insert(from.address().qpn);
    };
    const Time start = network_.now;
    prepare(collective == "allgather" ? bytes * ranks_.size() : bytes);
    for (const auto& each : ranks_) begin(*each, collective, bytes);
    const Time end = run_until_all(network_, ranks_, [](const TeamRank& each) {
      return each.protocol.completed() == each.protocol.started();
    });
    const std::size_t on_critical_path = multicasts;
    settle();
    std::cout << detail::in_seconds(end - start) << ' ' << packets << ' ' << on_critical_path << ' '
              << std::ranges::max(heard, {}, &std::set<Qpn>::size).size() << '\n';
  }

  void measure_memory(std::size_t bytes) {
    constexpr std::size_t block = 64;
    std::unique_ptr<TeamRank>& busiest = ranks_.at(1);
    prepare(block * ranks_.size());
    for (const auto& each : ranks_) each->barrier();
    for (const auto& each : ranks_) begin(*each, "allgather", block);
    settle();
    prepare(bytes);
    for (const auto& each : ranks_) {
      if (each != busiest) begin(*each, "broadcast", bytes);
    }
    network_.run(10ms);
    begin(*busiest, "broadcast", bytes);
    settle();
    const std::size_t before = bytes_in_use();
    busiest.reset();
    std::cout << before - bytes_in_use() << '\n';
  }

 private:
  /// A thousand buffers would not fit in memory. So a few ranks have their own, and the rest share.
  static constexpr std::size_t checked_ranks = 8;

  void prepare(std::size_t bytes) {
    expected_.resize(bytes);
    for (std::size_t at = 0; at < bytes; at += 4096)
      std::ranges::copy(payload_of(at, std::min<std::size_t>(4096, bytes - at)), &expected_[at]);
    buffers_.assign(checked_ranks + 1, std::vector<std::byte>(bytes));
  }

  void begin(TeamRank& rank, const std::string& collective, std::size_t bytes) {
    const detail::RankInfo self = rank.self;
    const std::size_t from_last = self.size - 1 - self.rank;
    const std::span<std::byte> buffer = buffers_[std::min(from_last, checked_ranks)];
    if (collective == "barrier") return rank.barrier();
    rank.protocol.start(
        collective == "broadcast"
            ? detail::broadcast_schedule(self, self.rank == 0 ? expected_ : buffer, 0)
            : detail::allgather_schedule(self, rank.protocol.allgather_limits(),
                                         Bytes(expected_).subspan(self.rank * bytes, bytes), buffer,
                                         std::vector(self.size, bytes)));
  }

  void settle() {
    run_until_all(network_, ranks_, [](const TeamRank& each) {
      if (const auto& error = each.protocol.error()) throw Error(*error);
      return each.protocol.flushed();
    });
    network_.run(50ms);
    for (std::size_t i = 0; i < std::min(buffers_.size(), ranks_.size() - 1); ++i) {
      if (buffers_[i] != expected_) throw std::runtime_error("the data is wrong");
    }
  }

  /// What malloc has handed out, and what is mapped beside its heap.
  static std::size_t bytes_in_use() {
    std::size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    return (pages * static_cast<std::size_t>(getpagesize())) - mallinfo2().fordblks;
  }

  Network network_;
  std::vector<std::unique_ptr<TeamRank>> ranks_;
  std::vector<std::byte> expected_;
  std::vector<std::vector<std::byte>> buffers_;
};

/// In a chain it passes each packet on at once. In a tree it waits for the whole message, and then
/// sends it to one child after another.
struct Forwarder final : Host {
  Forwarder(Network& on, const Platform& platform, std::size_t bytes, bool is_root, bool pipelines)
      : Host(on, platform.path, platform.machine, false),
        packet(payload_of(0, std::min(bytes, platform.packet_size))),
        packets((bytes + platform.packet_size - 1) / platform.packet_size),
        received(is_root ? packets : 0),
        is_pipelined(pipelines) {}

  Sleep run(bool /*woken*/) override {
    received += receive().size();
    const std::size_t may_send =
        is_pipelined || received == packets ? received * children.size() : 0;
    const std::size_t count =
        std::min({may_send - sent, packets - (sent % packets), std::size_t{32}});
    if (count == 0) return {detail::never};
    const std::vector<Message> batch(count, {.payload = packet});
    const std::size_t taken = send({children[sent / packets]}, batch).sent;
    sent += taken;
    return taken == count ? no_sleep : Sleep{detail::never};
  }

  Bytes packet;
  std::size_t packets;
  std::size_t received;
  bool is_pipelined;
  std::size_t sent = 0;
  std::vector<Peer> children;
};

void time_by_unicast(bool is_chain, std::size_t size, std::size_t bytes, const Platform& platform) {
  Network network;
  std::vector<std::unique_ptr<Forwarder>> hosts;
  for (std::size_t rank = 0; rank < size; ++rank) {
    hosts.push_back(std::make_unique<Forwarder>(network, platform, bytes, rank == 0, is_chain));
    if (rank == 0) continue;
    hosts[is_chain ? rank - 1 : rank - std::bit_floor(rank)]->children.push_back(
        hosts.back()->address());
  }
  const Time start = network.now;
  const Time end = run_until_all(
      network, hosts, [](const Forwarder& each) { return each.received == each.packets; });
  std::cout << detail::in_seconds(end - start) << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  const std::string& kind = words.at(1);
  const std::size_t ranks = std::stoul(words.at(2));
  const std::size_t bytes = std::stoul(words.at(3));
  Platform platform = rdma(std::stod(words.at(4)));
  if (words.at(5) == "steady") platform.machine.pause = {};
  if (kind == "binomial" || kind == "chain") {
    time_by_unicast(kind == "chain", ranks, bytes, platform);
  } else if (kind == "memory") {
    Job(ranks, platform).measure_memory(bytes);
  } else {
    Job(ranks, platform).time(kind, bytes);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "simulate_team: " << error.what() << '\n';
  return 1;
}
