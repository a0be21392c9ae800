// Claims on the wire. docs/wire-formats.md has the layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <verbcast/datagram.hpp>

namespace verbcast::detail {

/// Random, and so different for every claim on the network. The lower one wins a tie.
enum class ClaimToken : std::uint64_t {};

struct ClaimRecord {
  enum class Kind : std::uint8_t {
    probe = 1,     ///< "I would like this address."
    defend = 2,    ///< "It is in use." Carries the token of the probe that it answers.
    announce = 3,  ///< "`any` gave me this address."
  };

  Kind kind = Kind::probe;
  std::uint32_t address = 0;
  ClaimToken token{};

  friend bool operator==(const ClaimRecord&, const ClaimRecord&) = default;
};

/// So many fit in 512 bytes.
inline constexpr std::size_t max_claims_per_packet = 31;

/// As many packets as it takes.
std::vector<std::vector<std::byte>> write_claims(std::span<const ClaimRecord> records);
/// Replaces the contents of `records`. False if the packet is not ours, or is damaged. What a later
/// version may add, which is other packet types and record kinds, is passed over.
bool read_claims(Bytes packet, std::vector<ClaimRecord>& records);

}  // namespace verbcast::detail
