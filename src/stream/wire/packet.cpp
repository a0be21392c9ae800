#include "stream/wire/packet.hpp"

#include <isa-l/crc.h>

#include "base/vector_state.hpp"

namespace verbcast::detail {
namespace {

constexpr std::size_t checksum_size = sizeof(SymbolHead::checksum);

// With this seed a symbol is invalid in any other stream, and at any other place in its own.
std::uint32_t seed_of(StreamId stream, Sequence sequence) noexcept {
  return static_cast<std::uint32_t>(static_cast<std::uint64_t>(stream) >> 32) ^
         static_cast<std::uint32_t>(sequence);
}

bool lengths_add_up(Bytes body) noexcept {
  for (LengthPrefix prefix; decode_from(body, prefix); body = body.subspan(prefix.length())) {
    if (prefix.length() >= body.size()) return prefix.length() == body.size();
  }
  return false;
}

}  // namespace

std::uint32_t checksum(std::uint32_t seed, Bytes bytes) noexcept {
  if (bytes.empty()) return seed;
  const std::uint32_t sum =
      crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data())),
                  static_cast<int>(bytes.size()), seed);
  clear_upper_vector_halves();
  return sum;
}

void Symbol::write_head(std::byte* out) const noexcept {
  const auto size_and_kind =
      static_cast<std::uint16_t>(body.size() | (fragment ? SymbolHead::fragment_bit : 0U));
  encode(SymbolHead{0, message, size_and_kind, total, offset}, {out, head_size()});
}

void Symbol::seal(std::span<std::byte> head, Bytes body, StreamId stream,
                  Sequence sequence) noexcept {
  encode(checksum(checksum(seed_of(stream, sequence), head.subspan(checksum_size)), body), head);
}

void Symbol::seal_head(std::span<std::byte> head, StreamId stream, Sequence sequence) noexcept {
  SymbolHead fields = decode<SymbolHead>(head).value_or(SymbolHead{});
  fields.body_size_and_kind |= SymbolHead::unsummed_bit;
  encode(fields, head);
  seal(head, {}, stream, sequence);
}

[[gnu::flatten]] bool Symbol::read(Bytes bytes, StreamId stream, Sequence sequence) noexcept {
  SymbolHead head;
  Bytes rest = bytes;
  if (!decode_from(rest, head) || head.body_size() > rest.size()) return false;
  message = head.message;
  fragment = head.is_fragment();
  total = head.total;
  offset = head.offset;
  body = rest.first(head.body_size());
  const Bytes summed =
      bytes.first(head_size() + (head.sums_body() ? body.size() : 0)).subspan(checksum_size);
  if (checksum(seed_of(stream, sequence), summed) != head.checksum) return false;
  return fragment ? !body.empty() && offset + body.size() <= total : lengths_add_up(body);
}

}  // namespace verbcast::detail
