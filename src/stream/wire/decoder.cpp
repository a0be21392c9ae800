#include "stream/wire/decoder.hpp"

#include <fmt/core.h>

namespace verbcast::detail {
namespace {

bool is_valid(const Heartbeat& heartbeat) noexcept {
  // No stream gets this far, and refusing it spares every later sum a check for overflow.
  constexpr std::uint64_t beyond = std::uint64_t{1} << 62;
  return heartbeat.oldest <= heartbeat.sent && heartbeat.sent < beyond &&
         heartbeat.messages < beyond &&
         std::ranges::all_of(
             heartbeat.verdicts,
             [](const Verdict& each) {
               return each.first_packet < beyond && each.first_message < beyond &&
                      each.position < position_limit;
             });
}

bool is_valid(const Report& report) noexcept {
  return report.state >= Report::State::hello && report.state <= Report::State::leaving &&
         report.packet_size >= min_packet_size && report.text.size() <= max_text_size &&
         report.position < position_limit &&
         std::ranges::all_of(
             report.covers,
             [](PositionRange each) {
               return each.first < each.end && each.end <= position_limit;
             });
}

bool is_valid(const Notice& notice) noexcept {
  return notice.reason.size() <= Notice::max_reason_size;
}

bool is_valid(const Reach& reach) noexcept { return reach.starved <= both_stripes; }

bool is_valid(const Answer& answer) noexcept { return answer.bytes.size() <= Answer::max_bytes; }

bool is_valid(const Route& route) noexcept {
  return route.children.size() <= Route::most_children &&
         std::ranges::all_of(route.children, [](const Route::Child& each) {
           return (each.piece_size == 0 || each.piece_size >= min_packet_size) &&
                  !IpAddress{each.address.gid}.is_multicast();
         });
}

}  // namespace

PacketType Decoder::decode_control(Bytes packet, const Peer& source) {
  if (body_.size() < control_checksum_size) return PacketType::malformed;
  const Bytes summed = packet.first(packet.size() - control_checksum_size);
  if (detail::decode<std::uint32_t>(packet.last(control_checksum_size)) !=
      checksum(control_checksum_seed, summed))
    return PacketType::malformed;
  if (header_.version() != wire_version) return PacketType::other_version;

  const auto read = [&](auto& content) {
    Bytes fields = summed.subspan(PacketHeader::size);
    if (!decode_from(fields, content) || !is_valid(content)) return PacketType::malformed;
    if constexpr (requires { content.covers; }) {
      if (content.covers.empty()) content.speak_only_for_itself();
    }
    trace(content, &source);
    return header_.type();
  };
  heartbeat_.verdicts.clear();  // Each kind reads only its own fields.
  heartbeat_.flags = notice_.flags = header_.flags;
  heartbeat_.serial = report_.serial = header_.serial;
  switch (header_.type()) {
    case PacketType::heartbeat: return read(heartbeat_);
    case PacketType::report: return read(report_);
    case PacketType::notice: return read(notice_);
    case PacketType::reach: return read(reach_);
    case PacketType::route: return read(route_);
    case PacketType::answer: return read(answer_);
    default: return PacketType::malformed;
  }
}

std::string Decoder::version_mismatch(const Peer& source) const {
  return fmt::format(
      "{} speaks version {} of the stream protocol, and this verbcast speaks version {}; "
      "upgrade all members of the group together",
      source.to_string(), header_.version(), wire_version);
}

}  // namespace verbcast::detail
