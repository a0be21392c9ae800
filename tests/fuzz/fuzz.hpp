// What every fuzz target needs.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include <verbcast/datagram.hpp>

namespace verbcast::fuzz {

using Input = FuzzedDataProvider;
/// Of exactly its size, so that the sanitizer sees a read past its end.
using Packet = std::vector<std::byte>;

inline void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", rule);
  std::abort();
}

/// Overwrites a few bytes, and perhaps changes the size. A genuine packet that is slightly wrong
/// gets much further than noise does.
inline Packet altered(Packet packet, Input& input) {
  if (input.ConsumeIntegralInRange(0, 3) == 3)
    packet.resize(input.ConsumeIntegralInRange<std::size_t>(0, 600));
  for (int edits = input.ConsumeIntegralInRange(1, 4); edits > 0 && !packet.empty(); --edits) {
    const auto at = input.ConsumeIntegralInRange<std::size_t>(0, packet.size() - 1);
    const std::size_t most = std::min<std::size_t>(packet.size() - at, 8);
    input.ConsumeData(&packet[at], input.ConsumeIntegralInRange<std::size_t>(1, most));
  }
  return {packet.begin(), packet.end()};
}

}  // namespace verbcast::fuzz
