// The one way in for every packet of a stream or a team.
#pragma once

#include "stream/wire/control.hpp"

namespace verbcast::detail {

/// It keeps its control packets from one call to the next, so that their lists allocate nothing.
class Decoder {
 public:
  /// A control packet is checked in full; bytes that a later release appends are passed over. The
  /// checksum of data depends on its stream, and is left to Symbol::read().
  [[gnu::always_inline]] PacketType decode(Bytes packet, const Peer& source) {
    body_ = packet;
    if (!decode_from(body_, header_) || header_.magic != PacketHeader::stream_magic)
      return PacketType::malformed;
    const PacketType type = header_.type();
    if (header_.version() == wire_version &&
        (type == PacketType::data || type == PacketType::parity || type == PacketType::piece))
        [[likely]]
      return type;
    return decode_control(packet, source);
  }

  // What decode() has read. Each is valid only after the matching type.
  [[nodiscard]] const PacketHeader& header() const noexcept { return header_; }
  /// Of data, parity and pieces: all that follows the header.
  [[nodiscard]] Bytes body() const noexcept { return body_; }
  [[nodiscard]] const Heartbeat& heartbeat() const noexcept { return heartbeat_; }
  [[nodiscard]] const Report& report() const noexcept { return report_; }
  [[nodiscard]] const Notice& notice() const noexcept { return notice_; }
  [[nodiscard]] const Reach& reach() const noexcept { return reach_; }
  [[nodiscard]] const Route& route() const noexcept { return route_; }
  [[nodiscard]] const Answer& answer() const noexcept { return answer_; }
  /// Of other_version: what to tell the user.
  [[nodiscard]] std::string version_mismatch(const Peer& source) const;

 private:
  PacketType decode_control(Bytes packet, const Peer& source);

  PacketHeader header_;
  Bytes body_;
  Heartbeat heartbeat_;
  Report report_;
  Notice notice_;
  Reach reach_;
  Route route_;
  Answer answer_;
};

}  // namespace verbcast::detail
