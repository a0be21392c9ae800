// For the targets of streams and teams.
#pragma once

#include "fuzz.hpp"
#include "stream/wire/control.hpp"

namespace verbcast::fuzz {

/// Gives an altered packet the checksum that lets it through. Parity and pieces have none.
inline void reseal(Packet& packet, StreamId stream) {
  using namespace detail;
  const auto header = decode<PacketHeader>(packet);
  if (!header || packet.size() < PacketHeader::size + Symbol::packed_head) return;
  const bool is_ours = header->version() == wire_version;
  if (is_ours && (header->type() == PacketType::parity || header->type() == PacketType::piece))
    return;
  if (!is_ours || header->type() != PacketType::data) {
    const Bytes summed = Bytes(packet).first(packet.size() - control_checksum_size);
    encode(checksum(control_checksum_seed, summed), std::span(packet).last(control_checksum_size));
    return;
  }
  const auto symbol = std::span(packet).subspan(PacketHeader::size);
  const SymbolHead head = decode<SymbolHead>(symbol).value_or(SymbolHead{});
  const std::size_t size = encoded_size(head) + head.body_size();
  Symbol::seal(symbol.first(std::min(size, symbol.size())), {}, stream, header->sequence);
}

}  // namespace verbcast::fuzz
