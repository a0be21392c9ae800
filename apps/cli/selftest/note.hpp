// What the hosts of a selftest tell each other, one in each datagram.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <verbcast/verbcast.hpp>

namespace cli::selftest {

struct Note {
  /// A server answers each request with the same serial, and to the home group unless it says so.
  enum class Kind : std::uint8_t {
    answer = 0,  ///< Its `number` is 0 for a request that has failed, and `text` then says why.
    hello = 1,   ///< The answer has the server's name, and its largest payload.
    echo = 2,    ///< The answer is as large, as far as the server can send that.
    reply = 3,   ///< The answer goes by unicast.
    join = 4,    ///< The group `text`. The answer comes once it is joined, and names it.
    stream = 5,  ///< To receive on the group `text`.
    team = 6,    ///< `text` lists the servers from rank 1 on. `number` names the team.
    part = 7,    ///< Not to a server: one rank's part of exchange `serial` of team `number`.
  };

  Kind kind = Kind::answer;
  std::uint64_t serial = 0;
  std::uint64_t from = 0;
  std::uint64_t number = 0;
  std::string text{};
};

/// Why a `verbs` server does not reply to a `udp` member.
inline constexpr const char* no_unicast = "unsupported";

/// Padded to `size`, if that is more than it needs.
std::string to_bytes(const Note& note, std::size_t size = 0);
/// Empty for any other datagram.
std::optional<Note> read_note(verbcast::Bytes bytes);
std::uint64_t random_id();

}  // namespace cli::selftest
