// Writes and reads the fields of control packets, so that each layout stands once for both.
#pragma once

#include <type_traits>
#include <vector>

#include "stream/packet.hpp"

namespace verbcast::detail {

/// Every control packet of every wire version ends in a checksum of all before it.
inline constexpr std::size_t seal_size = 4;
inline constexpr std::uint32_t seal_seed = 0xffffffff;

inline bool is_sealed(Bytes packet) noexcept {
  if (packet.size() < PacketHeader::size + seal_size) return false;
  const Bytes covered = packet.first(packet.size() - seal_size);
  return checksum(seal_seed, covered) == load_big<std::uint32_t>(&packet[covered.size()]);
}

class FieldWriter {
 public:
  /// Replaces the contents of `packet`.
  FieldWriter(const PacketHeader& header, std::vector<std::byte>& packet) : packet_(packet) {
    packet.resize(PacketHeader::size);
    header.write(packet.data());
  }

  template <typename T>
  void field(const T& value) {
    packet_.resize(packet_.size() + sizeof value);
    store_big(&packet_[packet_.size() - sizeof value], static_cast<std::make_unsigned_t<T>>(value));
  }
  void field(const BlockSet& set) {
    field(static_cast<std::uint64_t>((set >> 64).to_ullong()));
    field(static_cast<std::uint64_t>((set << 64 >> 64).to_ullong()));
  }
  void field(const std::string& text) {
    list(text, [this](char character) { field(character); });
  }
  void list(const auto& items, auto describe) {
    field(static_cast<std::uint8_t>(items.size()));
    for (const auto& item : items) describe(item);
  }
  void seal() { field(checksum(seal_seed, packet_)); }

 private:
  std::vector<std::byte>& packet_;
};

/// Fields beyond the end of the packet read as zero, and make intact() false.
class FieldReader {
 public:
  FieldReader(Bytes packet, PacketType type) noexcept
      : header_(PacketHeader::read(packet).value_or(PacketHeader{})),
        intact_(header_.type == type && is_sealed(packet)) {
    if (intact_) rest_ = packet.first(packet.size() - seal_size).subspan(PacketHeader::size);
  }

  template <typename T>
  void field(T& value) noexcept {
    intact_ = intact_ && rest_.size() >= sizeof value;
    value = intact_ ? static_cast<T>(load_big<std::make_unsigned_t<T>>(rest_.data())) : T{};
    if (intact_) rest_ = rest_.subspan(sizeof value);
  }
  void field(BlockSet& set) noexcept {
    std::uint64_t high = 0;
    std::uint64_t low = 0;
    field(high);
    field(low);
    set = BlockSet(high) << 64 | BlockSet(low);
  }
  void field(std::string& text) {
    list(text, [this](char& character) { field(character); });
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
  bool intact_;
  Bytes rest_;
};

}  // namespace verbcast::detail
