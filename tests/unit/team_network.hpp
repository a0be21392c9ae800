// Team protocols on a seeded virtual network, in virtual time.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <numeric>

#include "team/team_protocol.hpp"
#include "unit/virtual_network.hpp"

namespace verbcast::test {

class TeamNetwork : public VirtualNetwork {
 public:
  struct Rank final : Station, detail::TeamSink {
    Rank(TeamNetwork& on, detail::Seat where, const Path& link, const detail::TeamTerms& terms)
        : Station(link), network(on), seat(where), protocol(seat, terms, *this) {}

    void handle(Bytes packet, const Peer& source) override {
      protocol.handle(packet, source, network.now);
    }
    Time step() override {
      protocol.transmit(network.now);
      return protocol.deadline();
    }
    std::size_t send(std::span<const Message> packets) override {
      for (const Message& message : packets) {
        const Packet packet = packet_of(message);
        for (Rank& to : network.ranks) {
          if (&to != this && to.hears_multicast && packet->size() <= to.largest_packet)
            network.send(to, packet, Qpn(seat.rank));
        }
        if (network.eavesdropper) network.eavesdropper(*this, *packet);
      }
      return packets.size();
    }
    bool unicast(const Peer& peer, std::span<const Message> packets) override {
      for (const Message& message : packets) {
        network.send(network.ranks[static_cast<std::size_t>(peer.qpn)], packet_of(message),
                     Qpn(seat.rank));
      }
      return true;
    }

    /// A buffer that must come to hold `expected`.
    std::span<std::byte> expect(Bytes expected, bool filled) {
      auto& [actual, wanted] = results.emplace_back(std::string(expected.size(), '\0'), expected);
      if (filled) actual = as_text(wanted);
      return std::as_writable_bytes(std::span(actual));
    }
    void broadcast(std::size_t root, std::size_t size) {
      protocol.start(detail::Collective::broadcast(
          seat, expect(payload_of(protocol.started(), size), root == seat.rank), root));
    }
    void allgather(const std::vector<std::size_t>& sizes) {
      const Bytes all = payload_of(protocol.started(), std::reduce(sizes.begin(), sizes.end()));
      const std::size_t offset = std::reduce(sizes.data(), sizes.data() + seat.rank);
      protocol.start(detail::Collective::allgather(seat, all.subspan(offset, sizes[seat.rank]),
                                                   expect(all, false), sizes));
    }
    void barrier() { protocol.start(detail::Collective::barrier(seat)); }
    [[nodiscard]] bool is_right() const {
      return !protocol.error() && std::ranges::all_of(results, [](const auto& each) {
        return each.first == as_text(each.second);
      });
    }

    TeamNetwork& network;
    detail::Seat seat;
    detail::TeamProtocol protocol;
    std::deque<std::pair<std::string, Bytes>> results;
    bool hears_multicast = true;
    std::size_t largest_packet = SIZE_MAX;
  };

  explicit TeamNetwork(const std::vector<Path>& paths, std::size_t window = 4 << 20,
                       std::uint64_t seed = 1, std::size_t packet_size = 1448, bool mail = false)
      : VirtualNetwork(seed) {
    // The ranks' tags pass 2^32.
    const detail::TeamTerms terms{random() | 0xfffffffe, packet_size, window, mail};
    for (const Path& path : paths)
      add(ranks.emplace_back(*this, detail::Seat{ranks.size(), paths.size()}, path, terms));
  }

  bool settle(Duration limit = std::chrono::minutes(5)) {
    auto next = ranks.begin();
    return run_until(
        [&] {
          while (next != ranks.end() && next->protocol.flushed()) ++next;
          return next == ranks.end();
        },
        limit);
  }
  testing::AssertionResult settles_right() {
    if (settle() && std::ranges::all_of(ranks, &Rank::is_right)) return testing::AssertionSuccess();
    testing::AssertionResult failure = testing::AssertionFailure();
    for (const Rank& rank : ranks) {
      const std::optional<Error>& error = rank.protocol.error();
      failure << "\nrank " << rank.seat.rank << " completed " << rank.protocol.completed() << " of "
              << rank.protocol.started() << ' ' << (error ? error->what() : "");
    }
    return failure;
  }

  /// How long it takes until the last rank has completed what `start` starts at each.
  Duration time_of(const std::function<void(Rank&)>& start) {
    EXPECT_TRUE(settle());
    const Time before = now;
    std::ranges::for_each(ranks, start);
    EXPECT_TRUE(run_until([&] {
      return std::ranges::all_of(ranks, [](const Rank& each) {
        return each.protocol.completed() == each.protocol.started();
      });
    }));
    return now - before;
  }

  std::deque<Rank> ranks;
  std::function<void(Rank& from, Bytes packet)> eavesdropper;  ///< It hears every multicast.
};

}  // namespace verbcast::test
