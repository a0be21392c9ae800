// Reading and writing integers in packets, at any alignment.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <verbcast/datagram.hpp>

namespace verbcast::detail {

/// Converts between host and network byte order.
template <std::unsigned_integral T>
constexpr T big_endian(T value) noexcept {
  if constexpr (std::endian::native == std::endian::big || sizeof(T) == 1) {
    return value;
  } else if constexpr (sizeof(T) == 2) {
    return __builtin_bswap16(value);
  } else if constexpr (sizeof(T) == 4) {
    return __builtin_bswap32(value);
  } else {
    return __builtin_bswap64(value);
  }
}

template <typename T>
T load(const void* from) noexcept {
  T value{};
  std::memcpy(static_cast<void*>(&value), from, sizeof value);
  return value;
}

template <std::unsigned_integral T>
T load_big(const void* from) noexcept {
  return big_endian(load<T>(from));
}

template <std::unsigned_integral T>
void store_big(void* to, T value) noexcept {
  value = big_endian(value);
  std::memcpy(to, &value, sizeof value);
}

/// Copies `piece`, which may be empty and null, and returns the end of the copy.
inline std::byte* append(std::byte* to, Bytes piece) noexcept {
  if (!piece.empty()) std::memcpy(to, piece.data(), piece.size());
  return to + piece.size();
}

/// Copies every piece of `message`, and returns the end of the copy.
inline std::byte* gather(std::byte* to, const Message& message) noexcept {
  to = append(to, message.payload);
  for (const Bytes piece : message.rest) to = append(to, piece);
  return to;
}

/// For bytes that are about to be read from memory: the processor's own prefetcher stops at each
/// page.
inline void prefetch(Bytes bytes) noexcept {
  constexpr std::size_t cache_line = 64;
  for (std::size_t at = 0; at < bytes.size(); at += cache_line)
    __builtin_prefetch(&bytes[at], 0, 2);
}

inline bool contains(Bytes whole, Bytes piece) noexcept {
  const auto offset = reinterpret_cast<std::uintptr_t>(piece.data()) -
                      reinterpret_cast<std::uintptr_t>(whole.data());
  return offset <= whole.size() && piece.size() <= whole.size() - offset;
}

}  // namespace verbcast::detail
