// The header of every packet of a stream or a team, and the symbol that a data packet carries.
// docs/wire-formats.md has the layouts.
#pragma once

#include <verbcast/stream.hpp>

#include "base/codec.hpp"

namespace verbcast::detail {

/// Numbers the data packets of a stream. It is 64 bits here, and its low half on the wire.
using Sequence = std::uint64_t;
/// Numbers every transmission of a sender, repairs and heartbeats too, as QUIC's packet numbers do.
/// So a report can say exactly how far its receiver has listened.
using Serial = std::uint64_t;

/// Parity covers the data packets of one aligned block. With as many parity rows, a block uses all
/// 256 elements of GF(2^8).
inline constexpr std::size_t block_size = 128;
using BlockSet = std::bitset<block_size>;
constexpr Sequence block_start(Sequence sequence) noexcept {
  return sequence / block_size * block_size;
}

/// Just below 2^32, so that every stream shows early whether the wrap is handled.
inline constexpr Sequence first_sequence = (Sequence{1} << 32) - (2 * block_size);
inline constexpr Serial first_serial = (Serial{1} << 32) - block_size;

/// InfiniBand's smallest MTU, and Ethernet's jumbo frame.
inline constexpr std::size_t min_packet_size = 256;
inline constexpr std::size_t max_packet_size = 9000;

/// The packets that fill `bytes`, in whole blocks; at least two, so that one block can be sent
/// while the one before is repaired.
constexpr std::size_t slots_for(std::size_t bytes, std::size_t packet_size) noexcept {
  return std::max<std::size_t>(block_start(bytes / packet_size + block_size - 1), 2 * block_size);
}

/// The number nearest to `near` that has these low bits (serial number arithmetic, RFC 1982).
constexpr std::uint64_t widen(std::uint32_t low, std::uint64_t near) noexcept {
  const auto distance = static_cast<std::int32_t>(low - static_cast<std::uint32_t>(near));
  return near + static_cast<std::uint64_t>(std::int64_t{distance});
}

/// Likewise for two numbers of which only the low halves are known.
constexpr bool precedes(std::uint32_t a, std::uint32_t b) noexcept {
  return static_cast<std::int32_t>(a - b) < 0;
}

/// CRC-32C, with no final inversion.
std::uint32_t checksum(std::uint32_t seed, Bytes bytes) noexcept;

/// Of streams and teams. All members of a group must have the same.
inline constexpr unsigned wire_version = 2;

enum class PacketType : std::uint8_t {
  data = 1,
  parity = 2,
  heartbeat = 3,
  report = 4,
  notice = 5,  ///< Only in teams.
  // These three are in relay.hpp.
  reach = 6,
  route = 7,
  piece = 8,
  answer = 9,  ///< Only in transfers.
  // Never on the wire, where a type has four bits: what the Decoder says of other packets.
  malformed = 16,
  other_version = 17,
};

/// The part of a StreamId that every packet carries. The checksums cover the other half.
constexpr std::uint32_t tag_of(StreamId stream) noexcept {
  return static_cast<std::uint32_t>(stream);
}

/// Parity does not restore the header, so nothing in it is needed to deliver a message.
struct PacketHeader {
  static constexpr std::size_t size = 16;
  static constexpr std::uint8_t stream_magic = 0xb7;
  // The flags of a data packet.
  /// The sender has nothing behind this packet, so a loss is to be reported before its block ends.
  static constexpr std::uint8_t pause = 1;
  static constexpr std::uint8_t resent = 2;
  static constexpr std::size_t stride_unit = 8;

  static constexpr PacketHeader of(PacketType type, StreamId stream) noexcept {
    return {.version_and_type =
                static_cast<std::uint8_t>(wire_version << 4 | static_cast<unsigned>(type)),
            .tag = tag_of(stream)};
  }
  [[nodiscard]] unsigned version() const noexcept { return version_and_type / 16U; }
  [[nodiscard]] PacketType type() const noexcept {
    return static_cast<PacketType>(version_and_type % 16);
  }

  std::uint8_t magic = stream_magic;
  std::uint8_t version_and_type = 0;
  std::uint8_t flags = 0;
  /// Of a parity packet: its row in the coding matrix. Of a data packet: after how many serials a
  /// receiver reports, in units of `stride_unit`; 0 leaves that to the clock.
  std::uint8_t row_or_stride = 0;
  std::uint32_t tag = 0;
  std::uint32_t serial = 0;
  std::uint32_t sequence = 0;  ///< Of a parity packet: the first of its block.

  static constexpr void fields(auto& wire, auto& self) {
    wire(self.magic, self.version_and_type, self.flags, self.row_or_stride, self.tag, self.serial,
         self.sequence);
  }
};
static_assert(encoded_size(PacketHeader{}) == PacketHeader::size);

/// Goes before each small message in a symbol. A message may be split between two packets, so that
/// both are full.
struct LengthPrefix {
  static constexpr std::size_t size = 2;
  static constexpr std::uint16_t first_half = 0x8000;
  static constexpr std::uint16_t second_half = 0x4000;
  static_assert(max_packet_size < second_half);

  [[nodiscard]] std::size_t length() const noexcept { return length_and_half % second_half; }
  [[nodiscard]] bool is_whole() const noexcept { return length_and_half < second_half; }
  [[nodiscard]] bool is(std::uint16_t half) const noexcept { return (length_and_half & half) != 0; }

  std::uint16_t length_and_half = 0;

  static constexpr void fields(auto& wire, auto& self) { wire(self.length_and_half); }
};

/// The start of a symbol, as it is on the wire.
struct SymbolHead {
  static constexpr std::uint16_t fragment_bit = 0x8000;
  /// The checksum covers only the head.
  static constexpr std::uint16_t unsummed_bit = 0x4000;
  static_assert(max_packet_size < unsummed_bit);

  [[nodiscard]] constexpr bool is_fragment() const noexcept {
    return body_size_and_kind >= fragment_bit;
  }
  [[nodiscard]] std::size_t body_size() const noexcept { return body_size_and_kind % unsummed_bit; }
  [[nodiscard]] bool sums_body() const noexcept { return (body_size_and_kind & unsummed_bit) == 0; }

  std::uint32_t checksum = 0;
  std::uint32_t message = 0;
  std::uint16_t body_size_and_kind = 0;
  std::uint32_t total = 0;
  std::uint32_t offset = 0;

  static constexpr void fields(auto& wire, auto& self) {
    wire(self.checksum, self.message, self.body_size_and_kind);
    if (self.is_fragment()) wire(self.total, self.offset);
  }
};

/// The bytes of a symbol, in two pieces, since a fragment's body may stay in its message's buffer.
struct SymbolPieces {
  Bytes head{};
  Bytes body{};

  [[nodiscard]] std::size_t size() const noexcept { return head.size() + body.size(); }
};

/// What follows the header of a data packet, and what parity restores: a source symbol, in the
/// terms of erasure codes. It holds either small messages, each after a LengthPrefix, or one
/// fragment of a message that is too large for a packet.
struct Symbol {
  static constexpr std::size_t packed_head = encoded_size(SymbolHead{});
  static constexpr std::size_t fragment_head =
      encoded_size(SymbolHead{.body_size_and_kind = SymbolHead::fragment_bit});

  std::uint32_t message = 0;  ///< The number of its first message.
  bool fragment = false;
  std::uint32_t total = 0;   ///< Of a fragment: the size of the whole message.
  std::uint32_t offset = 0;  ///< Of a fragment: its place in the message.
  Bytes body{};

  [[nodiscard]] std::size_t head_size() const noexcept {
    return fragment ? fragment_head : packed_head;
  }

  /// Leaves the checksum to seal().
  void write_head(std::byte* out) const noexcept;
  /// `head` begins with the symbol's head, and `body` is what does not lie in `head`.
  static void seal(std::span<std::byte> head, Bytes body, StreamId stream,
                   Sequence sequence) noexcept;
  /// The same for a fragment's head alone, so that its body is never read.
  static void seal_head(std::span<std::byte> head, StreamId stream, Sequence sequence) noexcept;
  /// False unless the symbol is intact and consistent. Bytes after its end are parity's padding.
  bool read(Bytes bytes, StreamId stream, Sequence sequence) noexcept;
};

}  // namespace verbcast::detail
