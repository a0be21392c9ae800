// Reads the packets of a large message as they usually come: new, in order, and all of one size.
#pragma once

#include "stream/wire/packet.hpp"

namespace verbcast::detail {

/// This is TCP's header prediction (Jacobson, 1990). Where a checksum covers only a fragment's
/// head, a head that is exactly as predicted from the checked one before it needs no sum.
class FragmentRun {
 public:
  FragmentRun(StreamId stream, Sequence first) noexcept : stream_(stream), next_(first) {}

  /// False unless `packet` is intact, has no flags, and carries the next fragment of the same
  /// message as the packets before it.
  bool read_next(Bytes packet, Symbol& symbol) noexcept {
    const PacketHeader wanted = PacketHeader::of(PacketType::data, stream_);
    PacketHeader header;
    SymbolHead head;
    Bytes rest = packet;
    if (!decode_from(rest, header) || header.magic != wanted.magic ||
        header.version_and_type != wanted.version_and_type || header.flags != 0 ||
        header.tag != wanted.tag || header.sequence != static_cast<std::uint32_t>(next_) ||
        !decode_from(rest, head) || !head.is_fragment())
      return false;
    const bool is_first = !last_.is_fragment();
    if (!is_first && (head.message != last_.message || head.total != last_.total)) return false;
    const std::size_t size = head.body_size();
    const bool is_predicted = !head.sums_body() &&
                              head.body_size_and_kind == last_.body_size_and_kind &&
                              head.offset == last_.offset + size &&
                              head.offset + size <= head.total && size <= rest.size();
    if (is_predicted) {
      symbol = {head.message, true, head.total, head.offset, rest.first(size)};
    } else if (!symbol.read(packet.subspan(PacketHeader::size), stream_, next_)) {
      return false;
    }
    last_ = head;
    serial_ = header.serial;
    bytes_ += packet.size();
    ++next_;
    return true;
  }

  /// Of the last packet that was read.
  [[nodiscard]] std::uint32_t serial() const noexcept { return serial_; }
  /// Of all packets that were read.
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }

 private:
  StreamId stream_;
  Sequence next_;
  SymbolHead last_{};
  std::uint32_t serial_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace verbcast::detail
