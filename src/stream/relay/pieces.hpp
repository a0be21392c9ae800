// Puts together the packets that a relay has sent in pieces.
#pragma once

#include <list>

#include "stream/wire/relay.hpp"

namespace verbcast::detail {

class Pieces {
 public:
  /// Gives the whole packet if this was its last piece. It is valid until the next call.
  Bytes add(const PacketHeader& header, Bytes piece) {
    // Few are under way at once, and one whose piece is lost is never completed.
    constexpr std::size_t most_partial = 32;
    const auto [total, offset] = PiecePlace::of(header);
    if (offset + piece.size() > total || total > max_packet_size || piece.empty()) return {};
    if (piece.size() == total) return piece;

    auto partial = std::ranges::find_if(partials_, [&, size = total](const Partial& each) {
      return each.serial == header.serial && each.stripes == header.flags &&
             each.bytes.size() == size;
    });
    if (partial == partials_.end()) {
      if (partials_.size() < most_partial) partials_.emplace_back();
      partials_.splice(partials_.begin(), partials_, std::prev(partials_.end()));
      partial = partials_.begin();
      partial->serial = header.serial;
      partial->stripes = header.flags;
      partial->bytes.resize(total);
      partial->filled.clear();
    }
    append(&partial->bytes[offset], piece);
    partial->filled.insert(
        {static_cast<Position>(offset), static_cast<Position>(offset + piece.size())});
    return partial->filled.size() == total ? Bytes(partial->bytes) : Bytes{};
  }

 private:
  struct Partial {
    std::uint32_t serial = 0;
    Stripes stripes = 0;
    std::vector<std::byte> bytes;
    PositionSet filled;  ///< Of `bytes`.
  };

  std::list<Partial> partials_;  // The latest first.
};

}  // namespace verbcast::detail
