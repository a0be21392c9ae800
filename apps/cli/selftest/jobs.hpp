// Both ends of a selftest's stream, and a rank of its team. All throw std::runtime_error.
#pragma once

#include <stop_token>

#include "note.hpp"

namespace cli::selftest {

/// Sends for two seconds, and waits until all have checked what they got. Describes the rate.
std::string send_stream(verbcast::StreamSender& sender, std::size_t receivers);
void receive_stream(const verbcast::Group& group, const verbcast::EndpointOptions& options,
                    const std::stop_token& stop);

struct TeamPlace {
  std::uint64_t team = 0;
  std::size_t rank = 0;
  std::size_t size = 0;
};

/// The request that makes a team of its sender, as rank 0, and `servers`.
Note team_request(std::span<const std::uint64_t> servers);
std::optional<TeamPlace> place_in_team(const Note& request, std::uint64_t server);
/// The ranks find each other on `home`. Describes how long collectives take.
std::string run_team(const TeamPlace& place, const verbcast::Group& home,
                     const verbcast::EndpointOptions& options, const std::stop_token& stop = {});

}  // namespace cli::selftest
