// Where a stream's packets enter a receiver, by multicast or by relay. It passes them on to any
// children, and gives them to the InboundStream in order.
#pragma once

#include <memory>

#include "stream/receive/inbound_stream.hpp"
#include "stream/relay/forwarder.hpp"
#include "stream/relay/pieces.hpp"
#include "stream/relay/reception.hpp"
#include "stream/relay/resequencer.hpp"
#include "stream/wire/decoder.hpp"

namespace verbcast::detail {

enum class Way : std::uint8_t { multicast, unicast };

class Inlet {
 public:
  Inlet(ReceiverContext& context, InboundStream& stream, bool in_team) noexcept
      : context_(context), stream_(stream), reception_(!in_team) {}

  /// `decoder` has read `packet` as a `type` that the sender sends.
  void handle(PacketType type, const Decoder& decoder, Bytes packet, const Peer& source, Way way,
              Time now) {
    if (way == Way::unicast || relaying_ || type > PacketType::parity) [[unlikely]]
      return handle_slowly(type, decoder, packet, source, way, now);
    reception_.note_multicast(packet.size(), now);
    stream_.on_packet(type, decoder, source, now);
  }
  /// Whether packets may go straight to the stream.
  [[nodiscard]] bool is_plain() const noexcept { return !relaying_; }
  [[nodiscard]] bool has_children() const noexcept {
    return relaying_ && relaying_->forwarder.has_children();
  }
  [[nodiscard]] bool is_relayed() const noexcept { return reception_.is_relayed(); }
  [[nodiscard]] bool hears_multicast() const noexcept { return reception_.hears_multicast(); }

  /// Call it before the stream reports. Returns a packet for the sender, if one is due.
  std::optional<Reach> transmit(PacketSink& sink, Time now);
  [[nodiscard]] Time deadline() const noexcept;

 private:
  /// It exists while this receiver is relayed, needs to be, or has children.
  struct Relaying {
    explicit Relaying(ReceiverContext& context)
        : forwarder(context.packet_size, context.pool), resequencer(context.pool) {}

    Forwarder forwarder;
    Resequencer resequencer;
    Pieces pieces;
    Decoder of_pieces;
    Decoder of_resequenced;
    Time flushed_at{};
  };

  void handle_slowly(PacketType type, const Decoder& decoder, Bytes packet, const Peer& source,
                     Way way, Time now);
  void on_route(const Route& route, Time now);
  void on_piece(Relaying& relaying, const PacketHeader& header, Bytes piece, Time now);
  /// `came_in` are its stripes if it was relayed.
  void merge(Relaying& relaying, const PacketHeader& header, Bytes packet, Stripes came_in,
             Time now);
  void deliver(Relaying& relaying, Bytes packet, Time now);
  void start_or_stop_relaying(Time now);

  ReceiverContext& context_;
  InboundStream& stream_;
  Reception reception_;
  Peer sender_;
  std::unique_ptr<Relaying> relaying_;
};

}  // namespace verbcast::detail
