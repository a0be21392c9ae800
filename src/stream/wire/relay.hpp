// The packets by which members relay a stream to those that multicast does not reach.
// docs/wire-formats.md has the layouts.
#pragma once

#include <vector>

#include "stream/wire/packet.hpp"
#include "stream/wire/positions.hpp"

namespace verbcast::detail {

/// Two trees each carry a stripe: the packets with even serials, and those with odd ones. A member
/// has children in only one, and so sends no more than it receives (Sanders, Speck and Träff,
/// 2009). This is a set of stripes, one bit for each.
using Stripes = std::uint8_t;
inline constexpr unsigned stripe_count = 2;
inline constexpr Stripes both_stripes = 3;

constexpr Stripes only_stripe(unsigned stripe) noexcept { return stripe == 0 ? 1 : 2; }
constexpr bool has_stripe(Stripes set, unsigned stripe) noexcept {
  return (set & only_stripe(stripe)) != 0;
}
/// A heartbeat travels in both, so that either shows a loss at the tail.
constexpr Stripes stripes_of(PacketType type, std::uint32_t serial) noexcept {
  return type == PacketType::heartbeat ? both_stripes : only_stripe(serial % stripe_count);
}

/// What reaches a receiver, as it tells the sender by unicast.
struct Reach {
  StreamId stream{};  ///< 0 from one that has heard nothing yet, and knows the sender's address.
  ReceiverId receiver{};
  Gid group{};                      ///< With no stream: the group whose stream it wants.
  std::uint32_t route = 0;          ///< The version of the last Route that has come.
  bool asks_for_heartbeat = false;  ///< By unicast, since it hears none.
  bool hears_multicast = false;
  std::uint16_t largest_multicast = 0;  ///< The bytes of the largest such packet of late.
  Stripes starved = 0;                  ///< These do not come, although the Route says they will.

  static constexpr void fields(auto& wire, auto& self) {
    wire(self.stream, self.receiver, self.group.bytes, self.route, self.asks_for_heartbeat,
         self.hears_multicast, self.largest_multicast, self.starved);
  }
};

/// A member's place in the relay trees, which the sender tells it by unicast.
struct Route {
  /// So that a Route fits min_packet_size.
  static constexpr std::size_t most_children = 8;

  struct Child {
    Peer address{};
    Stripes stripes = 0;
    std::uint16_t piece_size = 0;  ///< Larger packets go in pieces. 0: the link's own limit.

    bool operator==(const Child&) const = default;
    static constexpr void fields(auto& wire, auto& self) {
      wire(self.address.gid.bytes, self.address.qpn, self.address.lid, self.stripes,
           self.piece_size);
    }
  };

  StreamId stream{};
  std::uint32_t version = 0;
  bool relayed = false;  ///< The stream comes by unicast. Otherwise it passes multicast on.
  std::vector<Child> children{};

  static void fields(auto& wire, auto& self) {
    wire(self.stream, self.version, self.relayed, self.children);
  }
};

/// A relayed heartbeat travels as a piece, whose header tells its stripes; and so does a packet
/// that is too large for a path. The header's `sequence` has the packet's size and the piece's
/// offset.
struct PiecePlace {
  std::size_t total = 0;
  std::size_t offset = 0;

  static constexpr PiecePlace of(const PacketHeader& piece) noexcept {
    return {piece.sequence >> 16, piece.sequence & 0xffff};
  }
  [[nodiscard]] constexpr std::uint32_t as_sequence() const noexcept {
    return static_cast<std::uint32_t>(total << 16 | offset);
  }
};

}  // namespace verbcast::detail
