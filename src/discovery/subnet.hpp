// For finding the network that several hosts share.
#pragma once

#include <verbcast/address.hpp>

namespace verbcast::detail {

inline bool same_subnet(const Prefix& a, const Prefix& b) noexcept {
  const std::size_t bits = a.length + (a.address.is_ipv4() ? 96U : 0U);
  bool same = a.length == b.length;
  for (std::size_t bit = 0; bit < bits && same; ++bit) {
    same =
        ((a.address.gid.bytes[bit / 8] ^ b.address.gid.bytes[bit / 8]) & (0x80 >> (bit % 8))) == 0;
  }
  return same;
}

}  // namespace verbcast::detail
