// Keeps the port's join states in one group equal to what the processes of this host need.
//
// All of that happens in turns. A turn asks the SA which states the port has, reports the joins
// that it finds lost, sets the states that are missing, and deletes those that are ours and that
// nobody needs. So joining, leaving, checking and pruning are one procedure, and it can start over
// from any point at which a process died or a reply was lost.
#pragma once

#include <optional>
#include <vector>

#include "sa/exchange.hpp"
#include "sa/join.hpp"
#include "sa/ledger.hpp"

namespace verbcast::detail::sa {

class GroupReconciler {
 public:
  struct Outcome {
    bool found_loss = false;
    bool deleted = false;
    std::optional<Error> error{};  ///< Why the turn broke off.
  };

  /// What the reconcilers of a port share.
  struct Context {
    Gid port;
    Exchange& exchange;
    Ledger& ledger;
    std::mt19937_64 random;
    /// Called last in a turn. It may destroy the reconciler.
    std::function<void(Gid mgid, const Outcome&)> turn_ended;
  };

  GroupReconciler(Context& context, const Gid& mgid) noexcept : context_(context), mgid_(mgid) {}

  /// add(), remove() and adopt() take effect in the next turn.
  void add(Join& join) { joins_.push_back(&join); }
  /// False if the join was not in this group.
  bool remove(Join& join) noexcept { return std::erase(joins_, &join) > 0; }
  /// The SA has just made this group for us, with those states.
  void adopt(States states) noexcept { adopted_ = states; }

  /// False if another client has the turn. Otherwise Context::turn_ended follows, perhaps at once.
  bool try_turn();
  /// Fails the joins that are waiting for their first answer.
  void fail_pending(const Error& cause);

  [[nodiscard]] bool in_turn() const noexcept { return in_turn_; }
  [[nodiscard]] bool has_joins() const noexcept { return !joins_.empty(); }
  [[nodiscard]] bool has_pending() const noexcept;
  /// Whether the last turn broke off with a state that may have to be deleted.
  [[nodiscard]] bool owes_leave() const noexcept { return owes_leave_; }

 private:
  using Step = std::function<void(const Reply&)>;

  void ask(const Request& request, Step step);
  void begin();
  void look_up();
  void guess_states(std::vector<States> guesses);
  void take_stock(States states);
  void report_losses();
  void advance();
  void set(Join& join);
  void explain_refusal(States asked);
  void drop(States states);
  void finish(const std::optional<Error>& error = {});

  [[nodiscard]] Join* next_pending(States among = 0xf) const noexcept;
  void refuse(Join& join, const Error& cause);
  void publish_needs();
  [[nodiscard]] States deletable(States needed) const;
  void save(const Ledger::Note& note);

  Context& context_;
  Gid mgid_;
  std::vector<Join*> joins_;
  States published_ = 0;
  States adopted_ = 0;
  States states_ = 0;  // The port's join states, as the SA last told them.
  bool in_turn_ = false;
  bool owes_leave_ = false;

  // Valid during a turn.
  Ledger::Note note_;
  std::optional<GroupRecord> existing_;
  unsigned failed_guesses_ = 0;
  Outcome outcome_;
};

}  // namespace verbcast::detail::sa
