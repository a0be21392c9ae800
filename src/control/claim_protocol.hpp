// Finding an IPv4 group that nobody uses, and keeping it so. No I/O and no clock: records and the
// time go in; records, outcomes and the next deadline come out.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <span>
#include <vector>

#include <verbcast/address.hpp>

#include "base/clock.hpp"
#include "control/claim_packet.hpp"

namespace verbcast::detail {

struct ClaimOutcome {
  enum class Kind : std::uint8_t { granted, range_full, conflict };

  Kind kind = Kind::granted;
  ClaimToken token{};
  std::uint32_t address = 0;
};

/// One process's side, after the probe, defend and announce scheme of IPv4 address conflict
/// detection (RFC 5227), with the suppression of duplicate answers that IGMP has. A claim probes
/// addresses in a random order until one goes undefended. Every holder of an address defends it. An
/// owner, who got it by a claim, also announces it now and then, so that two owners notice each
/// other when a partition heals.
class ClaimProtocol {
 public:
  /// Probes in one claim time. With so many, a defence gets through heavy loss.
  static constexpr unsigned probes = 6;
  /// While others claim too, ties are likely and hosts busy, so a claim takes this much longer.
  static constexpr unsigned contention_factor = 4;
  /// A claim gives up on a large range after finding so many addresses in use.
  static constexpr std::uint32_t max_refusals = 4096;
  static constexpr Duration min_announce_interval = std::chrono::seconds(2);

  struct Output {
    std::vector<ClaimRecord> records;
    std::vector<ClaimOutcome> outcomes;
  };

  explicit ClaimProtocol(std::uint64_t seed) : random_(seed) {}

  /// claim() looks for a free address in the IPv4 `range`, and hold() defends a given one. Each
  /// leads to a ClaimOutcome, and lasts until release().
  ClaimToken claim(const Prefix& range, Duration claim_time, Time now);
  ClaimToken hold(std::uint32_t address);
  void release(ClaimToken token) noexcept;
  /// A packet never left the host, so each claim sends one probe more.
  void discount_probe() noexcept;

  /// The records of one packet from another process.
  void handle(std::span<const ClaimRecord> records, Time now);
  /// Does what is due, and hands over all that there is to send and to report.
  Output poll(Time now);
  [[nodiscard]] Time deadline() const noexcept;

 private:
  struct Claim {
    std::uint32_t base = 0;
    std::uint32_t mask = 0;
    std::uint32_t offset = 0;
    std::uint32_t stride = 0;  // Odd, so the offsets run through the whole range.
    std::uint32_t visited = 0;
    std::uint32_t refusals = 0;
    std::optional<std::uint32_t> candidate{};
    unsigned probes_sent = 0;
    Duration interval{};
    Time started{};
    Time due{};
  };
  struct Held {
    std::size_t holders = 0;
    std::optional<ClaimToken> owner;
    std::set<ClaimToken> rivals;  // Already reported.
  };
  struct Defence {
    Time due;
    ClaimToken against;
  };

  void on_probe(const ClaimRecord& probe, Time now);
  void on_taken(const ClaimRecord& record);
  void give_up_on(std::uint32_t address);
  bool choose_candidate(ClaimToken token, Claim& claim);
  bool advance(ClaimToken token, Claim& claim, Time now);
  void grant(ClaimToken token, std::uint32_t address);
  void announce(Time now);
  Duration random_between(Duration low, Duration high);

  std::mt19937_64 random_;
  std::map<ClaimToken, Claim> claims_;
  std::map<std::uint32_t, ClaimToken> candidates_;
  std::map<ClaimToken, std::uint32_t> holds_;
  std::map<std::uint32_t, Held> held_;
  std::map<std::uint32_t, Defence> defences_;
  Output output_;

  Time last_rival_probe_ = Time::min();
  std::size_t owned_ = 0;
  Time next_announcement_ = never;
  Duration announce_interval_ = min_announce_interval;
  std::size_t announcements_heard_ = 0;
};

}  // namespace verbcast::detail
