// A new team's test of the network: a barrier, as collective 0, with one packet of the full size
// from each rank, since a switch may drop only those.
#pragma once

#include <fmt/core.h>

#include "team/collective_queue.hpp"
#include "team/schedules.hpp"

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
        sent_(transport.sender().window().fragment_capacity()),
        received_(sent_.size()) {
    Collective barrier = barrier_schedule(transport.self());
    for (Collective::Send& send : barrier.steps.front().sends) send.rest = sent_;
    for (Collective::Receive& receive : barrier.steps.front().receives) receive.rest = received_;
    queue.start(std::move(barrier));
  }

  /// What has not been shown to work so far.
  [[nodiscard]] ProbeFailure failure() const {
    if (queue_.completed() == 0 && !queue_.awaited().empty()) {
      const std::size_t rank = queue_.awaited().front().rank;
      const std::string size =
          transport_.ranks()[rank].address
              ? fmt::format(" in packets of {} bytes", transport_.terms().packet_size)
              : "";
      return {ProbeFailure::Kind::no_multicast,
              fmt::format("multicast from rank {} does not arrive{}", rank, size)};
    }
    if (queue_.completed() > 0 && transport_.sender().flushed()) return {};
    return {ProbeFailure::Kind::no_unicast, "what it sent is not acknowledged by unicast"};
  }

 private:
  TeamTransport& transport_;
  const CollectiveQueue& queue_;
  std::vector<std::byte> sent_;
  std::vector<std::byte> received_;  // The packets of all other ranks overwrite each other here.
};

}  // namespace verbcast::detail
