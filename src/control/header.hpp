// What every packet on the control group begins with.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "base/bytes.hpp"

namespace verbcast::detail {

struct ControlHeader {
  enum class Type : std::uint8_t {
    claims = 1,
    ping = 2,
    pong = 3,
    // Among the processes of one host; see control/relay.hpp.
    seek = 4,
    offer = 5,
    lease = 6,
    leased = 7,
    relayed = 8,
  };

  std::array<char, 4> magic{'V', 'C', 'S', 'T'};
  std::uint8_t version = 1;
  Type type = Type::claims;
  std::uint16_t reserved = 0;

  /// Empty if the packet is not ours. A later version may have more types.
  static std::optional<Type> type_of(Bytes packet) noexcept {
    constexpr ControlHeader ours;
    if (packet.size() < sizeof ours) return std::nullopt;
    const auto header = load<ControlHeader>(packet.data());
    if (header.magic != ours.magic || header.version != ours.version) return std::nullopt;
    return header.type;
  }
};
static_assert(sizeof(ControlHeader) == 8);

}  // namespace verbcast::detail
