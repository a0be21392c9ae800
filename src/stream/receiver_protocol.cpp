#include "stream/receiver_protocol.hpp"

namespace verbcast::detail {

ReceiverProtocol::ReceiverProtocol(ReceiverId id, const ReceiverOptions& options,
                                   std::size_t packet_size)
    : context_{id, options, packet_size}, random_(static_cast<std::uint64_t>(id)) {
  batch_.reserve(max_batch);
}

Follower* ReceiverProtocol::find(StreamId stream) noexcept {
  const auto found = std::ranges::find(followers_, stream, &Follower::stream);
  return found == followers_.end() ? nullptr : &*found;
}

void ReceiverProtocol::handle(Bytes packet, const Peer& source, Time now) {
  StreamCounters& counters = context_.counters;
  const auto header = PacketHeader::read(packet);
  if (!header || (header->type == PacketType::heartbeat && !read(packet, heartbeat_)))
    return on_unreadable(packet, source, now);
  ++counters.packets;
  counters.packet_bytes += packet.size();
  if (header->type == PacketType::heartbeat) return on_heartbeat(source, now);

  const auto follower = std::ranges::find_if(followers_, [&](const Follower& each) {
    return tag_of(each.stream()) == header->tag && each.is_active();
  });
  if (follower == followers_.end()) {
    ++counters.dropped_foreign;
  } else if (packet.size() > context_.packet_size) {
    ++counters.dropped_unneeded;  // It was built before the sender knew of us.
  } else if (header->type == PacketType::data) {
    follower->on_data(*header, packet.subspan(PacketHeader::size), now);
  } else if (header->type == PacketType::parity) {
    follower->on_parity(*header, packet.subspan(PacketHeader::size), now);
  }
}

Follower* ReceiverProtocol::add(StreamId stream, Time now) {
  constexpr std::size_t most_over = 64;
  const auto active =
      static_cast<std::size_t>(std::ranges::count_if(followers_, &Follower::is_active));
  if (active >= context_.options.max_streams) return nullptr;
  if (followers_.size() - active >= most_over) {
    followers_.erase(std::ranges::min_element(followers_, {}, [](const Follower& each) {
      return each.is_active() ? never : each.last_heard();
    }));
  }
  return &followers_.emplace_front(context_, stream, std::uniform_real_distribution()(random_),
                                   now);
}

void ReceiverProtocol::on_heartbeat(const Peer& source, Time now) {
  constexpr std::uint8_t not_joinable = Heartbeat::finished | Heartbeat::closed | Heartbeat::fixed;
  followers_.remove_if(std::mem_fn(&Follower::timed_out_unwelcomed));
  Follower* follower = find(heartbeat_.stream);
  if (follower == nullptr && (heartbeat_.flags & not_joinable) == 0)
    follower = add(heartbeat_.stream, now);
  if (follower != nullptr) {
    follower->on_heartbeat(heartbeat_, source, now);
  } else {
    ++context_.counters.dropped_foreign;
  }
}

void ReceiverProtocol::on_unreadable(Bytes packet, const Peer& source, Time now) {
  ++context_.counters.dropped_malformed;
  auto mismatch = version_mismatch(packet, source);
  if (!mismatch) return;
  // The id of its stream cannot be read, so each such sender is told of once.
  const StreamId stream{std::hash<std::string>()(*mismatch)};
  if (find(stream) != nullptr) return;
  if (Follower* const follower = add(stream, now)) follower->on_other_version(std::move(*mismatch));
}

std::span<const Delivery> ReceiverProtocol::take() {
  batch_.clear();
  for (Follower& follower : followers_) {
    follower.let_go();
    follower.take(batch_);
  }
  // A stream that can fill every batch must not starve the others.
  if (batch_.size() + 2 >= max_batch)
    followers_.splice(followers_.end(), followers_, followers_.begin());
  for (const Delivery& each : batch_) {
    context_.counters.messages += each.kind == Delivery::Kind::message ? 1 : 0;
    context_.counters.message_bytes += each.payload.size();
  }
  return batch_;
}

std::string ReceiverProtocol::reason(StreamId stream) {
  const Follower* const follower = find(stream);
  return follower != nullptr ? follower->senders_reason() : "";
}

void ReceiverProtocol::confirm(StreamId stream) noexcept {
  if (Follower* const follower = find(stream)) follower->confirm();
}

void ReceiverProtocol::leave(StreamId stream, std::string_view reason) {
  if (Follower* const follower = find(stream)) follower->leave(reason);
}

void ReceiverProtocol::report(Follower& follower, const SendReport& send, Time now, bool at_once) {
  if (!follower.poll(report_, now, at_once)) return;
  write(report_, packet_);
  ++context_.counters.reports;
  send(follower, packet_);
}

void ReceiverProtocol::transmit(const SendReport& send, Time now) {
  for (Follower& follower : followers_) report(follower, send, now, false);
}

void ReceiverProtocol::close(const SendReport& send, Time now) {
  for (Follower& follower : followers_) {
    follower.leave("the receiver was closed");
    // We do not wait for an answer, so it goes a few times.
    for (int copy = 0; copy < 3; ++copy) report(follower, send, now, true);
  }
}

Time ReceiverProtocol::deadline() const noexcept {
  Time earliest = never;
  for (const Follower& follower : followers_) earliest = std::min(earliest, follower.deadline());
  return earliest;
}

Time ReceiverProtocol::restful_until() const noexcept {
  Time earliest = never;
  for (const Follower& follower : followers_) {
    if (follower.is_active()) earliest = std::min(earliest, follower.restful_until());
  }
  return earliest == never ? Time{} : earliest;
}

}  // namespace verbcast::detail
