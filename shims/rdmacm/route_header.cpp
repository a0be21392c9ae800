#include "route_header.hpp"

#include <netinet/ip.h>

#include <cstring>
#include <numeric>

#include "settings.hpp"

namespace standin {
namespace {

struct Ipv4Area {
  std::array<std::byte, sizeof(ibv_grh) - sizeof(iphdr)> unused;
  iphdr header;
};

constexpr std::size_t udp_bth_deth_and_icrc = 8 + 12 + 8 + 4;

/// 0 for a header that holds its own checksum.
std::uint16_t checksum_of(const iphdr& header) noexcept {
  const auto words = std::bit_cast<std::array<std::uint16_t, sizeof header / 2>>(header);
  std::uint32_t sum = std::accumulate(words.begin(), words.end(), 0U);
  sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<std::uint16_t>(~(sum + (sum >> 16)));
}

}  // namespace

RouteHeader route_header(const IpAddress& source, const IpAddress& destination,
                         std::size_t carried) {
  const auto length = static_cast<std::uint16_t>(udp_bth_deth_and_icrc + ((carried + 3) & ~3UL));
  if (!destination.is_ipv4()) {
    return std::bit_cast<RouteHeader>(ibv_grh{htonl(6U << 28), htons(length), IPPROTO_UDP,
                                              settings().hop_limit, gid_of(source),
                                              gid_of(destination)});
  }
  Ipv4Area area{};
  iphdr& header = area.header;
  header.version = 4;
  header.ihl = sizeof header / 4;
  header.tot_len = htons(static_cast<std::uint16_t>(sizeof header + length));
  header.frag_off = htons(IP_DF);
  header.ttl = settings().hop_limit;
  header.protocol = IPPROTO_UDP;
  header.saddr = htonl(source.ipv4());
  header.daddr = htonl(destination.ipv4());
  header.check = checksum_of(header);
  return std::bit_cast<RouteHeader>(area);
}

ibv_ah_attr way_back(const Device& device, const ibv_wc& completion, const ibv_grh* header) {
  ibv_ah_attr attributes{};
  attributes.port_num = the_port;
  if ((completion.wc_flags & IBV_WC_GRH) == 0) return attributes;

  require(header != nullptr);
  ibv_grh ipv6{};
  // Bytewise, since a receive buffer need not be aligned.
  std::memcpy(&ipv6, static_cast<const void*>(header), sizeof ipv6);
  const iphdr ipv4 = std::bit_cast<Ipv4Area>(ipv6).header;
  const bool is_ipv4 = ntohl(ipv6.version_tclass_flow) >> 28 != 6;
  require(!is_ipv4 || (ipv4.version == 4 && checksum_of(ipv4) == 0), EPROTONOSUPPORT);

  // A group is not in the GID table, so this fails for multicast, as it does in rdma-core.
  const auto own =
      device.index_of(is_ipv4 ? IpAddress::from_ipv4(ntohl(ipv4.daddr)) : ip_of(ipv6.dgid));
  if (!own) fail(EINVAL);
  attributes.is_global = 1;
  attributes.grh.sgid_index = *own;
  attributes.grh.dgid = is_ipv4 ? gid_of(IpAddress::from_ipv4(ntohl(ipv4.saddr))) : ipv6.sgid;
  attributes.grh.hop_limit = is_ipv4 ? ipv4.ttl : ipv6.hop_limit;
  return attributes;
}

}  // namespace standin
