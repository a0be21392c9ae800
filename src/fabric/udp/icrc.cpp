#include "fabric/udp/icrc.hpp"

#include <endian.h>
#include <isa-l/crc.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>

#include <array>

#include "base/vector_state.hpp"
#include "fabric/udp/frame.hpp"

namespace verbcast::detail {
namespace {

constexpr std::size_t variant_byte = offsetof(frame::Headers, destination_qp);

std::uint32_t crc32(std::uint32_t so_far, Bytes bytes) noexcept {
  const std::uint32_t sum =
      crc32_gzip_refl(so_far, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  clear_upper_vector_halves();
  return sum;
}

/// What precedes the frame in the sum. Whatever is not set stays all ones.
template <typename IpHeader>
struct Preamble {
  std::array<std::uint8_t, 8> local_route_header{};
  IpHeader ip{};
  udphdr udp{};

  Preamble(const Flow& flow, std::size_t frame_size) noexcept {
    std::memset(static_cast<void*>(this), 0xff, sizeof *this);
    udp.source = htons(flow.source_port);
    udp.dest = htons(flow.destination_port);
    udp.len = htons(static_cast<std::uint16_t>(sizeof udp + frame_size));
  }

  [[nodiscard]] std::uint32_t crc() const noexcept {
    return crc32(0, std::as_bytes(std::span(this, 1)));
  }
};
static_assert(sizeof(Preamble<iphdr>) == 36 && sizeof(Preamble<ip6_hdr>) == 56);

std::uint32_t crc_of_ipv4(const Flow& flow, std::size_t frame_size, std::uint16_t id) noexcept {
  Preamble<iphdr> preamble(flow, frame_size);
  preamble.ip.version = 4;
  preamble.ip.ihl = sizeof(iphdr) / 4;
  preamble.ip.tot_len =
      htons(static_cast<std::uint16_t>(sizeof(iphdr) + sizeof(udphdr) + frame_size));
  preamble.ip.id = htons(id);
  preamble.ip.frag_off = htons(IP_DF);
  preamble.ip.protocol = IPPROTO_UDP;
  preamble.ip.saddr = htonl(flow.source.ipv4());
  preamble.ip.daddr = htonl(flow.destination.ipv4());
  return preamble.crc();
}

std::uint32_t crc_of_ipv6(const Flow& flow, std::size_t frame_size) noexcept {
  Preamble<ip6_hdr> preamble(flow, frame_size);
  preamble.ip.ip6_vfc = 0x6f;
  preamble.ip.ip6_plen = preamble.udp.len;
  preamble.ip.ip6_nxt = IPPROTO_UDP;
  preamble.ip.ip6_src = std::bit_cast<in6_addr>(flow.source);
  preamble.ip.ip6_dst = std::bit_cast<in6_addr>(flow.destination);
  return preamble.crc();
}

// A CRC is linear, so an id changes the sum of the headers in the same way whatever else they hold.
std::uint32_t change_by_id(std::size_t id) noexcept {
  static const auto table = [] {
    const auto through_first_word = [](std::size_t with_id) {
      return crc32(crc_of_ipv4({}, 0, static_cast<std::uint16_t>(with_id)),
                   std::array<std::byte, variant_byte>{});
    };
    std::array<std::uint32_t, Icrc::max_segments> changes{};
    for (std::size_t each = 0; each < changes.size(); ++each) {
      changes[each] = through_first_word(each) ^ through_first_word(0);
    }
    return changes;
  }();
  return table[id];
}

}  // namespace

Icrc::Icrc(const Flow& flow, std::size_t frame_size) noexcept
    : of_headers_(flow.source.is_ipv4() ? crc_of_ipv4(flow, frame_size, 0)
                                        : crc_of_ipv6(flow, frame_size)),
      ipv4_(flow.source.is_ipv4()) {}

// The byte after the first word counts as all ones. To store that would stall the vector load that
// follows, and cost more than the sum itself; but the next byte of a reflected CRC is simply added
// to the low byte of its state, so the change can be made there.
std::uint32_t Icrc::sum(Bytes frame, std::size_t segment) noexcept {
  if (const auto word = load<std::uint32_t>(frame.data()); word != first_word_) {
    first_word_ = word;
    through_first_word_ = crc32(of_headers_, frame.first(variant_byte));
  }
  const auto to_ones = std::to_integer<std::uint32_t>(~frame[variant_byte]);
  return crc32(through_first_word_ ^ to_ones ^ (ipv4_ ? change_by_id(segment) : 0),
               frame.subspan(variant_byte, frame.size() - variant_byte - frame::icrc_size));
}

void Icrc::seal(std::span<std::byte> frame, std::size_t segment) noexcept {
  const std::uint32_t icrc = htole32(sum(frame, segment));
  std::memcpy(frame.last(frame::icrc_size).data(), &icrc, sizeof icrc);
}

bool Icrc::verify(Bytes frame) noexcept {
  return sum(frame, 0) == le32toh(load<std::uint32_t>(frame.last(frame::icrc_size).data()));
}

}  // namespace verbcast::detail
