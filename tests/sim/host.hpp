// A simulated host: its link to the switch, its queues, and one thread that has a CPU to itself.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "driver/pump.hpp"

namespace verbcast::test {

using detail::Duration;
using detail::Time;

/// A host's link to the switch. The rate and the delay hold in each direction.
struct Path {
  double loss = 0;
  double burst_loss = 0;  ///< The chance that the packet after a lost one is lost too.
  double duplication = 0;
  double corruption = 0;
  Duration delay = std::chrono::microseconds(25);
  Duration jitter{};  ///< It reorders packets.
  double mbit = 1000;
  std::size_t queue_bytes = std::size_t{1} << 20;  ///< The switch's queue towards this host.
  /// So many bytes pass at once after a pause, as through a token bucket. A real link has none.
  std::size_t burst_bytes = 0;
  bool faults_outbound = true;  ///< Whether the faults above also hit what this host sends.
  bool cut = false;
  bool hears_multicast = true;
  std::size_t largest_packet = SIZE_MAX;  ///< Larger ones do not reach this host.
  std::optional<std::size_t> uplink{};    ///< From Network::add_uplink().
};

/// What a host's hardware and kernel cost. The defaults are a guess at an RDMA NIC with a spare
/// core, and have met no hardware.
struct Machine {
  std::size_t receive_ring = 512;  ///< In packets, as is the next.
  std::size_t send_ring = EndpointOptions{}.send_depth;
  /// Whether what waits to be sent shares a queue with other traffic, as on `udp`.
  bool shares_send_queue = true;
  /// Whether the device tells the link's true rate, as an RDMA port does.
  bool knows_link_rate = false;
  bool checks_icrc = false;  ///< It only says so. Path::corruption still gets through.
  Duration per_packet = std::chrono::nanoseconds(250);  ///< To send or receive one.
  Duration per_call = std::chrono::nanoseconds(200);    ///< To send or receive a batch, or none.
  Duration wake_latency =
      std::chrono::microseconds(5);  ///< From a packet or a timer to the thread.
  /// The thread is off its CPU for `pause` in every `pause_period`, at a phase of its own.
  Duration pause{};
  Duration pause_period{};
};

class Network;

/// A subclass is the host's program, and runs a protocol through a Pump as a Driver would.
class Host : public detail::PacketPort {
 public:
  using Packet = std::shared_ptr<const std::vector<std::byte>>;
  using Sleep = detail::Pump::Sleep;
  /// From run(): the program has more to do at once.
  static constexpr Sleep no_sleep{};

  /// A host that has not `joined` only sends to the group.
  Host(Network& on, const Path& link, const Machine& hardware, bool joined);

  SendResult send(const detail::PacketDestination& to, std::span<const Message> packets) override;
  std::size_t queued_bytes() override;
  [[nodiscard]] detail::LinkFacts link() const override {
    return {machine.knows_link_rate ? static_cast<std::uint32_t>(path.mbit) : 0,
            machine.knows_link_rate, machine.receive_ring, machine.checks_icrc};
  }
  bool is_closed(const Peer& peer) override;
  std::span<const Datagram> receive() override;
  Time read_clock() override { return clock_; }

  [[nodiscard]] Peer address() const noexcept { return {.qpn = Qpn(number_)}; }
  /// As SIGSTOP and SIGCONT. Meanwhile the receive ring fills.
  void stop() noexcept { stopped_ = true; }
  void resume() noexcept { stopped_ = false; }

  Network& network;
  Path path;
  Machine machine;
  bool running = true;  ///< While it is not, the program is dead, and what comes is lost.
  std::uint64_t bytes_sent = 0;
  std::uint64_t ring_drops = 0;
  std::uint64_t queue_drops = 0;  ///< In the switch's queue towards this host.

 protected:
  /// Runs the program for one short step, since packets that come meanwhile are seen only later.
  /// `woken` says that it slept before. Its calls advance the host's clock by what they cost.
  virtual Sleep run(bool woken) = 0;

 private:
  friend class Network;

  struct Arrival {
    Time when;
    Packet packet;
    Peer source;
    bool by_multicast;
  };
  /// One direction of the link.
  struct Wire {
    Time free_at{};
    bool last_lost = false;
  };

  /// Runs a step if the thread can, and returns when the next is due.
  Time step(Time now);
  /// Returns when the packet wakes the thread, if it does.
  Time on_arrival(Arrival arrival, Time now);
  void fill_ring(Time now);
  /// Puts a packet on a wire at `now` or later, and returns when its last bit has left.
  Time serialise(Wire& wire, std::size_t bytes, Time now) const noexcept;
  [[nodiscard]] double backlog_bytes(const Wire& wire, Time now) const noexcept;

  std::uint32_t number_;
  bool joined_;
  bool stopped_ = false;
  std::uint64_t pause_phase_;
  Time clock_;  // It is ahead of the network's while the thread works.
  Time step_due_ = detail::never;
  bool asleep_ = true;
  bool wakes_for_packets_ = true;
  bool wants_send_room_ = false;

  Wire outbound_;
  Wire inbound_;
  std::deque<Time> departures_;   // Of the packets in the send ring.
  std::deque<Arrival> arriving_;  // In the order of time.
  std::deque<Arrival> ring_;
  std::vector<Packet> batch_packets_;
  std::vector<Datagram> batch_;
};

}  // namespace verbcast::test
