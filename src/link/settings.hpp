// From what the user asked for to what an endpoint runs with.
#pragma once

#include <verbcast/options.hpp>

#include "base/clock.hpp"
#include "discovery/topology.hpp"
#include "fabric/fabric.hpp"

namespace verbcast::detail {

/// The receive buffers of that size which such a link fills while their reader is away.
std::uint32_t automatic_receive_depth(std::uint32_t rate_mbps, std::size_t buffer_size) noexcept;

struct Settings {
  FabricConfig fabric{};
  std::optional<QKey> qkey{};
  bool loopback = true;
  Progress progress = Progress::automatic;
  Prefix range{};
  Duration claim_time{};
  bool answer_pings = true;
  bool pinger = false;  ///< A Pinger's endpoint joins the control group, and defends nothing.
};

/// Checks `options` and fills in the defaults. Throws Error.
Settings settle(const EndpointOptions& options);
/// The same on a given host, with no look at the environment.
Settings settle(const EndpointOptions& options, const Topology& topology);

}  // namespace verbcast::detail
