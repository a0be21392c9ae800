#include "transfer/wire/messages.hpp"

#include "base/errors.hpp"

namespace verbcast::transfer {
namespace {

// LEB128, since most runs and gaps are short.
void put_number(std::uint64_t value, std::vector<std::byte>& out) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<std::byte>(value | 0x80));
  out.push_back(static_cast<std::byte>(value));
}

std::optional<std::uint64_t> take_number(Bytes& bytes) {
  std::uint64_t value = 0;
  std::uint8_t next = 0;
  for (unsigned shift = 0; shift < 56 && detail::decode_from(bytes, next); shift += 7) {
    value |= std::uint64_t{next & 0x7fU} << shift;
    if (next < 0x80) return value;
  }
  return std::nullopt;
}

// Each run is its length and the gap before it. A length of 0 ends the set.
void put_set(const ChunkSet& set, std::vector<std::byte>& out) {
  const std::size_t full = out.size() + (detail::max_answer_size / 2) - 64;
  std::uint64_t previous = 0;
  set.for_each([&](ChunkRange run) {
    if (out.size() >= full) return;
    put_number(run.size(), out);
    put_number(run.first - std::exchange(previous, run.end), out);
  });
  put_number(0, out);
}

bool take_set(Bytes& bytes, ChunkSet& set) {
  for (std::uint64_t previous = 0; previous <= max_total_size;) {
    const auto size = take_number(bytes);
    if (size == 0U) return true;
    const auto gap = take_number(bytes);
    if (!size || !gap) break;
    set.insert({previous + *gap, previous + *gap + *size});
    previous += *gap + *size;
  }
  return false;
}

}  // namespace

detail::LabelHash hash_label(std::string_view label) {
  detail::require_within<std::size_t>("the length of a label", label.size(), 0, max_label_size);
  return label.empty() ? detail::LabelHash::none
                       : static_cast<detail::LabelHash>(hash_of(label) | 1U);
}

std::optional<TransferMessage> parse_message(Bytes message) {
  MessageType type{};
  detail::decode_from(message, type);
  // Only pieces are so large, and their type may be damaged like any other byte of them.
  switch (message.size() + sizeof type >= Pieces::least_in_place ? MessageType::pieces : type) {
    case MessageType::offer: {
      std::optional<Offer> offer = detail::decode<Offer>(message);
      if (!offer || offer->magic != Offer::our_magic || offer->kind < Offer::Kind::pipe ||
          offer->kind > Offer::Kind::folder || offer->entries > max_entries ||
          (offer->entries == 0) != (offer->kind == Offer::Kind::pipe))
        return std::nullopt;
      return offer;
    }
    case MessageType::manifest: {
      ManifestPart part;
      if (!detail::decode_from(message, part)) return std::nullopt;
      part.entries = message;
      return part;
    }
    case MessageType::pieces: return Pieces{message};
    case MessageType::finish: return detail::decode<Finish>(message);
    default: return std::nullopt;
  }
}

std::optional<TransferAnswer> parse_answer(Bytes answer) {
  MessageType type{};
  detail::decode_from(answer, type);
  if (type == MessageType::pulse) return detail::decode<ReceiverPulse>(answer);
  if (type == MessageType::done) return detail::decode<Done>(answer);
  Needs needs;
  if (type != MessageType::needs || !detail::decode_from(answer, needs) ||
      !take_set(answer, needs.data) || !take_set(answer, needs.sums))
    return std::nullopt;
  return needs;
}

std::vector<std::byte> serialise(const Needs& needs) {
  std::vector<std::byte> answer = serialise<Needs>(needs);
  put_set(needs.data, answer);
  put_set(needs.sums, answer);
  return answer;
}

}  // namespace verbcast::transfer
