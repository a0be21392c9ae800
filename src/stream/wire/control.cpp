#include "stream/wire/control.hpp"

#include "runtime/log.hpp"

namespace verbcast::detail {
namespace {

template <typename... Args>
void trace_packet(const Peer* source, fmt::format_string<const Args&...> format,
                  const Args&... arguments) noexcept try {
  if (!logs(LogLevel::trace)) [[likely]]
    return;
  const std::string packet = fmt::format(format, arguments...);
  if (source == nullptr) return log_line(LogLevel::trace, "sending {}", packet);
  log_line(LogLevel::trace, "from {}: {}", *source, packet);
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only the line is lost
}

}  // namespace

Bytes ControlEncoder::seal(PacketHeader header, std::uint8_t flags, std::uint32_t serial,
                           const auto& content) noexcept {
  trace(content, nullptr);
  header.flags = flags;
  header.serial = serial;
  FieldWriter writer(packet_);
  writer(header, content);
  writer(checksum(control_checksum_seed, writer.written()));
  return writer.written();
}

Bytes ControlEncoder::encode(const Heartbeat& heartbeat) noexcept {
  return seal(PacketHeader::of(PacketType::heartbeat, heartbeat.stream), heartbeat.flags,
              heartbeat.serial, heartbeat);
}

Bytes ControlEncoder::encode(const Report& report) noexcept {
  return seal(PacketHeader::of(PacketType::report, report.stream), 0, report.serial, report);
}

Bytes ControlEncoder::encode(const Notice& notice) noexcept {
  return seal(PacketHeader::of(PacketType::notice, notice.stream), notice.flags, 0, notice);
}

Bytes ControlEncoder::encode(const Reach& reach) noexcept {
  return seal(PacketHeader::of(PacketType::reach, reach.stream), 0, 0, reach);
}

Bytes ControlEncoder::encode(const Route& route) noexcept {
  return seal(PacketHeader::of(PacketType::route, route.stream), 0, 0, route);
}

Bytes ControlEncoder::encode(const Answer& answer) noexcept {
  return seal(PacketHeader::of(PacketType::answer, answer.stream), 0, 0, answer);
}

void trace(const Answer& answer, const Peer* source) noexcept {
  trace_packet(source, "answer of {} on stream {}: {} bytes at {}", answer.receiver, answer.stream,
               answer.bytes.size(), answer.offset);
}

void trace(const Heartbeat& heartbeat, const Peer* source) noexcept {
  trace_packet(source, "heartbeat of stream {}: flags {:#x}, packets {} to {}, {} verdicts",
               heartbeat.stream, heartbeat.flags, heartbeat.oldest, heartbeat.sent,
               heartbeat.verdicts.size());
}

void trace(const Report& report, const Peer* source) noexcept {
  static constexpr std::array states{"invalid", "hello", "following", "confirmed", "leaving"};
  const auto state = static_cast<std::size_t>(report.state);
  trace_packet(source, "report of {} on stream {}: {}, acknowledged {}, consumed {}, {} needs",
               report.receiver, report.stream, states[state < states.size() ? state : 0],
               report.acknowledged, report.consumed, report.needs.size());
}

void trace(const Notice& notice, const Peer* source) noexcept {
  trace_packet(source, "notice of stream {} to rank {}: flags {:#x}, collective {}", notice.stream,
               notice.addressee, notice.flags, notice.collective);
}

void trace(const Reach& reach, const Peer* source) noexcept {
  trace_packet(source, "reach of {} on stream {}: multicast {}, route {}, starved stripes {:#x}",
               reach.receiver, reach.stream, reach.hears_multicast, reach.route, reach.starved);
}

void trace(const Route& route, const Peer* source) noexcept {
  trace_packet(source, "route {} of stream {}: relayed {}, {} children", route.version,
               route.stream, route.relayed, route.children.size());
}

}  // namespace verbcast::detail
