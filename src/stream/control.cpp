#include "stream/control.hpp"

#include <type_traits>

namespace verbcast::detail {
namespace {

constexpr std::size_t seal_size = 4;
constexpr std::uint32_t checksum_seed = 0xffffffff;

template <typename T>
using Unsigned = std::make_unsigned_t<T>;

class Writer {
 public:
  Writer(const PacketHeader& header, std::vector<std::byte>& packet) : packet_(packet) {
    packet.resize(PacketHeader::size);
    header.write(packet.data());
  }

  template <typename T>
  void field(const T& value) {
    packet_.resize(packet_.size() + sizeof value);
    store_big(&packet_[packet_.size() - sizeof value], static_cast<Unsigned<T>>(value));
  }
  void field(const BlockSet& set) {
    field(static_cast<std::uint64_t>((set >> 64).to_ullong()));
    field(static_cast<std::uint64_t>((set << 64 >> 64).to_ullong()));
  }
  void list(const auto& items, auto describe) {
    field(static_cast<std::uint8_t>(items.size()));
    for (const auto& item : items) describe(item);
  }
  void seal() { field(checksum(checksum_seed, packet_)); }

 private:
  std::vector<std::byte>& packet_;
};

class Reader {
 public:
  Reader(Bytes packet, PacketType type) noexcept
      : header_(PacketHeader::read(packet).value_or(PacketHeader{})) {
    if (header_.type != type || packet.size() < PacketHeader::size + seal_size) return;
    const Bytes covered = packet.first(packet.size() - seal_size);
    intact_ = checksum(checksum_seed, covered) == load_big<std::uint32_t>(&packet[covered.size()]);
    rest_ = covered.subspan(PacketHeader::size);
  }

  template <typename T>
  void field(T& value) noexcept {
    intact_ = intact_ && rest_.size() >= sizeof value;
    value = intact_ ? static_cast<T>(load_big<Unsigned<T>>(rest_.data())) : T{};
    if (intact_) rest_ = rest_.subspan(sizeof value);
  }
  void field(BlockSet& set) noexcept {
    std::uint64_t high = 0;
    std::uint64_t low = 0;
    field(high);
    field(low);
    set = BlockSet(high) << 64 | BlockSet(low);
  }
  void list(auto& items, auto describe) {
    std::uint8_t count = 0;
    field(count);
    items.resize(count);
    for (auto& item : items) describe(item);
  }

  [[nodiscard]] const PacketHeader& header() const noexcept { return header_; }
  [[nodiscard]] bool intact() const noexcept { return intact_; }

 private:
  PacketHeader header_;
  Bytes rest_;
  bool intact_ = false;
};

// Each layout stands once, for reading and for writing.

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
  wire.list(report.text, [&](auto& character) { wire.field(character); });
}

}  // namespace

void write(const Heartbeat& heartbeat, std::vector<std::byte>& packet) {
  Writer writer(
      {PacketType::heartbeat, heartbeat.flags, 0, tag_of(heartbeat.stream), heartbeat.serial},
      packet);
  heartbeat_layout(writer, heartbeat);
  writer.seal();
}

void write(const Report& report, std::vector<std::byte>& packet) {
  Writer writer({PacketType::report, 0, 0, tag_of(report.stream), report.serial}, packet);
  report_layout(writer, report);
  writer.seal();
}

bool read(Bytes packet, Heartbeat& heartbeat) {
  Reader reader(packet, PacketType::heartbeat);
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
  Reader reader(packet, PacketType::report);
  report.serial = reader.header().serial;
  report_layout(reader, report);
  return reader.intact() && report.state >= Report::State::hello &&
         report.state <= Report::State::leaving && report.packet_size >= min_packet_size &&
         report.text.size() <= max_text_size;
}

}  // namespace verbcast::detail
