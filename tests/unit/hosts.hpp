// Netlink's and libibverbs' descriptions of hardware that the tests cannot have.
#pragma once

#include <initializer_list>

#include "discovery/topology.hpp"

namespace verbcast::test {

inline Gid gid(const char* text) { return IpAddress::parse(text).value().gid; }

inline detail::Netdev netdev(const char* name, unsigned index,
                             std::initializer_list<const char*> addresses) {
  detail::Netdev result{
      .interface = {.name = name, .index = index, .up = true, .multicast = true, .mtu = 1500},
      .hardware_address = {0x02, 0, 0, 0, 0, static_cast<std::uint8_t>(index)}};
  for (const char* address : addresses)
    result.interface.addresses.push_back(Prefix::parse(address));
  return result;
}

inline detail::Netdev ipoib(const char* name, unsigned index, const char* address, const Gid& port,
                            std::uint16_t pkey) {
  detail::Netdev result = netdev(name, index, {address});
  result.interface.mtu = 2044;
  result.ipoib = true;
  result.hardware_address = {0x80, 0, 0x02, static_cast<std::uint8_t>(index)};
  result.hardware_address.insert(result.hardware_address.end(), port.bytes.begin(),
                                 port.bytes.end());
  result.broadcast_address = {0,
                              0xff,
                              0xff,
                              0xff,
                              0xff,
                              0x12,
                              0x40,
                              0x1b,
                              static_cast<std::uint8_t>(pkey >> 8),
                              static_cast<std::uint8_t>(pkey),
                              0,
                              0,
                              0,
                              0,
                              0,
                              0,
                              0xff,
                              0xff,
                              0xff,
                              0xff};
  return result;
}

}  // namespace verbcast::test
