// For the targets of streams and teams.
#pragma once

#include "fuzz.hpp"
#include "stream/codec.hpp"

namespace verbcast::fuzz {

/// Gives an altered packet the checksum that lets it through. Parity has none.
inline void reseal(Packet& packet, StreamId stream) {
  using namespace detail;
  if (!PacketHeader::version_of(packet)) return;
  const auto header = PacketHeader::read(packet);
  if (header && header->type == PacketType::parity) return;
  const auto rest = std::span(packet).subspan(PacketHeader::size);
  if (rest.size() < Symbol::packed_head) return;
  if (!header || header->type != PacketType::data) {
    const Bytes covered = Bytes(packet).first(packet.size() - seal_size);
    return store_big(&packet[covered.size()], checksum(seal_seed, covered));
  }
  const auto length = load_big<std::uint16_t>(&rest[Symbol::packed_head - Symbol::length_size]);
  const std::size_t size = Symbol{.fragment = length >= 0x8000}.head_size() + (length & 0x7fffU);
  Symbol::seal(rest.first(std::min(size, rest.size())), {}, stream, header->sequence);
}

}  // namespace verbcast::fuzz
