// A client's groups, and when each gets a turn: after a change, at a check, and to be pruned.
#pragma once

#include <map>
#include <set>

#include "sa/group_reconciler.hpp"

namespace verbcast::detail::sa {

/// Polls for a turn that another client of the port holds, since no descriptor tells of its end.
class TurnWait {
 public:
  /// When to ask again.
  Time denied(Time now) noexcept {
    since_ = std::min(since_, now);
    return now + std::clamp<Duration>((now - since_) / 4, std::chrono::milliseconds(1),
                                      std::chrono::milliseconds(100));
  }
  /// An error, once the holder has had the time for several requests.
  std::optional<Error> overdue(Time now, Duration timeout);
  void reset() noexcept { since_ = never; }

 private:
  Time since_ = never;
};

class Groups {
 public:
  struct Pruning {
    std::vector<Gid> left{};
    std::optional<Error> error{};
  };

  Groups(const Gid& port, Exchange& exchange, Ledger& ledger, Duration check_interval,
         std::uint64_t seed);

  void add(Join& join);
  void remove(Join& join);
  /// Takes over a group that the SA has just made. With no join, it is left again.
  void adopt(const Gid& mgid, States states, Join* join);
  /// Gives a turn to each group in the ledger. Throws Error.
  void prune();
  /// What was pruned, once every group has had its turn.
  std::optional<Pruning> take_pruning();

  void poll(Time now);
  [[nodiscard]] Time deadline() const noexcept;
  /// Whether the SA has confirmed all that we changed.
  [[nodiscard]] bool settled() const noexcept;
  [[nodiscard]] bool contains(const Gid& mgid) const noexcept { return entries_.contains(mgid); }

 private:
  struct Entry {
    GroupReconciler reconciler;
    TurnWait wait{};
    bool wants_turn = false;
    bool checked = false;  ///< Its turn is for the periodic check.
    bool swept = false;    ///< Its turn is because of a loss in another group.
  };

  Entry& request_turn(const Gid& mgid);
  void start_turn(const Gid& mgid, Time now);
  void turn_ended(const Gid& mgid, const GroupReconciler::Outcome& outcome);
  void note_pruned(const Gid& mgid, const GroupReconciler::Outcome& outcome);
  void check_some();

  GroupReconciler::Context context_;
  Duration check_interval_;
  std::map<Gid, Entry> entries_;
  std::multimap<Time, Gid> turns_;  // The groups that wait for a turn, by when it is due.
  Time next_check_ = never;
  bool check_ended_ = false;
  Gid last_checked_{};
  std::set<Gid> unpruned_;
  Pruning pruning_;
};

}  // namespace verbcast::detail::sa
