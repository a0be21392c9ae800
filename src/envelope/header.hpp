// What an encrypted packet looks like from outside. docs/wire-formats.md has the layout.
#pragma once

#include "base/codec.hpp"
#include "envelope/aead.hpp"

namespace verbcast::detail {

/// Random, and names one member for its lifetime: the origin of the packets that it seals.
using OriginId = std::array<std::byte, 10>;
/// Shows, for the cost of one AES block, that a holder of the group's key made an OriginId.
using KeyCheck = std::array<std::byte, 4>;

/// An origin counts its multicast and its unicast packets apart. They wait in different queues at a
/// receiver, so either may overtake the other by more than a replay window.
enum class Lane : std::uint8_t { multicast = 0, unicast = 1 };
inline constexpr std::size_t lane_count = 2;
/// The top bit of a packet's counter is its lane.
inline constexpr unsigned lane_shift = 63;

/// The first two bytes of a packet.
enum class Marker : std::uint16_t {
  sealed = 0xb811,
  // Each of these is a whole packet, in clear: "I cannot read what you send."
  has_other_key = 0xb812,
  has_no_key = 0xb813,
};
inline constexpr std::byte envelope_magic{0xb8};
/// The first byte of a stream's or a team's packet that is not encrypted.
inline constexpr std::byte plain_magic{0xb7};

/// Every field is authenticated without being associated data: the marker and the check must be
/// exact, the origin selects the key, and the counter is the nonce.
struct EnvelopeHeader {
  static constexpr std::size_t size = 24;

  Marker marker = Marker::sealed;
  OriginId origin{};
  KeyCheck check{};
  std::uint64_t counter = 0;

  static constexpr void fields(auto& wire, auto& self) {
    wire(self.marker, self.origin, self.check, self.counter);
  }
};
static_assert(encoded_size(EnvelopeHeader{}) == EnvelopeHeader::size);

/// What sealing adds to a packet. At an MTU of 1500 it leaves a whole number of AES blocks.
inline constexpr std::size_t envelope_overhead = EnvelopeHeader::size + Aead::tag_size;

}  // namespace verbcast::detail
