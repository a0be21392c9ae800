// A sender's receivers: how far they have come, which have stopped, and who comes and goes.
#pragma once

#include <cmath>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "base/bounded_queue.hpp"
#include "stream/send/branches.hpp"
#include "stream/send/roster.hpp"
#include "stream/send/verdict_queue.hpp"

namespace verbcast::detail {

/// The longest that a working receiver goes without a report, while it hears every heartbeat: a
/// keepalive and a half, and twice the time that its answer may take.
constexpr Duration answer_time(Duration spacing, Duration round_trip) noexcept {
  return (3 * keepalive / 2) + (2 * (spacing + round_trip));
}

/// No call walks all receivers, but for ranked(): the work for a report is by branch.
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
    Sequence awaited = 0;  ///< `acknowledged`, over those that are not passed.
    // These leave out the silent.
    Serial flight_limit = 0;
    std::size_t flight = 0;  ///< The packets that may be unreported.
    std::size_t packets_since_congestion = 0;
    double rate = 0;
    double burst_tolerance = 0;
    Duration round_trip{};
    Time earliest_report{};
    double best_rate = 1;       ///< Of any path.
    std::size_t reporters = 0;  ///< The branches that are to report to the sender.
    bool any_silent = false;
    bool all_check_icrc = true;  ///< Over all receivers.
  };

  /// As in Roster.
  ReceiverTable(StreamId stream, std::size_t expected, Position fan)
      : stream_(stream), roster_(expected, fan) {}
  /// For a team, whose ranks are all there from the start, and are known only by their positions.
  ReceiverTable(StreamId stream, const TreeShape& tree, const Branch& initial);

  [[nodiscard]] std::size_t size() const noexcept { return branches_.receivers(); }
  [[nodiscard]] const std::list<Branch>& branches() const noexcept { return branches_.all(); }
  /// Of the feedback tree. With none, every receiver is a branch.
  [[nodiscard]] unsigned levels() const noexcept { return roster_.levels(); }
  /// The most reporters that the sender or any parent hears.
  [[nodiscard]] std::size_t fan_in() const noexcept {
    return std::max<std::size_t>(reporters_, std::size_t{levels()} * roster_.fan());
  }
  /// Null for a stranger, and in a team.
  [[nodiscard]] RosterEntry* find(ReceiverId id) noexcept { return roster_.find(id); }
  [[nodiscard]] RosterEntry* at(Position position) noexcept { return roster_.at(position); }
  [[nodiscard]] bool has(Position position) noexcept {
    return branches_.holding(position) != nullptr;
  }
  /// Counts the times that receivers have come or gone.
  [[nodiscard]] std::uint64_t changes() const noexcept { return changes_; }
  /// For the log.
  [[nodiscard]] std::string name_of(Position position) const;
  /// `visit` may evict the branch that it is given, and change what summary() does not read.
  template <typename Visit>
  void for_each_branch(Visit visit) {
    for (auto each = branches_.all().begin(); each != branches_.all().end();) visit(*each++);
  }

  /// The branch that `report` speaks for, as in Branches::claim(). The caller may change it.
  Branch* on_report(const Report& report, Serial least_serial, Time now);
  /// The same for a member's hello, which speaks for nobody.
  Branch* on_hello(const RosterEntry& member, Time now);
  /// Gives the head of a healthy branch a parent, if it should have one. `spacing` is that of
  /// reports.
  void offer_parent(Branch& branch, Duration spacing, Time now);
  /// Has each member report for itself.
  void dissolve(Branch& branch) { branches_.dissolve(branch); }

  /// Welcomes a receiver, which is a branch of its own at first.
  void add(RosterEntry member, Branch branch, Time now);
  /// These receivers have confirmed the end.
  void confirm(const Report& report);
  void remove(ReceiverId id, SenderEvent::Kind kind, std::string reason = {});
  /// A rank has left its team.
  void forget(Position position);
  /// For good. The receiver is told the reason.
  void evict(ReceiverId id, const char* reason);
  void evict(const Branch& branch, const char* reason);
  /// Evicts receivers that do not answer, but lets each join again if it wakes.
  void let_lapse(const Branch& branch);
  /// Answers a report from a receiver that is not, or no longer, in the table.
  void turn_away(ReceiverId id, bool may_return);

  /// Takes in a receiver's Answer, and raises an event for each that is whole.
  void on_answer(RosterEntry& member, const Answer& packet);
  /// While a receiver is aside, the stream takes no account of it.
  void set_aside(ReceiverId id, bool aside);
  /// Passes each branch that has held up a healthy one for `patience`, or is aside.
  void pass_stragglers(Duration patience, Time now);
  /// Of the branches that answer, and are not aside.
  [[nodiscard]] std::vector<Pace> paces() const;

  /// Tells the program that a receiver is relayed, or is no longer.
  void note_path(Position position, bool relayed, const char* reason);
  /// Takes in how far a branch has come. Returns whether that is further than before.
  bool note_progress(Branch& branch, const Report& report, Sequence sent, Time now);
  /// When the next receiver counts as silent, unless it reports first. `spacing` is that of
  /// reports.
  [[nodiscard]] Time next_silence(Duration spacing) noexcept;
  /// Also summons the children of a branch's head that is overdue.
  void note_silence(Duration spacing, Time now);
  /// Every branch must answer that packet.
  void expect_reports(Serial serial) noexcept;
  /// The sender has sent nothing for `pause`, so no receiver is to blame for that time.
  void excuse(Duration pause, Time now) noexcept;

  /// The part of each path's rate that this sender may use.
  /// `usual` is what the controllers scale their samples by, whatever is taken for the moment.
  void set_share(double share, double usual) noexcept {
    usual_share_ = usual;
    if (std::exchange(share_, share) != share) summary_.reset();
  }
  [[nodiscard]] double share() const noexcept { return usual_share_; }
  /// While reports go by the clock alone: how long a packet that has come may stay unreported.
  void set_report_delay(Duration delay) noexcept {
    if (std::exchange(report_delay_, delay) != delay) summary_.reset();
  }
  /// Its limits are boundless if there is no receiver.
  const Summary& summary() noexcept {
    if (!summary_) summary_ = summarise();
    reporters_ = summary_->reporters;
    return *summary_;
  }
  /// As StreamSender::receivers().
  [[nodiscard]] std::vector<ReceiverStatus> ranked(
      Sequence sent, const std::function<bool(Position)>& is_relayed) const;

  /// Queues an event about each member for the program, and logs it.
  void raise(const Branch& branch, SenderEvent::Kind kind, const char* reason);
  /// Whether a heartbeat should go soon, for a verdict, a summons or a confirmation.
  [[nodiscard]] bool has_announcements() const noexcept {
    return !verdicts_.empty() || branches_.has_new_summons() || has_new_confirmations_;
  }
  /// Fills in the heartbeat's lists.
  void announce(Heartbeat& heartbeat, std::size_t packet_size);
  BoundedQueue<SenderEvent>& events() noexcept { return events_; }
  VerdictQueue& verdicts() noexcept { return verdicts_; }

 private:
  void raise(const RosterEntry& receiver, SenderEvent::Kind kind, std::string reason = {});
  bool drop(ReceiverId id, SenderEvent::Kind kind, std::string reason);
  [[nodiscard]] std::vector<ReceiverId> ids_in(const Branch& branch) const;
  void note_answer(Branch& branch, Time now) noexcept;
  void note_news(std::span<const ReceiverNews> news, Time now);
  [[nodiscard]] Summary summarise() const noexcept;
  [[nodiscard]] std::size_t flight_of(const Branch& branch) const noexcept;

  StreamId stream_;
  Roster roster_;
  Branches branches_;
  std::uint64_t changes_ = 0;
  double share_ = 1;
  double usual_share_ = 1;
  Duration report_delay_{};
  Time now_{};  // Of the last note_silence().
  bool any_owes_nothing_ = true;
  PositionSet confirmed_;
  bool has_new_confirmations_ = false;
  std::optional<Summary> summary_;
  std::size_t reporters_ =
      0;  // Of the last summary, since a report needs it while it changes that.
  std::map<ReceiverId, const char*> evicted_;  // The latest, with the reasons.
  std::deque<ReceiverId> eviction_order_;
  VerdictQueue verdicts_;
  BoundedQueue<SenderEvent> events_;
};

/// The reason given for a receiver that is evicted for its silence.
inline constexpr const char* stopped_answering = "it stopped answering";

}  // namespace verbcast::detail
