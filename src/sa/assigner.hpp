// Has the SA assign MGIDs, without leaking a group when a reply is lost.
//
// Only the reply names the new group. So the port's groups are listed before each batch of requests
// and, if a reply is missing, again after it: what is new and that nobody on the host knows of is
// ours, and is deleted before we ask again. One client of a port at a time does this.
#pragma once

#include <list>
#include <set>

#include "sa/groups.hpp"

namespace verbcast::detail::sa {

class Assigner {
 public:
  Assigner(const Gid& port, Exchange& exchange, Ledger& ledger, Groups& groups) noexcept
      : port_(port), exchange_(exchange), ledger_(ledger), groups_(groups) {}

  void add(Join& join) { waiting_.push_back(&join); }
  void remove(Join& join) noexcept;

  void poll(Time now);
  [[nodiscard]] Time deadline() const noexcept;
  [[nodiscard]] bool settled() const noexcept { return !in_turn_ && waiting_.empty(); }

 private:
  /// A request that is on its way, or whose reply is missing.
  struct Creation {
    Join* join = nullptr;  ///< Null once the join has been left or has failed.
    Record asked;
  };

  void list(std::function<void(const Reply*)> then);
  void create_all(const Reply& before);
  void on_created(std::list<Creation>::iterator creation, const Reply* reply);
  void search();
  [[nodiscard]] std::optional<std::vector<Gid>> strays_in(const Reply& after) const;
  void fail_all(const Error& cause);
  void end_turn() noexcept;

  Gid port_;
  Exchange& exchange_;
  Ledger& ledger_;
  Groups& groups_;
  std::vector<Join*> waiting_;
  TurnWait wait_;
  Time next_try_{};

  // Valid during a turn.
  bool in_turn_ = false;
  std::list<Creation> open_;
  std::size_t in_flight_ = 0;
  std::set<Gid> known_;
  bool known_is_cut_ = false;
};

}  // namespace verbcast::detail::sa
