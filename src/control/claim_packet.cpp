#include "control/claim_packet.hpp"

#include <array>

#include "control/header.hpp"

namespace verbcast::detail {
namespace {

struct WireRecord {
  ClaimRecord::Kind kind;
  std::array<std::uint8_t, 3> reserved;
  std::uint32_t address;
  std::uint64_t token;
};
static_assert(sizeof(WireRecord) == 16 && offsetof(WireRecord, address) == 4);
static_assert(sizeof(ControlHeader) + max_claims_per_packet * sizeof(WireRecord) <= 512);

template <typename T>
void put(std::vector<std::byte>& packet, const T& value) {
  packet.resize(packet.size() + sizeof value);
  std::memcpy(&packet[packet.size() - sizeof value], &value, sizeof value);
}

}  // namespace

std::vector<std::vector<std::byte>> write_claims(std::span<const ClaimRecord> records) {
  std::vector<std::vector<std::byte>> packets;
  for (std::size_t i = 0; i < records.size(); ++i) {
    if (i % max_claims_per_packet == 0) put(packets.emplace_back(), ControlHeader{});
    const auto& [kind, address, token] = records[i];
    put(packets.back(),
        WireRecord{kind, {}, big_endian(address), big_endian(static_cast<std::uint64_t>(token))});
  }
  return packets;
}

bool read_claims(Bytes packet, std::vector<ClaimRecord>& records) {
  records.clear();
  const auto type = ControlHeader::type_of(packet);
  if (type != ControlHeader::Type::claims) return type.has_value();

  Bytes body = packet.subspan(sizeof(ControlHeader));
  if (body.size() % sizeof(WireRecord) != 0 ||
      body.size() > max_claims_per_packet * sizeof(WireRecord)) {
    return false;
  }
  for (; !body.empty(); body = body.subspan(sizeof(WireRecord))) {
    const auto wire = load<WireRecord>(body.data());
    if (wire.kind < ClaimRecord::Kind::probe || wire.kind > ClaimRecord::Kind::announce) continue;
    records.push_back({wire.kind, big_endian(wire.address), ClaimToken{big_endian(wire.token)}});
  }
  return true;
}

}  // namespace verbcast::detail
