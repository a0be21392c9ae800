#include "stream/receive/receiver_protocol.hpp"

#include <functional>

#include "stat/counters.hpp"

namespace verbcast::detail {

ReceiverProtocol::ReceiverProtocol(ReceiverId id, const ReceiverOptions& options,
                                   std::size_t packet_size, PacketSink& sink)
    : context_{id, options, packet_size, sink.link()},
      sink_(sink),
      random_(static_cast<std::uint64_t>(id)) {
  batch_.reserve(max_batch);
}

ReceiverProtocol::Followed* ReceiverProtocol::find(StreamId stream) noexcept {
  const auto found = std::ranges::find(streams_, stream, &InboundStream::stream);
  return found == streams_.end() ? nullptr : &*found;
}

void ReceiverProtocol::handle(Bytes packet, const Peer& source, Way way, Time now) {
  const PacketType type = decoder_.decode(packet, source);
  if (type == PacketType::malformed || type == PacketType::other_version) {
    ++counters_.dropped_malformed;
    if (type == PacketType::other_version) on_other_version(decoder_.version_mismatch(source), now);
    return;
  }
  if (type == PacketType::report) {
    InboundStream* const stream = find(decoder_.report().stream);
    if (stream != nullptr) return stream->on_report(decoder_.report(), now);
    ++counters_.dropped_foreign;
    return;
  }

  Followed* const stream = addressee(type, now);
  StreamCounters& counters = stream == nullptr ? counters_ : stream->counters;
  ++counters.packets;
  counters.packet_bytes += packet.size();
  if (stream == nullptr) {
    ++counters.dropped_foreign;
  } else if (packet.size() > context_.packet_size && type != PacketType::heartbeat) {
    ++counters.dropped_unneeded;  // The packet was built before the sender knew of us.
  } else {
    stream->inlet.handle(type, decoder_, packet, source, way, now);
  }
}

ReceiverProtocol::Followed* ReceiverProtocol::addressee(PacketType type, Time now) {
  if (type == PacketType::notice || type == PacketType::reach || type == PacketType::answer)
    return nullptr;
  if (type != PacketType::heartbeat) {
    // One that is over here may still have children, or await the sender's last word.
    const auto found = std::ranges::find_if(streams_, [this](const InboundStream& each) {
      return tag_of(each.stream()) == decoder_.header().tag &&
             (each.is_active() || each.has_sender());
    });
    return found == streams_.end() ? nullptr : &*found;
  }
  constexpr std::uint8_t not_joinable = Heartbeat::finished | Heartbeat::closed | Heartbeat::fixed;
  for (auto each = streams_.begin(); each != streams_.end();) {
    if (const auto stream = each++; stream->timed_out_before_welcome()) forget(stream);
  }
  const Heartbeat& heartbeat = decoder_.heartbeat();
  if (label_ != LabelHash::none && label_of(heartbeat.stream) != label_) {
    heard_another_label_ = true;
    return nullptr;
  }
  Followed* const known = find(heartbeat.stream);
  return known != nullptr || (heartbeat.flags & not_joinable) != 0 ? known
                                                                   : add(heartbeat.stream, now);
}

std::size_t ReceiverProtocol::handle_run(std::span<const Datagram> packets, Time now) {
  const auto stream = std::ranges::find_if(streams_, [this](const InboundStream& each) {
    return tag_of(each.stream()) == decoder_.header().tag && each.is_active();
  });
  const bool is_plain = stream != streams_.end() && stream->inlet.is_plain();
  return is_plain ? stream->on_fragments(packets, now) : 0;
}

ReceiverProtocol::Followed* ReceiverProtocol::add(StreamId stream, Time now) {
  constexpr std::size_t most_remembered = 64;  // Streams that are over. Packets search this list.
  const auto active =
      static_cast<std::size_t>(std::ranges::count_if(streams_, &InboundStream::is_active));
  if (active >= context_.options.max_streams) return nullptr;
  if (streams_.size() - active >= most_remembered) {
    forget(std::ranges::min_element(streams_, {}, [](const InboundStream& each) {
      return each.is_active() ? never : each.last_heard();
    }));
  }
  return &streams_.emplace_front(context_, stream, std::uniform_real_distribution()(random_), now);
}

void ReceiverProtocol::forget(std::list<Followed>::iterator stream) noexcept {
  counters_ = sum(counters_, stream->counters);
  streams_.erase(stream);
}

void ReceiverProtocol::on_other_version(std::string reason, Time now) {
  // The stream's own id cannot be read. With one made from the reason, which names the sender, the
  // program hears once of each such sender.
  const StreamId id{std::hash<std::string>()(reason)};
  if (find(id) != nullptr) return;
  if (InboundStream* const stream = add(id, now)) stream->on_other_version(std::move(reason));
}

std::span<const Delivery> ReceiverProtocol::take() {
  batch_.clear();
  for (Followed& stream : streams_) {
    const std::size_t before = batch_.size();
    stream.release();
    stream.take(batch_);
    std::uint64_t messages = 0;
    std::uint64_t bytes = 0;
    for (const Delivery& each : std::span(batch_).subspan(before)) {
      messages += each.kind == Delivery::Kind::message ? 1 : 0;
      bytes += each.payload.size();
    }
    stream.counters.messages += messages;
    stream.counters.message_bytes += bytes;
  }
  // A stream that can fill every batch must not starve the others.
  if (batch_.size() + 2 >= max_batch) streams_.splice(streams_.end(), streams_, streams_.begin());
  return batch_;
}

StreamCounters ReceiverProtocol::counters() const noexcept {
  StreamCounters total = counters_;
  for (const Followed& each : streams_) total = sum(total, each.counters);
  return total;
}

// Each stream shows under its sender's id. The id 0 has all else: what was dropped as malformed or
// foreign, and the streams that are over.
std::vector<StreamSnapshot> ReceiverProtocol::snapshot() const {
  std::vector<StreamSnapshot> all;
  StreamCounters others = counters_;
  for (const Followed& each : streams_) {
    if (each.is_active()) {
      all.push_back(
          {static_cast<std::uint64_t>(each.stream()), each.counters, {}, each.inlet.is_relayed()});
    } else {
      others = sum(others, each.counters);
    }
  }
  if (all.empty() || others.packets + others.dropped_malformed > 0) all.push_back({0, others});
  return all;
}

std::string ReceiverProtocol::reason(StreamId stream) {
  const InboundStream* const found = find(stream);
  return found != nullptr ? found->senders_reason() : "";
}

Status ReceiverProtocol::receive_into(StreamId stream, std::uint64_t number,
                                      std::span<std::byte> memory) {
  InboundStream* const found = find(stream);
  if (found == nullptr || !found->is_open()) return Status::closed;
  const bool lent = !memory.empty() && number >= found->next_message() &&
                    found->lend(number, memory, memory.size());
  return lent ? Status::ok : Status::invalid_argument;
}

void ReceiverProtocol::answer(StreamId stream, Bytes message) {
  if (InboundStream* const found = find(stream)) found->answer(message);
}

void ReceiverProtocol::confirm(StreamId stream) noexcept {
  if (InboundStream* const found = find(stream)) found->confirm();
}

void ReceiverProtocol::leave(StreamId stream, std::string_view reason) {
  if (InboundStream* const found = find(stream)) found->leave(reason);
}

// A report that the sink refuses is not retried, since the next one says it all again.
void ReceiverProtocol::send_report(Followed& stream, Time now, bool at_once) {
  if (!stream.poll_report(report_, now, at_once)) return;
  ++stream.counters.reports;
  const Parent* const parent = stream.parent();
  sink_.send_one(parent != nullptr ? PacketDestination{parent->address} : stream.sender(),
                 encoder_.encode(report_));
}

void ReceiverProtocol::transmit(Time now) {
  // What a socket holds depends on how its packets come.
  if (now >= link_read_at_ + report_period) {
    link_read_at_ = now;
    context_.link = sink_.link();
  }
  context_.busy_streams = static_cast<std::size_t>(std::max<std::ptrdiff_t>(
      std::ranges::count_if(streams_,
                            [now](const InboundStream& each) { return each.is_busy(now); }),
      1));
  for (Followed& stream : streams_) {
    // It goes ahead of a hello, so that the sender knows how to welcome this receiver.
    if (const auto reach = stream.inlet.transmit(sink_, now))
      sink_.send_one(stream.sender(), encoder_.encode(*reach));
    send_report(stream, now, false);
    while (stream.poll_answer(answer_, now))
      sink_.send_one(stream.sender(), encoder_.encode(answer_));
  }
  if (door_ && now >= door_->next_knock) knock(*door_, now);
}

void ReceiverProtocol::knock(Door& door, Time now) {
  const auto is_heard = [](const InboundStream& each) {
    return each.has_sender() && each.sender().peer;
  };
  const bool hears_it = std::ranges::any_of(streams_, [&](const InboundStream& each) {
    return is_heard(each) && each.sender().peer.value_or(Peer{}).gid == door.sender.gid;
  });
  door.first_knock = hears_it ? now : std::min(door.first_knock, now);
  // A stream that is heard may well be that sender's, under the address of its RDMA port.
  const Duration waited = std::ranges::any_of(streams_, is_heard) && !hears_it
                              ? Duration::max()
                              : now - door.first_knock;
  door.next_knock = now + std::clamp<Duration>(waited / 32, keepalive / 2, 5 * keepalive);
  if (!hears_it)
    sink_.send_one({door.sender},
                   encoder_.encode(Reach{.receiver = context_.id, .group = door.group}));
}

void ReceiverProtocol::close(Time now) {
  constexpr int copies = 3;  // We do not wait for an answer.
  for (Followed& stream : streams_) {
    stream.leave("the receiver was closed");
    for (int copy = 0; copy < copies; ++copy) send_report(stream, now, true);
  }
}

Time ReceiverProtocol::deadline() noexcept {
  Time earliest = door_ ? door_->next_knock : never;
  for (const Followed& stream : streams_)
    earliest = std::min({earliest, stream.deadline(), stream.inlet.deadline()});
  return earliest;
}

Time ReceiverProtocol::coalesce_until() const noexcept {
  Time earliest = never;
  for (const Followed& stream : streams_) {
    if (stream.inlet.has_children()) return {};  // Its delay would add up along the tree.
    if (stream.is_active()) earliest = std::min(earliest, stream.coalesce_until());
  }
  return earliest == never ? Time{} : earliest;
}

}  // namespace verbcast::detail
