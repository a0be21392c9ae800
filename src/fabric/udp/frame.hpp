// A RoCE v2 unreliable datagram, as it lies in a UDP payload:
//
//     BTH (12) | DETH (8) | immediate (0 or 4) | payload | padding (0 to 3) | ICRC (4)
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include <verbcast/datagram.hpp>

#include "base/bytes.hpp"

namespace verbcast::detail::frame {

/// The base and datagram extended transport headers. Every field is big-endian.
struct Headers {
  std::uint8_t opcode;
  std::uint8_t flags;  // Solicited (1 bit), migrated (1), pad count (2), version (4).
  std::uint16_t pkey;
  std::uint32_t destination_qp;  // Under 8 bits that switches may change.
  std::uint32_t psn;             // Under 8 bits that only connections use.
  std::uint32_t qkey;
  std::uint32_t source_qp;  // Under 8 reserved bits.
};
static_assert(sizeof(Headers) == 20);
static_assert(offsetof(Headers, destination_qp) == 4 && offsetof(Headers, qkey) == 12);

inline constexpr std::uint8_t send_only = 0x64;
inline constexpr std::uint8_t send_only_with_immediate = 0x65;
inline constexpr std::uint32_t low_24_bits = 0xffffff;
inline constexpr std::size_t immediate_size = 4;
inline constexpr std::size_t icrc_size = 4;
inline constexpr std::size_t overhead = sizeof(Headers) + icrc_size;

constexpr std::size_t size_for(std::size_t payload, bool immediate) noexcept {
  return overhead + (immediate ? immediate_size : 0) + ((payload + 3) & ~std::size_t{3});
}

/// Who a frame is from and for.
struct Addressing {
  Qpn destination{};
  Qpn source{};
  QKey qkey{};
  PKey pkey = default_pkey;
};

/// Writes all but the ICRC of a frame whose payload is `prefix` and then `message`. `out` has room
/// for size_for() bytes.
inline void write(std::byte* out, const Addressing& addressing, std::uint32_t psn, Bytes prefix,
                  const Message& message) noexcept {
  std::byte* end = out + sizeof(Headers);
  if (message.immediate) {
    store_big(end, *message.immediate);
    end += immediate_size;
  }
  end = gather(append(end, prefix), message);
  store_big<std::uint32_t>(end, 0);  // The padding; what is too much falls on the ICRC.
  const auto padding = static_cast<unsigned>(out - end) & 3U;
  const Headers headers{
      .opcode = message.immediate ? send_only_with_immediate : send_only,
      .flags = static_cast<std::uint8_t>(padding << 4),
      .pkey = big_endian(static_cast<std::uint16_t>(addressing.pkey)),
      .destination_qp = big_endian(static_cast<std::uint32_t>(addressing.destination)),
      .psn = big_endian(psn & low_24_bits),
      .qkey = big_endian(static_cast<std::uint32_t>(addressing.qkey)),
      .source_qp = big_endian(static_cast<std::uint32_t>(addressing.source)),
  };
  std::memcpy(out, &headers, sizeof headers);
}

enum class Verdict : std::uint8_t { datagram, malformed, foreign };

/// Reads a frame where it lies. The other members hold only if verdict() is `datagram`.
class View {
 public:
  explicit View(Bytes frame) noexcept : frame_(frame) {}

  /// Does not check the ICRC.
  [[nodiscard]] Verdict verdict() const noexcept {
    if (frame_.size() < overhead || frame_.size() % 4 != 0) return Verdict::malformed;
    if ((opcode() != send_only && !has_immediate()) || (flags() & 0x0fU) != 0)
      return Verdict::foreign;
    return frame_.size() < start() + trailer() ? Verdict::malformed : Verdict::datagram;
  }

  [[nodiscard]] Addressing addressing() const noexcept {
    return {.destination = Qpn{word(offsetof(Headers, destination_qp)) & low_24_bits},
            .source = Qpn{word(offsetof(Headers, source_qp)) & low_24_bits},
            .qkey = QKey{word(offsetof(Headers, qkey))},
            .pkey = PKey{load_big<std::uint16_t>(&frame_[offsetof(Headers, pkey)])}};
  }
  [[nodiscard]] Bytes payload() const noexcept {
    return frame_.subspan(start(), frame_.size() - start() - trailer());
  }
  [[nodiscard]] bool has_immediate() const noexcept { return opcode() == send_only_with_immediate; }
  [[nodiscard]] std::uint32_t immediate() const noexcept { return word(sizeof(Headers)); }

 private:
  [[nodiscard]] std::uint32_t word(std::size_t offset) const noexcept {
    return load_big<std::uint32_t>(&frame_[offset]);
  }
  [[nodiscard]] std::uint8_t opcode() const noexcept {
    return load<std::uint8_t>(&frame_[offsetof(Headers, opcode)]);
  }
  [[nodiscard]] std::uint8_t flags() const noexcept {
    return load<std::uint8_t>(&frame_[offsetof(Headers, flags)]);
  }
  [[nodiscard]] std::size_t start() const noexcept {
    return sizeof(Headers) + (has_immediate() ? immediate_size : 0);
  }
  [[nodiscard]] std::size_t trailer() const noexcept { return (flags() >> 4U & 3U) + icrc_size; }

  Bytes frame_;
};

}  // namespace verbcast::detail::frame
