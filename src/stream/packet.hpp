// A stream's data and parity packets. docs/wire-formats.md has the layouts.
#pragma once

#include <algorithm>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <verbcast/stream.hpp>

#include "base/bytes.hpp"

namespace verbcast::detail {

/// Counts data packets. It is 64 bits here, and its low half on the wire.
using Sequence = std::uint64_t;
/// Counts all that a sender transmits, so that a report can say how far its receiver has listened.
using Serial = std::uint64_t;

/// Parity covers the data packets of one aligned block.
inline constexpr std::size_t block_size = 128;
using BlockSet = std::bitset<block_size>;
constexpr Sequence block_start(Sequence sequence) noexcept {
  return sequence / block_size * block_size;
}

/// Just below 2^32, so that every stream shows early whether the wrap is handled.
inline constexpr Sequence first_sequence = (Sequence{1} << 32) - (2 * block_size);
inline constexpr Serial first_serial = (Serial{1} << 32) - block_size;

inline constexpr std::size_t min_packet_size = 256;
inline constexpr std::size_t max_packet_size = 9000;

/// The packets that fill `bytes`, in whole blocks.
constexpr std::size_t slots_for(std::size_t bytes, std::size_t packet_size) noexcept {
  return std::max<std::size_t>(block_start(bytes / packet_size + block_size - 1), 2 * block_size);
}

/// The number nearest to `near` that has these low bits.
constexpr std::uint64_t widen(std::uint32_t low, std::uint64_t near) noexcept {
  const auto distance = static_cast<std::int32_t>(low - static_cast<std::uint32_t>(near));
  return near + static_cast<std::uint64_t>(std::int64_t{distance});
}

std::uint32_t checksum(std::uint32_t seed, Bytes bytes) noexcept;

/// Of streams and teams. All members of a group must have the same.
inline constexpr unsigned wire_version = 2;

enum class PacketType : std::uint8_t {
  data = 1,
  parity = 2,
  heartbeat = 3,
  report = 4,
  notice = 5,  ///< Only in teams.
};

/// Begins every packet. Repair does not restore it, so nothing in it is needed to deliver a
/// message.
struct PacketHeader {
  static constexpr std::size_t size = 16;
  /// On data: nothing follows for now, so do not wait for the block's end to ask for repair.
  static constexpr std::uint8_t pause = 1;
  static constexpr std::uint8_t resent = 2;

  PacketType type = PacketType::data;
  std::uint8_t flags = 0;
  std::uint8_t row = 0;   ///< Which parity of its block.
  std::uint32_t tag = 0;  ///< The low half of the StreamId. The checksums cover the high half.
  std::uint32_t serial = 0;
  std::uint32_t sequence = 0;  ///< For parity, the first of its block.

  void write(std::byte* out) const noexcept;
  /// Empty unless the packet has this wire version.
  static std::optional<PacketHeader> read(Bytes packet) noexcept;
  /// Empty unless the packet looks like a stream's.
  static std::optional<unsigned> version_of(Bytes packet) noexcept;
};

constexpr std::uint32_t tag_of(StreamId stream) noexcept {
  return static_cast<std::uint32_t>(stream);
}

/// The bytes of a symbol, in two pieces, since a large message's part stays where the message is.
struct SymbolPieces {
  Bytes head{};
  Bytes body{};

  [[nodiscard]] std::size_t size() const noexcept { return head.size() + body.size(); }
};

/// What follows the header of a data packet, and what parity restores: either small messages, each
/// after a 2-byte length, or one fragment of a message that is too large for a packet.
struct Symbol {
  static constexpr std::size_t packed_head = 10;
  static constexpr std::size_t fragment_head = 18;
  static constexpr std::size_t length_size = 2;
  /// In a length. A small message may be split in two, so that both packets are full.
  static constexpr std::uint16_t first_half = 0x8000;
  static constexpr std::uint16_t second_half = 0x4000;
  static constexpr std::uint16_t length_bits = 0x3fff;
  static_assert(max_packet_size <= length_bits);

  std::uint32_t message = 0;  ///< The number of the first.
  bool fragment = false;
  std::uint32_t total = 0;
  std::uint32_t offset = 0;
  Bytes body{};

  [[nodiscard]] std::size_t head_size() const noexcept {
    return fragment ? fragment_head : packed_head;
  }

  /// All but the checksum.
  void write_head(std::byte* out) const noexcept;
  static void seal(std::span<std::byte> head, Bytes body, StreamId stream,
                   Sequence sequence) noexcept;
  /// Empty unless it is intact and consistent. Bytes after its end are parity's padding.
  static std::optional<Symbol> read(Bytes bytes, StreamId stream, Sequence sequence) noexcept;
};

}  // namespace verbcast::detail
