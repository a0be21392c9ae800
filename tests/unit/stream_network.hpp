// Stream protocols on a seeded virtual network, in virtual time.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <queue>
#include <random>

#include "stream/receiver_protocol.hpp"
#include "stream/sender_protocol.hpp"

namespace verbcast::test {

using detail::Duration;
using detail::Time;

/// One receiver's link. Its faults hit both directions; its rate and queue, only the way in.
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

/// The payload of a message: a slice of one long random text, at a place given by its number.
Bytes payload_of(std::uint64_t number, std::size_t size);

class StreamNetwork {
 public:
  struct Sender final : detail::PacketSink {
    Sender(StreamNetwork& on, const SenderOptions& options, std::size_t packet_size,
           std::uint64_t first);
    std::size_t send(std::span<const Message> packets) override;
    [[nodiscard]] std::size_t count(SenderEvent::Kind kind) const;

    StreamNetwork& network;
    StreamId id;
    detail::SenderProtocol protocol;
    std::uint64_t first_message;
    std::vector<std::size_t> sizes;  ///< Of the messages to send. Tests may add to it.
    std::size_t appended = 0;
    bool finishes = true;
    bool in_place = false;
    bool running = true;
    std::vector<SenderEvent> events;
    std::size_t largest_packet = 0;
    Time timer{};
  };

  /// What a receiver has been told of one stream. Each message is checked as it comes.
  struct Account {
    std::uint64_t first = 0;
    std::uint64_t next = 0;
    std::uint64_t delivered = 0;
    std::uint64_t missed = 0;
    std::vector<Delivery> notices;  ///< All but the messages.

    [[nodiscard]] bool ended_with(Delivery::Kind kind) const {
      return !notices.empty() && notices.back().kind == kind;
    }
  };

  struct Receiver {
    detail::ReceiverProtocol protocol;
    Path path;
    std::size_t packet_size = 0;
    bool reading = true;
    bool running = true;
    std::map<StreamId, Account> accounts{};
    Time link_free{};
    bool last_lost = false;
    Time timer{};
  };

  explicit StreamNetwork(std::uint64_t seed = 1) : random_(seed) {}

  Sender& add_sender(SenderOptions options, std::vector<std::size_t> sizes,
                     std::size_t packet_size = 1448, std::uint64_t first_message = 0);
  Receiver& add_receiver(const Path& path = {}, ReceiverOptions options = {},
                         std::size_t packet_size = 1448);

  /// False if `done` did not come to hold within `limit`.
  bool run_until(const std::function<bool()>& done, Duration limit = std::chrono::minutes(5));
  void run(Duration duration) {
    run_until([] { return false; }, duration);
  }
  bool run_to_end(const Sender& sender) {
    return run_until([&] { return sender.protocol.finished(); });
  }

  Time now = Time{} + std::chrono::hours(1);
  std::deque<Sender> senders;
  std::deque<Receiver> receivers;
  std::vector<Time> reports_arrived;

 private:
  using Packet = std::shared_ptr<const std::vector<std::byte>>;
  struct Entry {
    Time when;
    std::uint64_t order;
    Sender* sender;  // The addressee, unless there is a receiver.
    Receiver* receiver;
    Packet packet;  // Null for a timer.
    bool operator>(const Entry& other) const {
      return std::tie(when, order) > std::tie(other.when, other.order);
    }
  };

  bool chance(double probability) {
    return probability > 0 && std::bernoulli_distribution(probability)(random_);
  }
  void multicast(const Packet& packet);
  void carry(Receiver& link, Entry entry);
  void step(Sender& sender);
  void step(Receiver& receiver);
  void check(Receiver& receiver, const Delivery& delivery);
  void set_timer(Time& timer, Time deadline, Sender* sender, Receiver* receiver);

  std::mt19937_64 random_;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> agenda_;
  std::uint64_t order_ = 0;
};

}  // namespace verbcast::test
