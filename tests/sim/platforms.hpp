// The kinds of host and link that the benchmarks and the tests of speed simulate.
#pragma once

#include "link/settings.hpp"
#include "sim/host.hpp"

namespace verbcast::test {

struct Platform {
  Path path{};
  Machine machine{};
  std::size_t packet_size = 0;
  bool floods = false;
};

/// `udp` between network namespaces, shaped as tools/testbed does it. The costs are those of
/// `./dev bench` on two cores: a send delivers to the other hosts before it returns.
inline Platform test_bed(double mbit) {
  using namespace std::chrono_literals;
  const auto burst = static_cast<std::size_t>(std::max(mbit * 1e6 / 8 * 250e-6, 2.0 * 1514));
  return {{.delay = 2us, .mbit = mbit, .burst_bytes = burst, .faults_outbound = false},
          {.receive_ring = 3600,
           .send_ring = 3600,
           .per_packet = 2us,
           .per_call = 3us,
           .wake_latency = 80us},
          1448,
          true};
}

/// An MTU of 4,096, a round trip of 10 µs, and the default receive queue for that rate. Each host
/// pauses for 200 µs every 10 ms.
inline Platform rdma(double mbit) {
  using namespace std::chrono_literals;
  constexpr std::size_t mtu = 4096;
  return {{.delay = 2500ns, .mbit = mbit, .faults_outbound = false},
          {.receive_ring = detail::automatic_receive_depth(static_cast<std::uint32_t>(mbit), mtu),
           .shares_send_queue = false,
           .knows_link_rate = true,
           .pause = 200us,
           .pause_period = 10ms},
          mtu};
}

}  // namespace verbcast::test
