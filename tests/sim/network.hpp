// A discrete-event simulation of hosts on one switch, with one multicast group. It is seeded, and
// its time is virtual. docs/simulator.md says what it models, and how that compares with real
// sockets.
#pragma once

#include <functional>
#include <queue>
#include <random>

#include "sim/host.hpp"

namespace verbcast::test {

/// The payload of a message: a slice of one long random text, at a place given by its number.
Bytes payload_of(std::uint64_t number, std::size_t size);

class Network {
 public:
  explicit Network(std::uint64_t seed = 1) : random_(seed) {}

  /// Returns a Path::uplink. A packet that it loses is lost to all the hosts behind it.
  std::size_t add_uplink(double loss);

  /// False if `done` did not come to hold within `limit`. Every program runs a step first, so that
  /// it sees what a test has changed.
  bool run_until(const std::function<bool()>& done, Duration limit = std::chrono::minutes(5));
  void run(Duration duration) {
    run_until([] { return false; }, duration);
  }
  std::uint64_t random() { return random_(); }

  Time now = Time{} + std::chrono::hours(1);
  /// As without IGMP snooping: multicast also fills the links of hosts that have not joined.
  bool floods = false;
  /// A firewall for unicast.
  std::function<bool(const Host& from, const Host& to)> forbids;
  /// It is told of every packet that reaches the switch.
  std::function<void(Host& from, const std::optional<Peer>& to, Bytes packet)> tap;

 private:
  friend class Host;

  /// A packet from `host` reaches the switch; or with none, the host's next step is due.
  struct Event {
    Time when;
    std::uint64_t order;
    Host* host;
    Host::Packet packet{};
    std::optional<Peer> to{};

    bool operator>(const Event& other) const {
      return when != other.when ? when > other.when : order > other.order;
    }
  };
  struct Uplink {
    double loss = 0;
    bool loses_this_packet = false;
  };

  std::uint32_t add(Host& host);
  void send_to_switch(Host& from, const std::optional<Peer>& to, Host::Packet packet, Time leaves);
  void forward(const Event& event);
  void forward_to(Host& to, const Event& event);
  /// Applies the faults of a host's link, and calls `arrive` for each copy that gets through.
  template <typename Arrive>
  void cross(const Path& path, Host::Wire& wire, Host::Packet packet, Time leaves, Arrive arrive);
  void schedule_step(Host& host, Time when);
  bool chance(double probability) {
    return probability > 0 && std::bernoulli_distribution(probability)(random_);
  }

  std::mt19937_64 random_;
  std::vector<Host*> hosts_;
  std::vector<Uplink> uplinks_;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> agenda_;
  std::uint64_t order_ = 0;
};

}  // namespace verbcast::test
