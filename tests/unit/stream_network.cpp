#include "unit/stream_network.hpp"

namespace verbcast::test {

StreamNetwork::Sender::Sender(StreamNetwork& on, const SenderOptions& options,
                              std::size_t packet_size, std::uint64_t first)
    : network(on),
      id(StreamId{on.random()}),
      protocol(id, options, packet_size, first),
      first_message(first) {}

std::size_t StreamNetwork::Sender::send(std::span<const Message> packets) {
  for (const Message& message : packets) {
    const Packet packet = packet_of(message);
    largest_packet = std::max(largest_packet, packet->size());
    for (Receiver& to : network.receivers) {
      if (packet->size() <= to.packet_size) network.send(to, packet);
    }
  }
  return packets.size();
}

std::size_t StreamNetwork::Sender::count(SenderEvent::Kind kind) const {
  return static_cast<std::size_t>(std::ranges::count(events, kind, &SenderEvent::kind));
}

StreamNetwork::Sender& StreamNetwork::add_sender(SenderOptions options,
                                                 std::vector<std::size_t> sizes,
                                                 std::size_t packet_size,
                                                 std::uint64_t first_message) {
  if (options.min_receivers == 0)
    options.min_receivers = std::min(receivers.size(), options.max_receivers);
  Sender& sender = senders.emplace_back(*this, options, packet_size, first_message);
  sender.sizes = std::move(sizes);
  add(sender);
  return sender;
}

StreamNetwork::Receiver& StreamNetwork::add_receiver(const Path& path, ReceiverOptions options,
                                                     std::size_t packet_size) {
  options.name = "receiver " + std::to_string(receivers.size());
  add(receivers.emplace_back(*this, path, options, packet_size));
  return receivers.back();
}

void StreamNetwork::Sender::handle(Bytes packet, const Peer& source) {
  network.reports_arrived.push_back(network.now);
  protocol.handle(packet, source, network.now);
}

Time StreamNetwork::Sender::step() {
  const auto append = [this] {
    const std::size_t before = appended;
    while (appended < sizes.size() && network.now >= next_message &&
           protocol.append(payload_of(first_message + appended, sizes[appended]), in_place)) {
      next_message = (appended++ == 0 ? network.now : next_message) + pace;
    }
    if (appended == sizes.size() && std::exchange(finishes, false)) protocol.finish();
    return appended > before;
  };
  append();
  do {
    protocol.transmit(*this, network.now);
  } while (append());
  while (auto event = protocol.events().pop()) events.push_back(*event);
  return std::min(protocol.deadline(), next_message > network.now ? next_message : detail::never);
}

StreamNetwork::Receiver::Receiver(StreamNetwork& on, const Path& link,
                                  const ReceiverOptions& options, std::size_t size)
    : Station(link),
      network(on),
      protocol(ReceiverId{on.random()}, options, size),
      packet_size(size) {}

void StreamNetwork::Receiver::check(const Delivery& delivery) {
  Account& account = accounts[delivery.stream];
  if (delivery.kind == Delivery::Kind::started) account.first = account.next = delivery.number;
  if (delivery.kind != Delivery::Kind::slow && delivery.number != account.next) {
    throw std::logic_error(std::string(to_string(delivery.kind)) + " " +
                           std::to_string(delivery.number) + " came in place of " +
                           std::to_string(account.next));
  }
  if (delivery.kind != Delivery::Kind::message) {
    account.notices.push_back(delivery);
    account.next += delivery.count;
    account.missed += delivery.count;
    return;
  }
  const Sender& sender = *std::ranges::find(network.senders, delivery.stream, &Sender::id);
  const Bytes expected =
      payload_of(delivery.number, sender.sizes.at(delivery.number - sender.first_message));
  if (as_text(delivery.payload) != as_text(expected))
    throw std::logic_error("a message was damaged");
  const Time last = std::exchange(account.last_message, network.now);
  if (account.delivered > 0)
    account.longest_silence = std::max(account.longest_silence, network.now - last);
  ++account.next;
  ++account.delivered;
}

Time StreamNetwork::Receiver::step() {
  const auto send = [this](const detail::Follower& about, Bytes report) {
    network.send_back(*this, *std::ranges::find(network.senders, about.stream(), &Sender::id),
                      packet_of({.payload = report}));
  };
  protocol.transmit(send, network.now);
  if (reading && protocol.has_work()) {
    for (auto batch = protocol.take(); !batch.empty(); batch = protocol.take()) {
      for (const Delivery& delivery : batch) check(delivery);
    }
  }
  return protocol.deadline();
}

bool got_all(StreamNetwork::Receiver& receiver, const StreamNetwork::Sender& sender) {
  const StreamNetwork::Account& account = receiver.accounts[sender.id];
  return account.delivered == sender.sizes.size() && account.missed == 0 &&
         account.ended_with(Delivery::Kind::ended);
}

std::vector<std::size_t> mixed_sizes(std::uint64_t seed, std::size_t count) {
  std::mt19937_64 random(seed);
  constexpr std::array<std::size_t, 8> limits{1, 100, 100, 100, 1500, 3000, 40'000, 200'000};
  std::vector<std::size_t> sizes(count);
  for (std::size_t& size : sizes) size = random() % limits[random() % limits.size()];
  return sizes;
}

}  // namespace verbcast::test
