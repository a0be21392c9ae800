// A simulated host that is a rank of a team.
#pragma once

#include <deque>
#include <numeric>

#include "sim/network.hpp"
#include "team/team_protocol.hpp"

namespace verbcast::test {

/// Its program waits in the library for whatever a test has started.
struct TeamRank final : Host {
  TeamRank(Network& on, detail::RankInfo where, const Path& link, const detail::TeamTerms& terms,
           const Machine& hardware = {})
      : Host(on, link, hardware, true),
        self(where),
        protocol(self, terms, addresses(self.size), *this) {}

  /// Requires that the ranks are the network's first hosts.
  static std::vector<Peer> addresses(std::size_t ranks) {
    std::vector<Peer> all(ranks);
    for (std::size_t each = 0; each < ranks; ++each) all[each].qpn = Qpn(each);
    return all;
  }

  Sleep run(bool /*woken*/) override {
    pump.receive();
    pump.transmit();
    return pump.plan_sleep(detail::never);
  }

  /// A buffer that must come to hold `expected`.
  std::span<std::byte> expect(Bytes expected, bool filled) {
    auto& [actual, wanted] = results.emplace_back(std::string(expected.size(), '\0'), expected);
    if (filled) actual = as_text(wanted);
    return std::as_writable_bytes(std::span(actual));
  }
  void broadcast(std::size_t root, std::size_t size) {
    protocol.start(detail::broadcast_schedule(
        self, expect(payload_of(protocol.started(), size), root == self.rank), root));
  }
  void allgather(const std::vector<std::size_t>& sizes) {
    const Bytes all = payload_of(protocol.started(), std::reduce(sizes.begin(), sizes.end()));
    const std::size_t offset = std::reduce(sizes.data(), sizes.data() + self.rank);
    protocol.start(detail::allgather_schedule(self, protocol.allgather_limits(),
                                              all.subspan(offset, sizes[self.rank]),
                                              expect(all, false), sizes));
  }
  void barrier() { protocol.start(detail::barrier_schedule(self)); }
  [[nodiscard]] bool is_right() const {
    return !protocol.error() && std::ranges::all_of(results, [](const auto& each) {
      return each.first == as_text(each.second);
    });
  }

  detail::RankInfo self;
  detail::TeamProtocol protocol;
  detail::Pump pump{*this, &protocol};
  std::deque<std::pair<std::string, Bytes>> results;
};

/// Ends a rank's process, which breaks its lifelines.
inline void kill(std::deque<TeamRank>& ranks, std::size_t dead) {
  ranks[dead].running = false;
  for (const std::size_t each : ranks[dead].self.neighbours_of(dead))
    ranks[each].protocol.on_lifeline_broken(dead, false, ranks[each].network.now);
}

}  // namespace verbcast::test
