// RoCE's invariant CRC. It covers the IP and UDP headers too, less what routers may change.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <verbcast/datagram.hpp>

namespace verbcast::detail {

struct Flow {
  IpAddress source{};
  IpAddress destination{};
  std::uint16_t source_port = 0;
  std::uint16_t destination_port = 0;
};

/// The ICRC of frames of one size in one flow. The headers are summed only once.
class Icrc {
 public:
  /// The most frames that the kernel takes in one call.
  static constexpr std::size_t max_segments = 128;

  Icrc(const Flow& flow, std::size_t frame_size) noexcept;

  /// Fills in the last four bytes. `segment` is the frame's place in its call to the kernel, which
  /// an unconnected socket that sets DF makes its IPv4 id.
  void seal(std::span<std::byte> frame, std::size_t segment) noexcept;
  /// For IPv6, which has no id that a socket cannot see.
  [[nodiscard]] bool verify(Bytes frame) noexcept;

 private:
  std::uint32_t sum(Bytes frame, std::size_t segment) noexcept;

  std::uint32_t of_headers_;
  bool ipv4_;
  std::optional<std::uint32_t> first_word_;  // Of the last frame. The next seldom has another.
  std::uint32_t through_first_word_ = 0;
};

}  // namespace verbcast::detail
