// Simulated hosts whose programs send or receive streams.
#pragma once

#include <deque>
#include <map>

#include "sim/network.hpp"
#include "stream/receive/receiver_protocol.hpp"
#include "stream/send/coalescer.hpp"

namespace verbcast::test {

class StreamNetwork : public Network {
 public:
  /// Its program sends its messages as they are due and have room, and then finishes.
  struct Sender final : Host {
    Sender(StreamNetwork& on, const SenderOptions& options, std::size_t packet_size,
           std::uint64_t first);
    Sleep run(bool woken) override;
    [[nodiscard]] bool has_message_due();
    [[nodiscard]] std::size_t count(SenderEvent::Kind kind) const;

    StreamId id;
    detail::SenderProtocol protocol;
    detail::Pump pump{*this, &protocol};
    detail::SendCoalescer coalescer;
    std::uint64_t first_message;
    std::vector<std::size_t> sizes;  ///< Of the messages to send. Tests may add to it.
    std::size_t appended = 0;
    Duration pace{};  ///< The time between messages, for a feed.
    Time next_message{};
    bool finishes = true;
    bool in_place = false;
    std::vector<SenderEvent> events;
    Time first_sent = detail::never;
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
    std::vector<std::uint64_t> damaged;

    [[nodiscard]] bool ended_with(Delivery::Kind kind) const {
      return !notices.empty() && notices.back().kind == kind;
    }
  };

  /// Its program takes every message, while it is `reading`.
  struct Receiver final : Host {
    Receiver(StreamNetwork& on, const Path& link, const ReceiverOptions& options, std::size_t size);
    Sleep run(bool woken) override;
    /// Returns whether there was anything.
    bool take();
    void check(const Delivery& delivery);

    const std::deque<Sender>& senders;
    detail::ReceiverProtocol protocol;
    detail::Pump pump{*this, &protocol};
    bool reading = true;
    bool tolerates_damage = false;
    std::function<void(const Delivery&)> on_delivery;  ///< After its check.
    std::map<StreamId, Account> accounts;
  };

  using Network::Network;

  Sender& add_sender(SenderOptions options, std::vector<std::size_t> sizes,
                     std::size_t packet_size = 1448, std::uint64_t first_message = 0);
  Receiver& add_receiver(const Path& path = {}, ReceiverOptions options = {},
                         std::size_t packet_size = 1448);

  /// As with `via`: all receivers so far know that sender's address.
  void introduce(Sender& sender) {
    sender.protocol.answer_knocks({});
    for (Receiver& each : receivers) each.protocol.knock_at(sender.address(), {});
  }

  bool run_to_end(const Sender& sender) {
    return run_until([&] { return sender.protocol.finished(); });
  }

  // For the hosts that are added from now on.
  Path sender_path;
  Machine machine;
  detail::Position fan = detail::TreeShape::usual_fan;
  bool carries_rounds = false;

  std::deque<Sender> senders;
  std::deque<Receiver> receivers;
};

bool got_all(StreamNetwork::Receiver& receiver, const StreamNetwork::Sender& sender);
/// From empty to 200,000 bytes, and most of them small.
std::vector<std::size_t> mixed_sizes(std::uint64_t seed, std::size_t count);

}  // namespace verbcast::test
