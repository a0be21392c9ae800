#include "envelope/envelope.hpp"

#include "base/errors.hpp"

namespace verbcast::detail {
namespace {

Key key_of_origin(const Key& group_key, const OriginId& origin) {
  return derive_key(group_key, origin, "verbcast 1 packets");
}

Aead::Nonce nonce_of(std::uint64_t counter) noexcept {
  Aead::Nonce nonce{};
  store_big(&nonce[nonce.size() - sizeof counter], counter);
  return nonce;
}

}  // namespace

Envelope::Envelope(const Key& group_key, const OriginId& own, std::size_t most_origins)
    : group_key_(group_key),
      checker_(derive_key(group_key, OriginId{}, "verbcast 1 key check")),
      sealer_(key_of_origin(group_key, own)),
      opener_(key_of_origin(group_key, own)),
      own_{.origin = own},
      origins_(most_origins) {
  const std::optional<KeyCheck> check = check_of(own);
  if (!check) throw Error(Status::system, "OpenSSL cannot encrypt with AES-256-GCM");
  own_.check = *check;
}

// The start of the tag of an empty text, with the id as the nonce.
std::optional<KeyCheck> Envelope::check_of(const OriginId& origin) noexcept {
  Aead::Nonce nonce{};
  std::ranges::copy(origin, nonce.begin());
  std::array<std::byte, Aead::tag_size> tag{};
  if (!checker_.encrypt(nonce, Bytes(tag).first(0), tag.data())) return std::nullopt;
  return load<KeyCheck>(tag.data());
}

// Gathering first is faster than a call of the cipher for each piece.
bool Envelope::seal(Lane lane, const Message& packet, std::byte* out) noexcept {
  own_.counter = next_counters_[static_cast<std::size_t>(lane)]++;
  encode(own_, {out, EnvelopeHeader::size});
  std::byte* const text = out + EnvelopeHeader::size;
  return sealer_.encrypt(nonce_of(own_.counter), {text, gather(text, packet)}, text);
}

Opening Envelope::open(Bytes packet, std::byte* out, Time now) {
  EnvelopeHeader header;
  Bytes sealed = packet;
  if (!decode_from(sealed, header) || header.marker != Marker::sealed ||
      sealed.size() < Aead::tag_size) [[unlikely]]
    return !packet.empty() && packet.front() == plain_magic ? Opening::no_key : Opening::malformed;

  OriginTable::Entry* origin = origins_.find(header.origin);
  if (origin == nullptr) [[unlikely]] {
    // A stranger cannot make up an id that passes, and so costs no derivation and no memory.
    if (check_of(header.origin) != header.check) return Opening::other_key;
    // A member never hears itself, so somebody has sent this packet back.
    if (header.origin == own_.origin) return Opening::replayed;
    opener_is_for_ = nullptr;
    if (!origins_.make_room(now)) return Opening::no_room;
    // Kept even if this packet proves false, so that its like cost no further derivation.
    origin =
        &origins_.add({header.origin, header.check, key_of_origin(group_key_, header.origin), now});
  }
  if (header.check != origin->check) return Opening::tampered;
  return open_from(*origin, header.counter, sealed, out, now);
}

Opening Envelope::open_from(OriginTable::Entry& origin, std::uint64_t counter, Bytes sealed,
                            std::byte* out, Time now) {
  if (opener_is_for_ != &origin) {
    opener_.set_key(origin.key);
    opener_is_for_ = &origin;
  }
  // The tag comes before the window, so that only genuine packets count as replayed.
  if (!opener_.decrypt(nonce_of(counter), sealed, out)) return Opening::tampered;
  ReplayWindow& window = origin.windows[counter >> lane_shift];
  if (!window.is_fresh(counter)) return Opening::replayed;
  window.accept(counter);
  origins_.note_heard(origin, now);
  return Opening::opened;
}

std::uint64_t Envelope::fingerprint(std::uint64_t salt) const {
  const Key derived = derive_key(group_key_, encode(salt), "verbcast 1 fingerprint");
  return load_big<std::uint64_t>(derived.bytes().data()) | 1;
}

}  // namespace verbcast::detail
