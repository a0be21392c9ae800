#include "stream/control.hpp"

#include <fmt/core.h>

#include "stream/codec.hpp"

namespace verbcast::detail {
namespace {

void heartbeat_layout(auto& wire, auto& heartbeat) {
  wire.field(heartbeat.stream);
  wire.field(heartbeat.oldest);
  wire.field(heartbeat.sent);
  wire.field(heartbeat.messages);
  wire.field(heartbeat.spacing_us);
  for (auto& byte : heartbeat.reply_group.gid.bytes) wire.field(byte);
  wire.list(heartbeat.verdicts, [&](auto& verdict) {
    wire.field(verdict.kind);
    wire.field(verdict.receiver);
    wire.field(verdict.first_packet);
    wire.field(verdict.first_message);
    wire.field(verdict.reason);
  });
}

void report_layout(auto& wire, auto& report) {
  wire.field(report.stream);
  wire.field(report.receiver);
  wire.field(report.state);
  wire.field(report.held_us);
  wire.field(report.heard);
  wire.field(report.acknowledged);
  wire.field(report.consumed);
  wire.field(report.slots);
  wire.field(report.packet_size);
  wire.field(report.overruns);
  wire.list(report.needs, [&](auto& need) {
    wire.field(need.block);
    wire.field(need.parities);
    wire.field(need.missing);
  });
  wire.field(report.text);
}

}  // namespace

void write(const Heartbeat& heartbeat, std::vector<std::byte>& packet) {
  FieldWriter writer(
      {PacketType::heartbeat, heartbeat.flags, 0, tag_of(heartbeat.stream), heartbeat.serial},
      packet);
  heartbeat_layout(writer, heartbeat);
  writer.seal();
}

void write(const Report& report, std::vector<std::byte>& packet) {
  FieldWriter writer({PacketType::report, 0, 0, tag_of(report.stream), report.serial}, packet);
  report_layout(writer, report);
  writer.seal();
}

bool read(Bytes packet, Heartbeat& heartbeat) {
  FieldReader reader(packet, PacketType::heartbeat);
  heartbeat.flags = reader.header().flags;
  heartbeat.serial = reader.header().serial;
  heartbeat_layout(reader, heartbeat);
  // No stream gets this far, and refusing it spares every later sum a check for overflow.
  constexpr std::uint64_t beyond = std::uint64_t{1} << 62;
  return reader.intact() && heartbeat.oldest <= heartbeat.sent && heartbeat.sent < beyond &&
         heartbeat.messages < beyond &&
         std::ranges::all_of(
             heartbeat.verdicts,
             [](const Verdict& each) {
               return each.first_packet < beyond && each.first_message < beyond;
             });
}

bool read(Bytes packet, Report& report) {
  FieldReader reader(packet, PacketType::report);
  report.serial = reader.header().serial;
  report_layout(reader, report);
  return reader.intact() && report.state >= Report::State::hello &&
         report.state <= Report::State::leaving && report.packet_size >= min_packet_size &&
         report.text.size() <= max_text_size;
}

std::optional<std::string> version_mismatch(Bytes packet, const Peer& source) {
  const auto version = PacketHeader::version_of(packet);
  if (!version || *version == wire_version || !is_sealed(packet)) return std::nullopt;
  return fmt::format(
      "{} speaks version {} of the stream protocol, and this verbcast speaks version {}; "
      "upgrade all members of the group together",
      source.to_string(), *version, wire_version);
}

}  // namespace verbcast::detail
