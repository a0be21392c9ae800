#include "fabric/udp/icrc.hpp"

#include <endian.h>
#include <isa-l/crc.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>

#include <array>

#include "fabric/udp/frame.hpp"

namespace verbcast::detail {
namespace {

constexpr std::size_t variant_byte = offsetof(frame::Headers, destination_qp);

std::uint32_t crc32(std::uint32_t so_far, Bytes bytes) noexcept {
  return crc32_gzip_refl(so_far, reinterpret_cast<const unsigned char*>(bytes.data()),
                         bytes.size());
}

/// What precedes the frame in the sum. Whatever is not set stays all ones.
template <typename IpHeader>
struct Preamble {
  std::array<std::uint8_t, 8> local_route_header;
  IpHeader ip;
  udphdr udp;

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
    std::array<std::uint32_t, Icrc::max_segments> changes{};
    for (std::size_t each = 0; each < changes.size(); ++each) {
      changes[each] = crc_of_ipv4({}, 0, static_cast<std::uint16_t>(each)) ^ crc_of_ipv4({}, 0, 0);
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

void Icrc::seal(std::span<std::byte> frame, std::size_t segment) const noexcept {
  const auto covered = frame.first(frame.size() - frame::icrc_size);
  covered[variant_byte] = std::byte{0xff};
  const std::uint32_t icrc =
      htole32(crc32(of_headers_ ^ (ipv4_ ? change_by_id(segment) : 0), covered));
  covered[variant_byte] = std::byte{0};
  std::memcpy(&frame[covered.size()], &icrc, sizeof icrc);
}

bool Icrc::verify(Bytes frame) const noexcept {
  auto start = load<std::array<std::byte, sizeof(frame::Headers)>>(frame.data());
  start[variant_byte] = std::byte{0xff};
  const Bytes rest = frame.subspan(start.size(), frame.size() - frame::overhead);
  return crc32(crc32(of_headers_, start), rest) ==
         le32toh(load<std::uint32_t>(frame.last(frame::icrc_size).data()));
}

}  // namespace verbcast::detail
