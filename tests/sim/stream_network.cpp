#include "sim/stream_network.hpp"

namespace verbcast::test {

StreamNetwork::Sender::Sender(StreamNetwork& on, const SenderOptions& options,
                              std::size_t packet_size, std::uint64_t first)
    : Host(on, on.sender_path, on.machine, false),
      id(StreamId{on.random()}),
      protocol(id, options, packet_size, *this, first, on.fan, on.carries_rounds),
      first_message(first) {}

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
  return sender;
}

StreamNetwork::Receiver& StreamNetwork::add_receiver(const Path& path, ReceiverOptions options,
                                                     std::size_t packet_size) {
  options.name = "receiver " + std::to_string(receivers.size());
  return receivers.emplace_back(*this, path, options, packet_size);
}

bool StreamNetwork::Sender::has_message_due() {
  return appended < sizes.size() && read_clock() >= next_message &&
         protocol.has_room_for(sizes[appended], in_place);
}

// The calls are those that SenderDriver makes for send(), finish() and a wait.
Host::Sleep StreamNetwork::Sender::run(bool woken) {
  const auto run_pump = [this] {
    pump.receive();
    pump.transmit();
    while (auto event = protocol.events().pop()) events.push_back(*event);
  };
  if (woken) run_pump();
  Time held_until = detail::never;
  while (has_message_due()) {
    first_sent = std::min(first_sent, read_clock());
    protocol.append(payload_of(first_message + appended, sizes[appended]), in_place);
    next_message = (appended++ == 0 ? read_clock() : next_message) + pace;
    held_until = coalescer.after_send(protocol, pump, run_pump);
    if (held_until == detail::never) return no_sleep;
  }
  const bool finishing = appended == sizes.size() && std::exchange(finishes, false);
  if (finishing) protocol.finish();
  // Between messages the program is outside the library, whose timer then sends what is held.
  const bool between_messages = next_message > read_clock() && !finishing;
  if (between_messages && held_until != detail::never) return {std::min(held_until, next_message)};
  if (!between_messages && (!woken || finishing || held_until != detail::never)) run_pump();
  if (has_message_due()) return no_sleep;
  return pump.plan_sleep(between_messages ? next_message : detail::never);
}

StreamNetwork::Receiver::Receiver(StreamNetwork& on, const Path& link,
                                  const ReceiverOptions& options, std::size_t size)
    : Host(on, link, on.machine, true),
      senders(on.senders),
      protocol(ReceiverId{on.random()}, options, size, *this) {
  path.largest_packet = size;
}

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
  const Sender& sender = *std::ranges::find(senders, delivery.stream, &Sender::id);
  const Bytes expected =
      payload_of(delivery.number, sender.sizes.at(delivery.number - sender.first_message));
  if (as_text(delivery.payload) != as_text(expected)) {
    if (!tolerates_damage) throw std::logic_error("a message was damaged");
    account.damaged.push_back(delivery.number);
  }
  const Time last = std::exchange(account.last_message, read_clock());
  if (account.delivered > 0)
    account.longest_silence = std::max(account.longest_silence, read_clock() - last);
  ++account.next;
  ++account.delivered;
}

bool StreamNetwork::Receiver::take() {
  const std::span<const Delivery> batch = protocol.take();
  for (const Delivery& delivery : batch) {
    check(delivery);
    if (on_delivery) on_delivery(delivery);
  }
  return !batch.empty();
}

// The calls are those that ReceiverDriver makes for receive(); or while the program is not reading,
// those of the service thread.
Host::Sleep StreamNetwork::Receiver::run(bool woken) {
  if (reading && !woken && !pump.is_unread_for(detail::ReceiverProtocol::longest_unread) && take())
    return no_sleep;
  pump.receive();
  pump.transmit();
  if (!reading) return {pump.deadline()};
  return take() ? no_sleep : pump.plan_sleep(detail::never);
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
