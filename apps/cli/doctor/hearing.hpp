// Who hears whom: every member of a group probes the others, and notes whose probes arrive.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include <verbcast/verbcast.hpp>

namespace cli::doctor {

/// The kinds of probe. What one member has heard of another is a set of these bits.
enum Probe : std::uint8_t { small_multicast = 1, large_multicast = 2, unicast = 4 };

/// The probes that one member sends to another. All pairs would overflow the hosts' ARP tables, so
/// unicast goes to and from member 0, and to the next 32.
std::uint8_t probes_between(std::size_t from, std::size_t to, std::size_t members) noexcept;

/// How long a member listens for probes that have not come.
std::chrono::milliseconds hearing_time(std::size_t members) noexcept;

class Hearing {
 public:
  /// `peers` has each member's address, and ours at `own`. `large` is the size of a large probe.
  Hearing(verbcast::Endpoint& endpoint, verbcast::Membership& member,
          std::vector<verbcast::Peer> peers, std::size_t own, std::size_t large);

  /// Sends what is due, and listens for a few milliseconds.
  void step();
  /// Whether every probe has come, or its time is up. Others may still need ours.
  [[nodiscard]] bool is_complete() const noexcept;
  /// For each member, its probes that have arrived.
  [[nodiscard]] const std::vector<std::uint8_t>& heard() const noexcept { return heard_; }

 private:
  using Clock = std::chrono::steady_clock;

  void send_probes();

  verbcast::Endpoint& endpoint_;
  verbcast::Membership& member_;
  std::vector<verbcast::Peer> peers_;
  std::size_t own_;
  std::size_t large_;
  std::vector<std::uint8_t> heard_;
  Clock::time_point end_;
  Clock::time_point next_round_;
};

}  // namespace cli::doctor
