// What a sender knows of the receivers behind one child in its feedback tree.
#pragma once

#include <optional>

#include "stream/send/congestion.hpp"
#include "stream/wire/control.hpp"

namespace verbcast::detail {

/// In bytes a second, for no limit. The pacer's arithmetic cannot bear infinity.
inline constexpr double top_rate = 1e12;

/// The bytes of packets that a link carries in a second. `mbps` is 0 if it is not known.
constexpr double rate_of_link(std::uint32_t mbps, std::size_t packet_size) noexcept {
  constexpr double least_framing = 66;  // Ethernet, IPv4, UDP and RoCE. InfiniBand has more.
  const auto packet = static_cast<double>(packet_size);
  return mbps == 0 ? top_rate : mbps * 1e6 / 8 * packet / (packet + least_framing);
}

/// The sender treats a branch as one receiver, which has the worst figures of them all. In a small
/// audience, each receiver is a branch.
struct Branch {
  /// So many packets may be in flight to a receiver, however slow its path is. At fewer, a lost
  /// burst would leave no later packet to show the loss.
  static constexpr std::size_t least_flight = 16;

  /// As behind a port with a small MTU. A full queue lets some large packets through in this time.
  [[nodiscard]] bool is_deaf_to_data(Time now) const noexcept {
    return unheard_data >= 24 && now - data_unheard_since >= 2 * keepalive;
  }

  PositionSet members{};
  /// The member that reports for all. There is none once they have dropped out of the tree.
  std::optional<Position> head{};
  bool has_parent = false;  ///< The head has been given one, who does not speak for it yet.
  CongestionController path;
  bool relayed = false;  ///< Some of its members are.

  // From its reports.
  Sequence acknowledged = 0;
  Sequence consumed = acknowledged;
  std::size_t slots = 0;
  Serial serial = 0;       ///< All members have listened up to this packet.
  std::size_t credit = 0;  ///< 0 is no limit.
  bool checks_icrc = false;
  double ceiling = top_rate;  ///< Its link's rate, in bytes a second.
  Position laggard = 0;
  std::size_t lacking = 0;  ///< The packets that would meet all its needs.

  // The member whose reports `path` follows, and its last.
  Position witness = 0;
  Serial witness_serial = serial;
  std::uint32_t witness_heard = 0;
  /// The packets in a row, other than heartbeats, that have not reached it, while those have.
  std::uint64_t unheard_data = 0;
  Time data_unheard_since{};
  /// The least time for a packet's news to come up the whole branch, less the round trip of `path`.
  Duration tree_delay{};

  /// New data may be sent up to here: to the end of the receiver's window, or while the receiver
  /// catches up, beyond it.
  Sequence send_limit = block_start(consumed) + slots;
  Serial awake_from = 0;  ///< The first packet after its last silence.
  Time last_report{};
  Serial owes_report_on = 0;   ///< The first packet since then that calls for a report, or 0.
  Time overdue_since = never;  ///< When another branch answered that packet.
  Time last_progress{};  ///< When it last got or took something, or had nothing to be blamed for.
  Time last_consumed{};  ///< When its program last took something, or had nothing to take.
  bool silent = false;   ///< It has not answered within answer_time().
  bool stuck = false;    ///< It answers, but its program has taken nothing lately.
  bool stalled = false;  ///< It has passed the deadline, and is still waited for.
  // Only in a transfer.
  bool passed = false;  ///< The stream goes on as if it had no window, and it may get a gap.
  bool aside = false;   ///< Besides that, its path counts for nothing, and it gets no repairs.

  /// While it has no head: the likely parents among its members, and how often they were summoned.
  PositionSet leaders{};
  unsigned summonses = 0;

  // Kept by the Repairer, and reset when the receiver gets something.
  bool repaired_in_vain = false;
  unsigned futile_rounds = 0;  ///< Rounds of repair in a row, of which none reached it.
  Time futile_round_began{};
};

}  // namespace verbcast::detail
