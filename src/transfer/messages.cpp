#include "transfer/messages.hpp"

#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h>  // Without it the library keeps to SSE2.
#endif

#include "base/codec.hpp"

namespace verbcast::transfer {
namespace {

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
  switch (type) {
    case MessageType::offer: {
      std::optional<Offer> offer = detail::decode<Offer>(message);
      if (!offer || offer->magic != Offer::our_magic) return std::nullopt;
      offer->mode &= 0777;
      return offer;
    }
    case MessageType::chunk: return Chunk{message};
    case MessageType::end: return detail::decode<End>(message);
    case MessageType::abort: return detail::decode<Abort>(message);
  }
  return std::nullopt;
}

std::vector<std::byte> serialise(const Offer& offer) { return with_type(offer); }
std::vector<std::byte> serialise(const End& end) { return with_type(end); }
std::vector<std::byte> serialise(const Abort& abort) {
  return with_type(Abort{abort.reason.substr(0, Abort::max_reason_size)});
}

Digest::Digest() : state_(XXH3_createState(), XXH3_freeState) {
  if (!state_) throw std::bad_alloc();
  XXH3_128bits_reset(state_.get());
}

void Digest::add(Bytes bytes) noexcept {
  XXH3_128bits_update(state_.get(), bytes.data(), bytes.size());
  size_ += bytes.size();
}

End Digest::end() const noexcept {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return {size_, {hash.high64, hash.low64}};
}

}  // namespace verbcast::transfer
