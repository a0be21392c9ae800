#include "control/ping_packet.hpp"

#include <algorithm>

#include "control/header.hpp"

namespace verbcast::detail {
namespace {

struct WirePing {
  ControlHeader header{.type = ControlHeader::Type::ping};
  std::uint64_t token = 0;
  Gid mgid{};
};
static_assert(sizeof(WirePing) == 32);

struct WirePong {
  ControlHeader header{.type = ControlHeader::Type::pong};
  std::uint64_t token = 0;
  Gid mgid{};
  Gid source{};
  std::uint32_t qpn = 0;
  std::uint16_t lid = 0;
  std::uint8_t send_only = 0;
  std::uint8_t reserved = 0;
  std::uint32_t qkey = 0;
  std::uint32_t pid = 0;
  std::array<char, 64> host{};
  std::array<char, 32> program{};
  std::uint32_t max_payload = 0;  // A pong may end before this.
  std::uint32_t padding = 0;
};
static_assert(offsetof(WirePong, max_payload) == 160 && offsetof(WirePong, qkey) == 56);

template <typename Wire>
std::vector<std::byte> bytes_of(const Wire& wire) {
  const Bytes bytes = std::as_bytes(std::span(&wire, 1));
  return {bytes.begin(), bytes.end()};
}

template <typename Wire>
std::optional<Wire> wire_of(Bytes packet, std::size_t least = sizeof(Wire)) noexcept {
  if (packet.size() < least || ControlHeader::type_of(packet) != Wire{}.header.type)
    return std::nullopt;
  std::array<std::byte, sizeof(Wire)> whole{};
  append(whole.data(), packet.first(packet.size() < whole.size() ? least : whole.size()));
  return load<Wire>(whole.data());
}

std::string text_of(std::span<const char> field) {
  return {field.begin(), std::ranges::find(field, 0)};
}

}  // namespace

std::vector<std::byte> write_ping(const Ping& ping) {
  return bytes_of(WirePing{.token = big_endian(ping.token), .mgid = ping.mgid});
}

std::vector<std::byte> write_pong(const Pong& pong) {
  const auto& [mgid, source, role, qkey, max_payload] = pong.presence;
  WirePong wire{.token = big_endian(pong.token),
                .mgid = mgid,
                .source = source.gid,
                .qpn = big_endian(static_cast<std::uint32_t>(source.qpn)),
                .lid = big_endian(source.lid),
                .send_only = static_cast<std::uint8_t>(role == Role::send_only),
                .qkey = big_endian(static_cast<std::uint32_t>(qkey)),
                .pid = big_endian(pong.pid),
                .max_payload = big_endian(max_payload)};
  pong.host.copy(wire.host.data(), wire.host.size());
  pong.program.copy(wire.program.data(), wire.program.size());
  return bytes_of(wire);
}

std::optional<Ping> read_ping(Bytes packet) noexcept {
  const auto wire = wire_of<WirePing>(packet);
  if (!wire) return std::nullopt;
  return Ping{big_endian(wire->token), wire->mgid};
}

std::optional<Pong> read_pong(Bytes packet) {
  const auto wire = wire_of<WirePong>(packet, offsetof(WirePong, max_payload));
  if (!wire) return std::nullopt;
  return Pong{big_endian(wire->token),
              {wire->mgid,
               {wire->source, Qpn{big_endian(wire->qpn)}, big_endian(wire->lid)},
               wire->send_only != 0 ? Role::send_only : Role::full,
               QKey{big_endian(wire->qkey)},
               big_endian(wire->max_payload)},
              big_endian(wire->pid),
              text_of(wire->host),
              text_of(wire->program)};
}

}  // namespace verbcast::detail
