#include "stream/relay/inlet.hpp"

#include "runtime/log.hpp"

namespace verbcast::detail {

void Inlet::handle_slowly(PacketType type, const Decoder& decoder, Bytes packet, const Peer& source,
                          Way way, Time now) {
  const PacketHeader& header = decoder.header();
  if (type == PacketType::route) return on_route(decoder.route(), now);
  if (type == PacketType::piece) {
    if (relaying_) on_piece(*relaying_, header, decoder.body(), now);
    return;
  }

  if (way == Way::multicast) reception_.note_multicast(packet.size(), now);
  if (type == PacketType::heartbeat) {
    sender_ = source;
    reception_.set_spacing(stream_.report_spacing());
    const bool is_latest = reception_.note_heartbeat(header.serial, way == Way::multicast, now);
    if (way == Way::unicast && !is_latest) return;
    if (way == Way::unicast) reception_.note_answer(now);
    start_or_stop_relaying(now);
  }
  const bool is_relayed = way == Way::unicast && type != PacketType::heartbeat;
  if (!relaying_) {
    if (!is_relayed) stream_.on_packet(type, decoder, source, now);
    return;
  }
  if (way == Way::multicast && !reception_.is_relayed())
    relaying_->forwarder.add({packet}, stripes_of(type, header.serial), now);
  merge(*relaying_, header, packet, is_relayed ? stripes_of(type, header.serial) : 0, now);
}

void Inlet::on_route(const Route& route, Time now) {
  if (route.stream != stream_.stream() || precedes(route.version, reception_.route())) return;
  if (route.relayed != reception_.is_relayed()) {
    log_line(LogLevel::info, "stream {}: it comes by {}", route.stream,
             route.relayed ? "relay" : "multicast again");
  }
  reception_.note_route(route, now);
  if (!relaying_) relaying_ = std::make_unique<Relaying>(context_);
  relaying_->forwarder.set_children(route.children);
  start_or_stop_relaying(now);
}

void Inlet::start_or_stop_relaying(Time now) {
  if (reception_.is_relayed() || !reception_.hears_multicast() || has_children()) {
    if (!relaying_) relaying_ = std::make_unique<Relaying>(context_);
  } else if (const auto ended = std::exchange(relaying_, nullptr)) {
    ended->resequencer.release(never, [&](Bytes each) { deliver(*ended, each, now); });
  }
}

void Inlet::on_piece(Relaying& relaying, const PacketHeader& header, Bytes piece, Time now) {
  const Stripes stripes = header.flags & both_stripes;
  const Bytes bytes = relaying.pieces.add(header, piece);
  if (stripes == 0 || bytes.empty() ||
      bytes.size() > std::max(context_.packet_size, max_control_size))
    return;
  const PacketType type = relaying.of_pieces.decode(bytes, sender_);
  const PacketHeader& whole = relaying.of_pieces.header();
  if (type < PacketType::data || type > PacketType::heartbeat || whole.tag != header.tag) return;
  if (type == PacketType::heartbeat) reception_.note_heartbeat(whole.serial, false, now);
  merge(relaying, whole, bytes, stripes, now);
}

void Inlet::merge(Relaying& relaying, const PacketHeader& header, Bytes packet, Stripes came_in,
                  Time now) {
  const auto to_stream = [&](Bytes each) { deliver(relaying, each, now); };
  if (came_in != 0) reception_.note_relayed(came_in, now);
  const Resequencer::News news = relaying.resequencer.note(header.serial, came_in, now);
  // Each packet goes on only once, so none can circle while the trees are being changed.
  if (reception_.is_relayed()) relaying.forwarder.add({packet}, news.stripes, now);
  if (news.is_new) relaying.resequencer.add(packet, to_stream);
  const bool awaits_stripes = reception_.is_relayed() && stream_.is_welcomed();
  relaying.resequencer.release(awaits_stripes ? now : never, to_stream);
}

void Inlet::deliver(Relaying& relaying, Bytes packet, Time now) {
  const PacketType type = relaying.of_resequenced.decode(packet, sender_);
  const bool was_welcomed = stream_.is_welcomed();
  stream_.on_packet(type, relaying.of_resequenced, sender_, now);
  if (!was_welcomed || stream_.is_welcomed()) return;
  reception_.forget_route();
  relaying.forwarder.set_children({});
}

std::optional<Reach> Inlet::transmit(PacketSink& sink, Time now) {
  if (relaying_) [[unlikely]] {
    relaying_->forwarder.flush(sink);
    relaying_->flushed_at = now;
    relaying_->resequencer.release(now, [&](Bytes each) { deliver(*relaying_, each, now); });
    if (!stream_.has_sender() && relaying_->forwarder.is_flushed())
      relaying_->forwarder.set_children({});
  }
  if (!stream_.has_sender() || now < reception_.deadline()) return std::nullopt;
  Reach reach = reception_.tell(now);
  reach.stream = stream_.stream();
  reach.receiver = context_.id;
  return reach;
}

Time Inlet::deadline() const noexcept {
  const Time telling = stream_.has_sender() ? reception_.deadline() : never;
  if (!relaying_) return telling;
  return std::min(
      {telling, relaying_->resequencer.deadline(),
       relaying_->forwarder.is_flushed() ? never : relaying_->flushed_at + Forwarder::retry});
}

}  // namespace verbcast::detail
