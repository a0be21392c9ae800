#include "sa/groups.hpp"

#include <utility>

namespace verbcast::detail::sa {

std::optional<Error> TurnWait::overdue(Time now, Duration timeout) {
  if (since_ == never || now - since_ < 4 * timeout) return std::nullopt;
  since_ = now;
  return Error(Status::timed_out,
               "another client on this host has begun a request for the same group, and does not "
               "finish it; is its process stopped?");
}

Groups::Groups(const Gid& port, Exchange& exchange, Ledger& ledger, Duration check_interval,
               std::uint64_t seed)
    : context_{port, exchange, ledger, std::mt19937_64(seed),
               [this](Gid mgid, const GroupReconciler::Outcome& outcome) {
                 turn_ended(mgid, outcome);
               }},
      check_interval_(check_interval) {}

void Groups::add(Join& join) { request_turn(join.wanted.mgid).reconciler.add(join); }

void Groups::remove(Join& join) {
  const auto found = entries_.find(join.wanted.mgid);
  if (found != entries_.end() && found->second.reconciler.remove(join)) request_turn(found->first);
}

void Groups::adopt(const Gid& mgid, States states, Join* join) {
  request_turn(mgid).reconciler.adopt(states);
  if (join == nullptr) return;
  join->wanted.mgid = mgid;
  add(*join);
}

void Groups::prune() {
  if (unpruned_.empty()) pruning_ = {};
  for (const Gid& mgid : context_.ledger.groups()) {
    unpruned_.insert(mgid);
    request_turn(mgid);
  }
}

std::optional<Groups::Pruning> Groups::take_pruning() {
  return unpruned_.empty() ? std::optional(std::exchange(pruning_, {})) : std::nullopt;
}

Groups::Entry& Groups::request_turn(const Gid& mgid) {
  Entry& entry = entries_.try_emplace(mgid, Entry{{context_, mgid}}).first->second;
  if (!std::exchange(entry.wants_turn, true) && !entry.reconciler.in_turn())
    turns_.emplace(Time{}, mgid);
  return entry;
}

void Groups::poll(Time now) {
  // The interval runs from the end of a check, so that slow ones cannot keep the client busy.
  if (next_check_ == never || std::exchange(check_ended_, false)) {
    next_check_ = now + check_interval_;
  } else if (now >= next_check_) {
    next_check_ = now + check_interval_;
    const auto is_checking = [](const auto& each) {
      return each.second.checked && each.second.reconciler.in_turn();
    };
    if (std::ranges::none_of(entries_, is_checking)) check_some();
  }
  while (!turns_.empty() && turns_.begin()->first <= now) {
    start_turn(turns_.extract(turns_.begin()).mapped(), now);
  }
  if (entries_.empty()) next_check_ = never;
}

void Groups::start_turn(const Gid& mgid, Time now) {
  Entry& entry = entries_.at(mgid);
  entry.wants_turn = false;
  if (entry.reconciler.try_turn()) return;
  entry.wants_turn = true;
  turns_.emplace(entry.wait.denied(now), mgid);
  if (const auto error = entry.wait.overdue(now, context_.exchange.timeout())) {
    entry.reconciler.fail_pending(*error);
    note_pruned(mgid, {.error = error});
  }
}

void Groups::turn_ended(const Gid& mgid, const GroupReconciler::Outcome& outcome) {
  Entry& entry = entries_.at(mgid);
  entry.wait.reset();
  check_ended_ |= std::exchange(entry.checked, false);
  note_pruned(mgid, outcome);
  if (entry.wants_turn) turns_.emplace(Time{}, mgid);
  // One loss is most likely a restart, which took the other groups too.
  if (!std::exchange(entry.swept, false) && outcome.found_loss) {
    for (auto& [other, each] : entries_) {
      if (other != mgid && !each.swept) request_turn(other).swept = true;
    }
  }
  if (!entry.wants_turn && !entry.reconciler.has_joins() && !entry.reconciler.owes_leave()) {
    entries_.erase(mgid);
  }
}

void Groups::note_pruned(const Gid& mgid, const GroupReconciler::Outcome& outcome) {
  if (unpruned_.erase(mgid) == 0) return;
  if (outcome.deleted) pruning_.left.push_back(mgid);
  if (outcome.error) pruning_.error = outcome.error;
}

// A check takes a few groups, so that the SA's load does not grow with their number, and also every
// group that has work left over.
void Groups::check_some() {
  constexpr std::size_t per_check = 16;
  for (std::size_t i = 0; i < std::min(per_check, entries_.size()); ++i) {
    auto next = entries_.upper_bound(last_checked_);
    if (next == entries_.end()) next = entries_.begin();
    last_checked_ = next->first;
    if (!next->second.reconciler.in_turn()) request_turn(last_checked_).checked = true;
  }
  for (const auto& [mgid, entry] : entries_) {
    if (!entry.reconciler.in_turn() &&
        (entry.reconciler.has_pending() || entry.reconciler.owes_leave()))
      request_turn(mgid).checked = true;
  }
}

Time Groups::deadline() const noexcept {
  return turns_.empty() ? next_check_ : std::min(next_check_, turns_.begin()->first);
}

bool Groups::settled() const noexcept {
  return turns_.empty() && std::ranges::none_of(entries_, [](const auto& each) {
           return each.second.reconciler.in_turn() || each.second.reconciler.owes_leave();
         });
}

}  // namespace verbcast::detail::sa
