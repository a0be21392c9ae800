// Serialisation for the wire. A record lists its fields once, for both writing and reading:
//
//     static constexpr void fields(auto& wire, auto& self) { wire(self.kind, self.size); }
//
// Integers and enums are big-endian, and nothing is padded. An array or a bitset has its fixed
// size. A vector or a string follows a count of one byte.
#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <optional>
#include <type_traits>

#include "base/bytes.hpp"

namespace verbcast::detail {

template <typename T>
concept WireInteger = std::integral<T> || std::is_enum_v<T>;
template <typename T>
concept HasFields = !WireInteger<T> && !std::ranges::range<T>;
template <typename T>
concept CountedList = requires(T list) { list.resize(0); };

template <WireInteger T>
using WireWord =
    typename std::conditional_t<std::is_same_v<T, bool>, std::type_identity<std::uint8_t>,
                                std::make_unsigned<T>>::type;

/// Fields that do not fit are counted, but not written.
class FieldWriter {
 public:
  constexpr explicit FieldWriter(std::span<std::byte> room) noexcept : room_(room) {}

  constexpr void operator()(const auto&... fields) noexcept { (put(fields), ...); }

  [[nodiscard]] constexpr std::size_t size() const noexcept { return size_; }
  [[nodiscard]] Bytes written() const noexcept {
    return room_.first(std::min(size_, room_.size()));
  }

 private:
  template <typename T>
  constexpr void put(const T& value) noexcept {
    if constexpr (WireInteger<T>) {
      if (room_.size() >= sizeof value && size_ <= room_.size() - sizeof value)
        store_big(&room_[size_], static_cast<WireWord<T>>(value));
      size_ += sizeof value;
    } else if constexpr (HasFields<T>) {
      T::fields(*this, value);
    } else {
      if constexpr (CountedList<T>) put(static_cast<std::uint8_t>(value.size()));
      for (const auto& item : value) put(item);
    }
  }
  void put(const std::bitset<128>& bits) noexcept {
    (*this)(std::uint64_t{(bits >> 64).to_ullong()}, std::uint64_t{(bits << 64 >> 64).to_ullong()});
  }

  std::span<std::byte> room_;
  std::size_t size_ = 0;
};

/// Fields beyond the end read as zero, and make intact() false.
class FieldReader {
 public:
  explicit FieldReader(Bytes bytes) noexcept : rest_(bytes) {}

  void operator()(auto&... fields) { (get(fields), ...); }

  [[nodiscard]] bool intact() const noexcept { return intact_; }
  /// What follows the fields that have been read.
  [[nodiscard]] Bytes rest() const noexcept { return rest_; }

 private:
  template <typename T>
  void get(T& value) {
    if constexpr (WireInteger<T>) {
      intact_ = intact_ && rest_.size() >= sizeof value;
      value = intact_ ? static_cast<T>(load_big<WireWord<T>>(rest_.data())) : T{};
      if (intact_) rest_ = rest_.subspan(sizeof value);
    } else if constexpr (HasFields<T>) {
      T::fields(*this, value);
    } else {
      if constexpr (CountedList<T>) {
        std::uint8_t count = 0;
        get(count);
        value.resize(count);
      }
      for (auto& item : value) get(item);
    }
  }
  void get(std::bitset<128>& bits) {
    std::uint64_t high = 0;
    std::uint64_t low = 0;
    (*this)(high, low);
    bits = std::bitset<128>(high) << 64 | std::bitset<128>(low);
  }

  Bytes rest_;
  bool intact_ = true;
};

constexpr std::size_t encoded_size(const auto& value) noexcept {
  FieldWriter counter({});
  counter(value);
  return counter.size();
}

// These are flattened, so that a header on the data path compiles to plain loads and stores.

/// Returns the part of `room` that was written.
[[gnu::flatten]] Bytes encode(const auto& value, std::span<std::byte> room) noexcept {
  FieldWriter writer(room);
  writer(value);
  return writer.written();
}

/// For a type whose size on the wire is fixed.
template <typename T>
auto encode(const T& value) noexcept {
  std::array<std::byte, encoded_size(T{})> bytes{};
  encode(value, bytes);
  return bytes;
}

/// Reads `value` from the front of `bytes`, and removes it there. False if `bytes` is too short.
[[gnu::flatten]] inline bool decode_from(Bytes& bytes, auto& value) {
  FieldReader reader(bytes);
  reader(value);
  bytes = reader.rest();
  return reader.intact();
}

/// Empty if `bytes` is too short. Bytes after the value are ignored.
template <typename T>
std::optional<T> decode(Bytes bytes) {
  T value{};
  return decode_from(bytes, value) ? std::optional(std::move(value)) : std::nullopt;
}

}  // namespace verbcast::detail
