// A sender's receivers: who they are, how far they have come, and what to do about slow ones.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "base/bounded_queue.hpp"
#include "stream/congestion.hpp"
#include "stream/control.hpp"

namespace verbcast::detail {

/// The longest that a working receiver goes without a report, while it hears every heartbeat.
constexpr Duration answer_time(Duration spacing, Duration round_trip) noexcept {
  return (3 * keepalive / 2) + (2 * (spacing + round_trip));
}

/// A straggler costs only itself. Long before the deadline that evicts it, a receiver that has
/// fallen silent or got stuck stops holding back the data and the repairs of the others.
class Audience {
 public:
  /// So many packets may be on their way to a receiver, however slow its path is.
  static constexpr std::size_t least_flight = 16;

  struct Listener {
    ReceiverId id{};
    Peer address{};
    std::string name{};
    Verdict welcome{};
    Congestion path;

    Sequence acknowledged = welcome.first_packet;
    Sequence consumed = welcome.first_packet;
    std::size_t slots = 0;
    /// New data may be sent up to here: to the end of the receiver's window, or while the receiver
    /// catches up, beyond it.
    Sequence allowed = block_start(consumed) + slots;
    std::uint8_t overruns = 0;
    Serial serial = 0;        ///< The latest that the receiver has named,
    std::uint32_t heard = 0;  ///< and how many packets it had heard by then.
    Serial awake_from = 0;    ///< The first packet after its last silence.
    Time reported{};
    Time progressed{};  ///< When it last got or took something, or had nothing to be blamed for.
    Time took{};        ///< When its program last took something, or had nothing to take.
    Time overrun_told{};
    bool silent = false;            ///< It has not answered lately.
    bool stuck = false;             ///< It answers, but its program has taken nothing lately.
    bool stalled = false;           ///< It has passed the deadline, and is still waited for.
    bool repaired_in_vain = false;  ///< Since it last got anything.
    unsigned futile_spells = 0;     ///< In a row, in which no repair reached it.
    Time futile_since{};
  };

  /// The least favourable of each, over the receivers that count for it.
  struct Summary {
    Sequence acknowledged = 0;  ///< Of all.
    Sequence room_until = 0;
    /// Stuck receivers may be passed, for as long as the window holds what they have not taken.
    Sequence stuck_at = 0;
    Sequence stuck_room_until = 0;
    Serial flight_until = 0;
    double rate = 0;
    Duration round_trip{};
    Time earliest_report{};  ///< Of those that are not silent.
    bool any_silent = false;
  };

  explicit Audience(const SenderOptions& options)
      : policy_(options.slow_receiver), deadline_(options.deadline) {}

  [[nodiscard]] std::size_t size() const noexcept { return listeners_.size(); }
  [[nodiscard]] const std::map<ReceiverId, Listener>& listeners() const noexcept {
    return listeners_;
  }
  /// The caller may change the listener.
  Listener* find(ReceiverId id) noexcept;
  void add(Listener listener);
  /// `kind` is confirmed or left.
  void remove(ReceiverId id, SenderEvent::Kind kind, std::string reason = {});
  /// For good. The receiver is told the reason.
  void evict(ReceiverId id, const char* reason);
  /// Evicts a receiver that does not answer, which may join again if it wakes.
  void let_lapse(ReceiverId id);
  /// Answers a report from a receiver that is not, or no longer, in the audience.
  void turn_away(ReceiverId id, bool may_return);

  /// Takes in how far a receiver has come. Returns whether that is further than before.
  bool note_progress(Listener& listener, const Report& report, Sequence sent, Time now);
  /// When a receiver counts as silent, unless a report comes first. `spacing` is that of reports.
  [[nodiscard]] Time next_silence(Duration spacing) noexcept;
  void note_silence(Duration spacing, Time now) noexcept;
  /// The sender has sent nothing for `pause`, so nobody is to blame for that time.
  void excuse(Duration pause, Time now) noexcept;
  /// Applies the policy. `sent` is how far receivers could have come, and is final if `finished`.
  /// With `may_return`, a receiver that does not answer is let lapse.
  void review(Sequence sent, bool finished, bool may_return, Time now);
  void set_share(double share) noexcept {
    if (std::exchange(share_, share) != share) summary_.reset();
  }
  [[nodiscard]] double share() const noexcept { return share_; }
  /// Unbounded and unlimited if there is no receiver.
  const Summary& summary() noexcept {
    if (!summary_) summary_ = summarise();
    return *summary_;
  }
  /// As StreamSender::receivers().
  [[nodiscard]] std::vector<ReceiverStatus> ranked(Sequence sent) const;

  void tell(const Verdict& verdict);
  std::map<ReceiverId, Verdict>& verdicts() noexcept { return verdicts_; }
  [[nodiscard]] bool has_verdicts() const noexcept { return !verdicts_.empty(); }
  BoundedQueue<SenderEvent>& events() noexcept { return events_; }

 private:
  bool drop(ReceiverId id, SenderEvent::Kind kind, std::string reason);
  void report(const Listener& listener, SenderEvent::Kind kind, std::string reason = {});
  [[nodiscard]] const char* complaint(const Listener& listener, Sequence sent, bool finished,
                                      Time now) const noexcept;
  [[nodiscard]] Summary summarise() const noexcept;

  SlowReceiver policy_;
  Duration deadline_;
  double share_ = 1;
  std::map<ReceiverId, Listener> listeners_;
  std::optional<Summary> summary_;
  std::map<ReceiverId, Verdict> verdicts_;
  std::map<ReceiverId, const char*> evicted_;  // The latest, with the reasons.
  std::deque<ReceiverId> eviction_order_;
  BoundedQueue<SenderEvent> events_;
};

}  // namespace verbcast::detail
