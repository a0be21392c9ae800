// Stream protocols on a seeded virtual network, in virtual time.
#pragma once

#include <deque>
#include <map>

#include "stream/receiver_protocol.hpp"
#include "stream/sender_protocol.hpp"
#include "unit/virtual_network.hpp"

namespace verbcast::test {

/// A receiver's faults hit its reports too.
class StreamNetwork : public VirtualNetwork {
 public:
  struct Sender final : Station, detail::PacketSink {
    Sender(StreamNetwork& on, const SenderOptions& options, std::size_t packet_size,
           std::uint64_t first);
    std::size_t send(std::span<const Message> packets) override;
    void handle(Bytes packet, const Peer& source) override;
    Time step() override;
    [[nodiscard]] std::size_t count(SenderEvent::Kind kind) const;

    StreamNetwork& network;
    StreamId id;
    detail::SenderProtocol protocol;
    std::uint64_t first_message;
    std::vector<std::size_t> sizes;  ///< Of the messages to send. Tests may add to it.
    std::size_t appended = 0;
    Duration pace{};  ///< The time between messages, for a feed.
    Time next_message{};
    bool finishes = true;
    bool in_place = false;
    std::vector<SenderEvent> events;
    std::size_t largest_packet = 0;
  };

  /// What a receiver has been told of one stream. Each message is checked as it comes.
  struct Account {
    std::uint64_t first = 0;
    std::uint64_t next = 0;
    std::uint64_t delivered = 0;
    std::uint64_t missed = 0;
    std::vector<Delivery> notices;  ///< All but the messages.
    Time last_message{};
    Duration longest_silence{};  ///< Between two messages.

    [[nodiscard]] bool ended_with(Delivery::Kind kind) const {
      return !notices.empty() && notices.back().kind == kind;
    }
  };

  struct Receiver final : Station {
    Receiver(StreamNetwork& on, const Path& link, const ReceiverOptions& options, std::size_t size);
    void handle(Bytes packet, const Peer& source) override {
      protocol.handle(packet, source, network.now);
    }
    Time step() override;
    void check(const Delivery& delivery);

    StreamNetwork& network;
    detail::ReceiverProtocol protocol;
    std::size_t packet_size;  ///< Its link drops larger packets.
    bool reading = true;
    std::map<StreamId, Account> accounts;
  };

  using VirtualNetwork::VirtualNetwork;

  Sender& add_sender(SenderOptions options, std::vector<std::size_t> sizes,
                     std::size_t packet_size = 1448, std::uint64_t first_message = 0);
  Receiver& add_receiver(const Path& path = {}, ReceiverOptions options = {},
                         std::size_t packet_size = 1448);

  bool run_to_end(const Sender& sender) {
    return run_until([&] { return sender.protocol.finished(); });
  }

  std::deque<Sender> senders;
  std::deque<Receiver> receivers;
  std::vector<Time> reports_arrived;
};

bool got_all(StreamNetwork::Receiver& receiver, const StreamNetwork::Sender& sender);
/// From empty to 200,000 bytes, and most of them small.
std::vector<std::size_t> mixed_sizes(std::uint64_t seed, std::size_t count);

}  // namespace verbcast::test
