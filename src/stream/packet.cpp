#include "stream/packet.hpp"

#include <isa-l/crc.h>

namespace verbcast::detail {
namespace {

constexpr std::uint8_t magic = 0xb7;
constexpr std::uint16_t fragment_bit = 0x8000;
constexpr std::size_t checksum_size = 4;
static_assert(max_packet_size < fragment_bit);

// So that a symbol is wrong in any other stream, and at any other place in its own.
std::uint32_t seed_of(StreamId stream, Sequence sequence) noexcept {
  return static_cast<std::uint32_t>(static_cast<std::uint64_t>(stream) >> 32) ^
         static_cast<std::uint32_t>(sequence);
}

bool lengths_add_up(Bytes body) noexcept {
  while (body.size() >= Symbol::length_size) {
    const std::size_t size =
        Symbol::length_size + (load_big<std::uint16_t>(body.data()) & Symbol::length_bits);
    if (size >= body.size()) return size == body.size();
    body = body.subspan(size);
  }
  return false;
}

}  // namespace

std::uint32_t checksum(std::uint32_t seed, Bytes bytes) noexcept {
  if (bytes.empty()) return seed;
  return crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data())),
                     static_cast<int>(bytes.size()), seed);
}

void PacketHeader::write(std::byte* out) const noexcept {
  out[0] = std::byte{magic};
  out[1] = static_cast<std::byte>(wire_version << 4 | static_cast<std::uint8_t>(type));
  out[2] = std::byte{flags};
  out[3] = std::byte{row};
  store_big(out + 4, tag);
  store_big(out + 8, serial);
  store_big(out + 12, sequence);
}

std::optional<unsigned> PacketHeader::version_of(Bytes packet) noexcept {
  if (packet.size() < size || packet[0] != std::byte{magic}) return std::nullopt;
  return std::to_integer<unsigned>(packet[1] >> 4);
}

std::optional<PacketHeader> PacketHeader::read(Bytes packet) noexcept {
  if (version_of(packet) != wire_version) return std::nullopt;
  return PacketHeader{static_cast<PacketType>(packet[1] & std::byte{0x0f}),
                      load<std::uint8_t>(&packet[2]),
                      load<std::uint8_t>(&packet[3]),
                      load_big<std::uint32_t>(&packet[4]),
                      load_big<std::uint32_t>(&packet[8]),
                      load_big<std::uint32_t>(&packet[12])};
}

void Symbol::write_head(std::byte* out) const noexcept {
  store_big(out + 4, message);
  store_big(out + 8, static_cast<std::uint16_t>(body.size() | (fragment ? fragment_bit : 0U)));
  if (!fragment) return;
  store_big(out + 10, total);
  store_big(out + 14, offset);
}

void Symbol::seal(std::span<std::byte> head, Bytes body, StreamId stream,
                  Sequence sequence) noexcept {
  store_big(head.data(),
            checksum(checksum(seed_of(stream, sequence), head.subspan(checksum_size)), body));
}

std::optional<Symbol> Symbol::read(Bytes bytes, StreamId stream, Sequence sequence) noexcept {
  if (bytes.size() < packed_head) return std::nullopt;
  const auto length = load_big<std::uint16_t>(&bytes[8]);
  Symbol symbol{.message = load_big<std::uint32_t>(&bytes[4]),
                .fragment = (length & fragment_bit) != 0};
  const std::size_t end = symbol.head_size() + (length & (fragment_bit - 1U));
  if (end > bytes.size() ||
      checksum(seed_of(stream, sequence), bytes.subspan(checksum_size, end - checksum_size)) !=
          load_big<std::uint32_t>(bytes.data())) {
    return std::nullopt;
  }
  symbol.body = bytes.first(end).subspan(symbol.head_size());
  if (!symbol.fragment) return lengths_add_up(symbol.body) ? std::optional(symbol) : std::nullopt;
  symbol.total = load_big<std::uint32_t>(&bytes[10]);
  symbol.offset = load_big<std::uint32_t>(&bytes[14]);
  const bool within = !symbol.body.empty() && symbol.offset + symbol.body.size() <= symbol.total;
  return within ? std::optional(symbol) : std::nullopt;
}

}  // namespace verbcast::detail
