// A seeded network in virtual time, for protocols that do no I/O.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <queue>
#include <random>

#include <verbcast/datagram.hpp>

#include "base/clock.hpp"

namespace verbcast::test {

using detail::Duration;
using detail::Time;

/// One station's link. Its rate and its queue are those of the way in.
struct Path {
  double loss = 0;
  double burst_loss = 0;  ///< The chance that the packet after a lost one is lost too.
  double duplication = 0;
  double corruption = 0;
  Duration delay = std::chrono::microseconds(50);
  Duration jitter{};  ///< Reorders.
  double mbit = 1000;
  std::size_t queue_bytes = std::size_t{1} << 20;
  bool cut = false;
};

/// Within a RapidCheck property: any of these faults, and any speed.
Path arbitrary_path();

/// The payload of a message: a slice of one long random text, at a place given by its number.
Bytes payload_of(std::uint64_t number, std::size_t size);

class VirtualNetwork {
 public:
  using Packet = std::shared_ptr<const std::vector<std::byte>>;

  struct Station {
    explicit Station(const Path& link = {}) : path(link) {}
    Station(const Station&) = delete;
    Station& operator=(const Station&) = delete;
    virtual ~Station() = default;

    virtual void handle(Bytes packet, const Peer& source) = 0;
    /// Does what is due, and returns its next deadline.
    virtual Time step() = 0;

    Path path;
    bool running = true;  ///< While it is not, what comes is lost, unless it is stopped.
    /// While it is stopped: what its socket holds.
    std::optional<std::vector<std::pair<Packet, Qpn>>> unread;
    Duration batching{};  ///< How long it reads packets before it acts on them.
    Time link_free{};
    bool last_lost = false;
    Time timer{};
  };

  explicit VirtualNetwork(std::uint64_t seed = 1) : random_(seed) {}

  /// False if `done` did not come to hold within `limit`.
  bool run_until(const std::function<bool()>& done, Duration limit = std::chrono::minutes(5));
  void run(Duration duration) {
    run_until([] { return false; }, duration);
  }

  /// As SIGSTOP and SIGCONT: a socket's worth of packets waits, and is read late.
  static void stop(Station& station);
  void resume(Station& station);

  Time now = Time{} + std::chrono::hours(1);

 protected:
  static Packet packet_of(const Message& message);
  std::uint64_t random() { return random_(); }
  void add(Station& station) { stations_.push_back(&station); }
  /// Through the queue and the faults of the addressee's link.
  void send(Station& to, const Packet& packet, Qpn source = {});
  /// Through the faults of the sender's link.
  void send_back(Station& from, Station& to, const Packet& packet) {
    carry(from, {now, 0, &to, packet, {}});
  }

 private:
  struct Entry {
    Time when;
    std::uint64_t order;
    Station* to;
    Packet packet;  // Null for a timer.
    Qpn source;
    bool operator>(const Entry& other) const {
      return when != other.when ? when > other.when : order > other.order;
    }
  };

  bool chance(double probability) {
    return probability > 0 && std::bernoulli_distribution(probability)(random_);
  }
  void carry(Station& link, Entry entry);
  void set_timer(Station& station, Time deadline);

  std::mt19937_64 random_;
  std::vector<Station*> stations_;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> agenda_;
  std::uint64_t order_ = 0;
};

}  // namespace verbcast::test
