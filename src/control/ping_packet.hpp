// Pings and their answers on the wire. docs/wire-formats.md has the layout.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <verbcast/datagram.hpp>
#include <verbcast/options.hpp>

namespace verbcast::detail {

/// How an endpoint is in a group.
struct Presence {
  Gid mgid{};
  Peer source{};
  Role role = Role::full;
  QKey qkey{};
  std::uint32_t max_payload = 0;  ///< 0 if the member does not say.

  friend bool operator==(const Presence&, const Presence&) = default;
};

struct Ping {
  std::uint64_t token = 0;  ///< The pinger's own. The answer has it too.
  Gid mgid{};

  friend bool operator==(const Ping&, const Ping&) = default;
};

struct Pong {
  std::uint64_t token = 0;
  Presence presence{};
  std::uint32_t pid = 0;
  std::string host{};     ///< Cut to 64 bytes,
  std::string program{};  ///< and this to 32.

  friend bool operator==(const Pong&, const Pong&) = default;
};

std::vector<std::byte> write_ping(const Ping& ping);
std::vector<std::byte> write_pong(const Pong& pong);
/// Empty for any other packet. What a later version appends is passed over.
std::optional<Ping> read_ping(Bytes packet) noexcept;
std::optional<Pong> read_pong(Bytes packet);

}  // namespace verbcast::detail
