// A sender's receivers: who they are, how far each has come, and which have stopped.
#pragma once

#include <cmath>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "base/bounded_queue.hpp"
#include "stream/send/congestion.hpp"
#include "stream/send/verdict_queue.hpp"

namespace verbcast::detail {

/// The longest that a working receiver goes without a report, while it hears every heartbeat: a
/// keepalive and a half, and twice the time that its answer may take.
constexpr Duration answer_time(Duration spacing, Duration round_trip) noexcept {
  return (3 * keepalive / 2) + (2 * (spacing + round_trip));
}

/// In bytes a second, for no limit. The pacer's arithmetic cannot bear infinity.
inline constexpr double top_rate = 1e12;

/// What a sender knows of one receiver.
struct ReceiverState {
  /// So many packets may be in flight to a receiver, however slow its path is. At fewer, a lost
  /// burst would leave no later packet to show the loss.
  static constexpr std::size_t least_flight = 16;

  ReceiverId id{};
  Peer address{};
  std::string name{};
  Verdict welcome{};  ///< It is repeated for each further hello.
  CongestionController path;

  // From its reports.
  Sequence acknowledged = welcome.first_packet;
  Sequence consumed = welcome.first_packet;
  std::size_t slots = 0;
  std::uint8_t overruns = 0;
  Serial serial = 0;
  std::uint32_t heard = 0;
  std::size_t credit = 0;  ///< 0 is no limit.
  bool checks_icrc = false;
  double ceiling = top_rate;  ///< Its link's rate, in bytes a second.

  /// New data may be sent up to here: to the end of the receiver's window, or while the receiver
  /// catches up, beyond it.
  Sequence send_limit = block_start(consumed) + slots;
  Serial awake_from = 0;  ///< The first packet after its last silence.
  Time last_report{};
  Time last_progress{};  ///< When it last got or took something, or had nothing to be blamed for.
  Time last_consumed{};  ///< When its program last took something, or had nothing to take.
  Time last_overrun_event{};
  bool silent = false;   ///< It has not answered within answer_time().
  bool stuck = false;    ///< It answers, but its program has taken nothing lately.
  bool stalled = false;  ///< It has passed the deadline, and is still waited for.

  // Kept by the Repairer, and reset when the receiver gets something.
  bool repaired_in_vain = false;
  unsigned futile_rounds = 0;  ///< Rounds of repair in a row, of which none reached it.
  Time futile_round_began{};
};

class ReceiverTable {
 public:
  /// The least favourable of each value, over the receivers that count for it. A straggler costs
  /// only itself: long before its eviction, a silent or stuck receiver is left out of most.
  struct Summary {
    Sequence acknowledged = 0;  ///< Over all receivers.
    Sequence send_limit = 0;    ///< Over all receivers.
    // These leave out the silent and the stuck, and then give the stuck on their own.
    Sequence healthy_send_limit = 0;
    Sequence stuck_consumed = 0;
    Sequence stuck_send_limit = 0;
    // These leave out the silent.
    Serial flight_limit = 0;
    std::size_t flight = 0;  ///< The packets that may be unreported.
    std::size_t packets_since_congestion = 0;
    double rate = 0;
    double burst_tolerance = 0;
    Duration round_trip{};
    Time earliest_report{};
    bool any_silent = false;
    bool all_check_icrc = true;  ///< Over all receivers.
  };

  explicit ReceiverTable(StreamId stream) : stream_(stream) {}

  [[nodiscard]] std::size_t size() const noexcept { return receivers_.size(); }
  [[nodiscard]] std::size_t peak_size() const noexcept { return peak_size_; }
  [[nodiscard]] const std::map<ReceiverId, ReceiverState>& all() const noexcept {
    return receivers_;
  }
  /// The caller may change the receiver.
  ReceiverState* find(ReceiverId id) noexcept;
  /// `visit` may remove the receiver that it is given, and change what summary() does not read.
  template <typename Visit>
  void for_each(Visit visit) {
    for (auto each = receivers_.begin(); each != receivers_.end();) visit((each++)->second);
  }

  /// With no event; see raise().
  const ReceiverState& add(ReceiverState receiver);
  /// `kind` is confirmed or left.
  void remove(ReceiverId id, SenderEvent::Kind kind, std::string reason = {});
  /// For good. The receiver is told the reason.
  void evict(ReceiverId id, const char* reason);
  /// Evicts a receiver that does not answer, but lets it join again if it wakes.
  void let_lapse(ReceiverId id);
  /// Answers a report from a receiver that is not, or no longer, in the table.
  void turn_away(ReceiverId id, bool may_return);

  /// Takes in how far a receiver has come. Returns whether that is further than before.
  bool note_progress(ReceiverState& receiver, const Report& report, Sequence sent, Time now);
  /// When the next receiver counts as silent, unless it reports first. `spacing` is that of
  /// reports.
  [[nodiscard]] Time next_silence(Duration spacing) noexcept;
  void note_silence(Duration spacing, Time now) noexcept;
  /// The sender has sent nothing for `pause`, so no receiver is to blame for that time.
  void excuse(Duration pause, Time now) noexcept;

  /// The part of each path's rate that this sender may use.
  void set_share(double share) noexcept {
    if (std::exchange(share_, share) != share) summary_.reset();
  }
  [[nodiscard]] double share() const noexcept { return share_; }
  /// While reports go by the clock alone: how long a packet that has come may stay unreported.
  void set_report_delay(Duration delay) noexcept {
    if (std::exchange(report_delay_, delay) != delay) summary_.reset();
  }
  /// Its limits are boundless if there is no receiver.
  const Summary& summary() noexcept {
    if (!summary_) summary_ = summarise();
    return *summary_;
  }
  /// As StreamSender::receivers().
  [[nodiscard]] std::vector<ReceiverStatus> ranked(Sequence sent) const;

  /// Queues an event about a receiver for the program, and logs it.
  void raise(const ReceiverState& receiver, SenderEvent::Kind kind, std::string reason = {});
  BoundedQueue<SenderEvent>& events() noexcept { return events_; }
  VerdictQueue& verdicts() noexcept { return verdicts_; }

 private:
  bool drop(ReceiverId id, SenderEvent::Kind kind, std::string reason);
  [[nodiscard]] Summary summarise() const noexcept;
  [[nodiscard]] std::size_t flight_of(const ReceiverState& receiver) const noexcept;

  StreamId stream_;
  double share_ = 1;
  Duration report_delay_{};
  std::map<ReceiverId, ReceiverState> receivers_;
  std::size_t peak_size_ = 0;
  std::optional<Summary> summary_;
  std::map<ReceiverId, const char*> evicted_;  // The latest, with the reasons.
  std::deque<ReceiverId> eviction_order_;
  VerdictQueue verdicts_;
  BoundedQueue<SenderEvent> events_;
};

/// The reason given for a receiver that is evicted for its silence.
inline constexpr const char* stopped_answering = "it stopped answering";

}  // namespace verbcast::detail
