// Seals one member's packets, and opens those of the others. It does no I/O and reads no clock.
//
// Each member seals under a key of its own, derived from the group's key and a random id, so no two
// members need agree on anything to keep their nonces apart.
#pragma once

#include "envelope/origin_table.hpp"

namespace verbcast::detail {

/// What has become of a packet that came.
enum class Opening : std::uint8_t {
  opened,
  other_key,  ///< Its origin's id was not made with the group's key.
  no_key,     ///< It is a stream's or a team's packet in clear.
  tampered,
  replayed,
  no_room,  ///< Its origin is new, and the OriginTable is full.
  malformed,
};

class Envelope {
 public:
  /// `own` must be random: two members with one id would use the same nonces. Throws Error.
  Envelope(const Key& group_key, const OriginId& own,
           std::size_t most_origins = OriginTable::default_capacity);

  /// `out` has room for the packet and envelope_overhead. False if OpenSSL has failed.
  [[nodiscard]] bool seal(Lane lane, const Message& packet, std::byte* out) noexcept;
  /// Writes the packet's size less envelope_overhead to `out`, which may be used only after
  /// `opened`. Only an origin's first packet allocates, and may throw Error.
  Opening open(Bytes packet, std::byte* out, Time now);
  /// Lets members compare the group's key without showing it. It is never 0. Throws Error.
  [[nodiscard]] std::uint64_t fingerprint(std::uint64_t salt) const;

 private:
  std::optional<KeyCheck> check_of(const OriginId& origin) noexcept;
  Opening open_from(OriginTable::Entry& origin, std::uint64_t counter, Bytes sealed, std::byte* out,
                    Time now);

  Key group_key_;
  Aead checker_;
  Aead sealer_;
  // One cipher serves all origins, since a context takes three times an origin's other memory.
  Aead opener_;
  const OriginTable::Entry* opener_is_for_ = nullptr;
  EnvelopeHeader own_;
  std::array<std::uint64_t, lane_count> next_counters_{0, std::uint64_t{1} << lane_shift};
  OriginTable origins_;
};

}  // namespace verbcast::detail
