#include "unit/stream_network.hpp"

#include <cstring>

#include "support/matchers.hpp"

namespace verbcast::test {

using namespace std::chrono_literals;

Bytes payload_of(std::uint64_t number, std::size_t size) {
  constexpr std::size_t places = 65521;
  static const std::vector<std::uint64_t> text = [] {
    std::vector<std::uint64_t> words(((8 << 20) + places) / 8 + 1);
    std::ranges::generate(words, std::mt19937_64());
    return words;
  }();
  return std::as_bytes(std::span(text)).subspan(number * 977 % places, size);
}

StreamNetwork::Sender::Sender(StreamNetwork& on, const SenderOptions& options,
                              std::size_t packet_size, std::uint64_t first)
    : network(on),
      id(StreamId{on.random_()}),
      protocol(id, options, packet_size, first),
      first_message(first) {}

std::size_t StreamNetwork::Sender::send(std::span<const Message> packets) {
  for (const Message& message : packets) {
    auto packet = std::make_shared<std::vector<std::byte>>(message.size());
    detail::gather(packet->data(), message);
    largest_packet = std::max(largest_packet, packet->size());
    network.multicast(packet);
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
  return sender;
}

StreamNetwork::Receiver& StreamNetwork::add_receiver(const Path& path, ReceiverOptions options,
                                                     std::size_t packet_size) {
  options.name = "receiver " + std::to_string(receivers.size());
  return receivers.emplace_back(
      detail::ReceiverProtocol(ReceiverId{random_()}, options, packet_size), path, packet_size);
}

void StreamNetwork::multicast(const Packet& packet) {
  constexpr std::size_t framing = 66;  // Ethernet, IP, UDP and RoCE.
  for (Receiver& to : receivers) {
    const auto time_for = [&](std::size_t bytes) {
      return Duration(std::llround(static_cast<double>(bytes) * 8000 / to.path.mbit));
    };
    if (packet->size() > to.packet_size || to.link_free - now > time_for(to.path.queue_bytes))
      continue;
    to.link_free = std::max(to.link_free, now) + time_for(packet->size() + framing);
    carry(to, {to.link_free, 0, nullptr, &to, packet});
  }
}

void StreamNetwork::carry(Receiver& link, Entry entry) {
  const Path& path = link.path;
  link.last_lost = chance(link.last_lost ? std::max(path.loss, path.burst_loss) : path.loss);
  if (path.cut || link.last_lost) return;
  if (chance(path.corruption)) {
    auto damaged = std::make_shared<std::vector<std::byte>>(*entry.packet);
    (*damaged)[random_() % damaged->size()] ^= std::byte{1} << (random_() % 8);
    entry.packet = damaged;
  }
  const Time leaves = entry.when;
  for (int copies = chance(path.duplication) ? 2 : 1; copies > 0; --copies) {
    const auto jitter = path.jitter > 0s
                            ? Duration(random_() % static_cast<std::uint64_t>(path.jitter.count()))
                            : 0s;
    entry.when = leaves + path.delay + jitter;
    entry.order = order_++;
    agenda_.push(entry);
  }
}

void StreamNetwork::set_timer(Time& timer, Time deadline, Sender* sender, Receiver* receiver) {
  deadline = std::max(deadline, now + 1us);
  if (deadline == detail::never || (timer > now && timer <= deadline)) return;
  timer = deadline;
  agenda_.push({deadline, order_++, sender, receiver, nullptr});
}

void StreamNetwork::step(Sender& sender) {
  const auto append = [&] {
    const std::size_t before = sender.appended;
    while (sender.appended < sender.sizes.size() &&
           sender.protocol.append(
               payload_of(sender.first_message + sender.appended, sender.sizes[sender.appended]),
               sender.in_place)) {
      ++sender.appended;
    }
    if (sender.appended == sender.sizes.size() && std::exchange(sender.finishes, false))
      sender.protocol.finish();
    return sender.appended > before;
  };
  append();
  do {
    sender.protocol.transmit(sender, now);
  } while (append());
  while (auto event = sender.protocol.events().pop()) sender.events.push_back(*event);
  set_timer(sender.timer, sender.protocol.deadline(), &sender, nullptr);
}

void StreamNetwork::check(Receiver& receiver, const Delivery& delivery) {
  Account& account = receiver.accounts[delivery.stream];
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
  if (as_text(delivery.payload) != as_text(expected))
    throw std::logic_error("a message was damaged");
  ++account.next;
  ++account.delivered;
}

void StreamNetwork::step(Receiver& receiver) {
  const auto send = [&](const detail::Follower& about, Bytes report) {
    Sender& to = *std::ranges::find(senders, about.stream(), &Sender::id);
    carry(receiver, {now, 0, &to, nullptr,
                     std::make_shared<std::vector<std::byte>>(report.begin(), report.end())});
  };
  receiver.protocol.transmit(send, now);
  if (receiver.reading && receiver.protocol.has_work()) {
    for (auto batch = receiver.protocol.take(); !batch.empty(); batch = receiver.protocol.take()) {
      for (const Delivery& delivery : batch) check(receiver, delivery);
    }
  }
  set_timer(receiver.timer, receiver.protocol.deadline(), nullptr, &receiver);
}

bool StreamNetwork::run_until(const std::function<bool()>& done, Duration limit) {
  const Time end = now + limit;
  for (Sender& sender : senders) set_timer(sender.timer, now, &sender, nullptr);
  for (Receiver& receiver : receivers) set_timer(receiver.timer, now, nullptr, &receiver);
  while (!done()) {
    if (agenda_.empty() || agenda_.top().when > end) {
      now = end;
      return false;
    }
    const Entry entry = agenda_.top();
    agenda_.pop();
    now = entry.when;
    if (entry.receiver != nullptr && entry.receiver->running) {
      if (entry.packet) entry.receiver->protocol.handle(*entry.packet, {}, now);
      step(*entry.receiver);
    } else if (entry.receiver == nullptr && entry.sender->running) {
      if (entry.packet) reports_arrived.push_back(now);
      if (entry.packet) entry.sender->protocol.handle(*entry.packet, {}, now);
      step(*entry.sender);
    }
  }
  return true;
}

}  // namespace verbcast::test
