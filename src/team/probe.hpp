// A new team's test of the network, as collective 0. Every rank sends to its parent by unicast, and
// rank 0 multicasts; in a small team, all do. Each sends one packet of the full size, since a
// switch may drop only those.
#pragma once

#include <fmt/core.h>

#include "team/collective_queue.hpp"

namespace verbcast::detail {

struct ProbeFailure {
  /// In the order of blame: a rank that hears no multicast also leaves the others unanswered.
  enum class Kind : std::uint8_t { none = 0, no_unicast = 1, no_multicast = 2 };

  Kind kind = Kind::none;
  std::string reason{};
};

class NetworkProbe {
 public:
  NetworkProbe(TeamTransport& transport, CollectiveQueue& queue)
      : transport_(transport),
        queue_(queue),
        sent_(transport.sender(false).window().fragment_capacity()),
        received_(sent_.size()) {
    const RankInfo self = transport.self();
    Collective probe{Collective::Kind::barrier};
    Collective::Step& step = probe.steps.emplace_back();
    for (std::size_t root = 0; root < (self.tree().levels() == 0 ? self.size : 1); ++root) {
      if (root != self.rank) step.receives.push_back({{root}, received_});
      if (root == self.rank && self.size > 1) step.sends.push_back({sent_});
    }
    if (self.rank != 0) step.sends.push_back({sent_, true});
    for (const PositionRange child : self.subtrees_of(self.rank))
      step.receives.push_back({{self.rank_at(child.first, 0), true}, received_});
    std::ranges::sort(step.receives, {}, &Collective::Receive::origin);
    queue.start(std::move(probe));
  }

  /// What has not been shown to work so far.
  [[nodiscard]] ProbeFailure failure() const {
    for (const Collective::Receive& each : queue_.receives()) {
      if (queue_.completed() > 0 || each.done || each.origin.upward) continue;
      const std::string size =
          transport_.inbound().find(each.origin) != nullptr
              ? fmt::format(
                    " in packets of {} bytes, although small ones do; a switch port has a smaller "
                    "MTU, so give the group ,payload=1024",
                    transport_.terms().packet_size)
              : "; check the VLAN and the switch's IGMP snooping with `verbcast selftest`";
      return {ProbeFailure::Kind::no_multicast,
              fmt::format("multicast from rank {} does not arrive{}", each.origin.rank, size)};
    }
    if (queue_.completed() > 0 && transport_.flushed()) return {};
    return {ProbeFailure::Kind::no_unicast,
            "what it sent is not acknowledged by unicast; firewalls must let in each rank's UDP "
            "port, which unicast_port keeps the same"};
  }

 private:
  TeamTransport& transport_;
  const CollectiveQueue& queue_;
  std::vector<std::byte> sent_;
  std::vector<std::byte> received_;  // The packets of all other ranks overwrite each other here.
};

}  // namespace verbcast::detail
