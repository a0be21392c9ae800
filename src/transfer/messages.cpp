#include "transfer/messages.hpp"

#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h>  // Without it the library keeps to SSE2.
#endif

#include <charconv>

#include "base/codec.hpp"

namespace verbcast::transfer {
namespace {

constexpr std::string_view damage_words = "it got damaged data at byte ";

template <typename Content>
std::vector<std::byte> with_type(const Content& content) {
  std::vector<std::byte> message(sizeof(MessageType) + detail::encoded_size(content));
  detail::FieldWriter writer(message);
  writer(Content::type, content);
  return message;
}

}  // namespace

std::optional<TransferMessage> parse_message(Bytes message) {
  MessageType type{};
  detail::decode_from(message, type);
  // Only a chunk is so large, and its type may be damaged like any other byte of it.
  switch (message.size() >= Chunk::least_in_place ? MessageType::chunk : type) {
    case MessageType::offer: {
      std::optional<Offer> offer = detail::decode<Offer>(message);
      if (!offer || offer->magic != Offer::our_magic) return std::nullopt;
      offer->mode &= 0777;
      return offer;
    }
    case MessageType::repeat: return detail::decode<Repeat>(message);
    case MessageType::chunk: {
      std::uint64_t hash = 0;
      if (!detail::decode_from(message, hash)) return std::nullopt;
      return Chunk{hash, message};
    }
    case MessageType::end: return detail::decode<End>(message);
    case MessageType::abort: return detail::decode<Abort>(message);
  }
  return std::nullopt;
}

std::vector<std::byte> serialise(const Offer& offer) { return with_type(offer); }
std::vector<std::byte> serialise(const Repeat& repeat) { return with_type(repeat); }
std::vector<std::byte> serialise(const End& end) { return with_type(end); }
std::vector<std::byte> serialise(const Abort& abort) {
  return with_type(Abort{abort.reason.substr(0, Abort::max_reason_size)});
}

std::string damage_reason(std::uint64_t offset) {
  return std::string(damage_words) + std::to_string(offset);
}

std::optional<std::uint64_t> parse_damage_reason(std::string_view reason) noexcept {
  if (!reason.starts_with(damage_words)) return std::nullopt;
  std::uint64_t offset = 0;
  const auto [end, error] =
      std::from_chars(reason.begin() + damage_words.size(), reason.end(), offset);
  return error == std::errc{} && end == reason.end() ? std::optional(offset) : std::nullopt;
}

Chunk Chunk::of(Bytes bytes, std::uint64_t offset) noexcept {
  return {XXH3_64bits_withSeed(bytes.data(), bytes.size(), offset), bytes};
}

Bytes ChunkBuffer::message(const Chunk& chunk) noexcept {
  detail::FieldWriter writer(bytes_);
  writer(MessageType::chunk, chunk.hash);
  return Bytes(bytes_).first(Chunk::head_size + chunk.bytes.size());
}

Digest::Digest() : state_(XXH3_createState(), XXH3_freeState) {
  if (!state_) throw std::bad_alloc();
  XXH3_128bits_reset(state_.get());
}

void Digest::add(const Chunk& chunk) noexcept {
  const auto hash = detail::encode(chunk.hash);
  XXH3_128bits_update(state_.get(), hash.data(), hash.size());
  size_ += chunk.bytes.size();
}

End Digest::end() const noexcept {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return {size_, {hash.high64, hash.low64}};
}

}  // namespace verbcast::transfer
