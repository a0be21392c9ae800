// What ranks tell each other outside their streams. docs/wire-formats.md has the layout.
#pragma once

#include <string>
#include <vector>

#include "stream/packet.hpp"

namespace verbcast::detail {

/// How far a rank has come, or why it has failed. Streams cannot say either: a rank that awaits a
/// broadcast sends nothing, and the others read its stream only when they expect something.
struct Notice {
  static constexpr std::uint8_t question = 1;  ///< The addressee is to answer with its own notice.
  static constexpr std::uint8_t failed = 2;
  static constexpr std::uint8_t disagreed = 4;  ///< It failed because ranks differ in a collective.
  /// So that a notice fits the smallest packet.
  static constexpr std::size_t max_reason_size = 200;

  StreamId stream{};  ///< Of the rank that sends the notice.
  std::uint8_t flags = 0;
  std::uint32_t addressee = 0;
  std::uint64_t collectives = 0;  ///< Whatever prefaces it has for so many collectives
  std::uint64_t messages = 0;     ///< are among so many messages of its stream.
  std::string reason{};
};

/// Replaces the contents of `packet`.
void write(const Notice& notice, std::vector<std::byte>& packet);
/// False unless the packet is intact.
bool read(Bytes packet, Notice& notice);

}  // namespace verbcast::detail
