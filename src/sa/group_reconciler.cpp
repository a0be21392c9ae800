#include "sa/group_reconciler.hpp"

#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "base/mgid.hpp"

namespace verbcast::detail::sa {
namespace {

// A group may come and go between our requests, but hardly this often.
constexpr unsigned max_refusals = 3;

bool is_joined(const Join* join) noexcept { return join->state == Membership::State::joined; }

States states_of(const std::vector<Join*>& joins, bool only_joined = false) noexcept {
  States states = 0;
  for (const Join* const join : joins) {
    if (!only_joined || is_joined(join)) states |= join->states();
  }
  return states;
}

Error no_such_group(const Join& join) {
  return make_error(Status::no_such_group, "cannot {}: there is no such group, and {}",
                    join.action(),
                    is_assigned(join.wanted.mgid)
                        ? "an MGID that the subnet administrator assigns cannot be created by name"
                        : "only a full or a send-only full member can create one");
}

}  // namespace

bool GroupReconciler::try_turn() {
  try {
    if (!context_.ledger.try_begin_turn(mgid_)) return false;
    begin();
  } catch (const Error& error) {
    finish(error);
  }
  return true;
}

void GroupReconciler::fail_pending(const Error& cause) {
  for (Join* const join : std::vector(joins_)) {
    if (!is_joined(join)) refuse(*join, cause);
  }
}

bool GroupReconciler::has_pending() const noexcept {
  return !std::ranges::all_of(joins_, is_joined);
}

void GroupReconciler::ask(const Request& request, Step step) {
  context_.exchange.ask(request, [this, step = std::move(step)](const Reply* reply) {
    try {
      if (reply == nullptr) throw failure(reply, "join or leave " + mgid_.to_string());
      step(*reply);
    } catch (const Error& error) {
      finish(error);
    }
  });
}

void GroupReconciler::begin() {
  in_turn_ = true;
  failed_guesses_ = 0;
  for (Join* const join : joins_) join->refusals = 0;
  note_ = context_.ledger.read(mgid_);
  if (adopted_ != 0) save({adopted_, context_.random()});
  adopted_ = 0;
  publish_needs();
  if (joins_.empty() && without(note_.owned, context_.ledger.others_needs(mgid_)) == 0) {
    finish();
  } else {
    look_up();
  }
}

void GroupReconciler::look_up() {
  existing_.reset();
  ask({UMAD_METHOD_GET, by_mgid | by_port, {{mgid_}, context_.port}}, [this](const Reply& reply) {
    if (reply.says(UMAD_SA_STATUS_NO_RECORDS)) return take_stock(0);
    if (reply.status != 0) throw failure(&reply, "look up " + mgid_.to_string());
    existing_ = reply.records.front().group;
    if (const States told = reply.records.front().states; told != 0) return take_stock(told);
    // The SA hides the states from those without its key, but confirms a right guess. The
    // likeliest come last, and are tried first.
    std::vector<States> guesses{15, 14, 13, 11, 7, 6, 12, 10, 5, 3, 4, 2, 9, 8, 1};
    for (const States likely : {note_.owned, states_}) {
      if (std::erase(guesses, likely) > 0) guesses.push_back(likely);
    }
    guess_states(std::move(guesses));
  });
}

void GroupReconciler::guess_states(std::vector<States> guesses) {
  if (guesses.empty()) {
    // A non-member's group may have gone since the look-up.
    if (++failed_guesses_ < max_refusals) return look_up();
    throw make_error(Status::system,
                     "cannot tell this port's join state in {}: something else on this host is "
                     "changing it; try again",
                     mgid_.to_string());
  }
  const States guess = guesses.back();
  guesses.pop_back();
  ask({UMAD_METHOD_GET, by_membership, {{mgid_}, context_.port, guess}},
      [this, guess, guesses](const Reply& reply) {
        if (reply.status == 0) return take_stock(guess);
        if (!reply.says(UMAD_SA_STATUS_NO_RECORDS))
          throw failure(&reply, "look up " + mgid_.to_string());
        guess_states(guesses);
      });
}

void GroupReconciler::take_stock(States states) {
  states_ = states;
  // A bit that has gone is no longer ours, whoever may set it next.
  if (states != 0) {
    save({static_cast<States>(note_.owned & states), note_.epoch});
  } else if (note_ != Ledger::Note{}) {
    save({0, context_.random()});
  }
  report_losses();
  advance();
}

void GroupReconciler::report_losses() {
  for (Join* const join : std::vector(joins_)) {
    // The epoch tells of a loss that another process has found and mended already.
    const bool holds = (states_ & join->states()) != 0 && join->epoch == note_.epoch && existing_ &&
                       existing_->mlid == join->record.mlid;
    if (!is_joined(join) || holds) continue;
    outcome_.found_loss = true;
    const bool final = is_assigned(mgid_);
    const Error cause = make_error(
        Status::network_down,
        "the subnet administrator no longer has this membership: the subnet manager restarted, the "
        "last full member left, or something else on this host left for the port; {}",
        final ? "the MGID was assigned and may now be a stranger's, so it is not joined again"
              : "joining again");
    if (final) {
      remove(*join);
      join->end(cause);
    } else {
      join->interrupt(cause);
    }
  }
}

// Join states that can create the group are set first, for the sake of those that cannot.
Join* GroupReconciler::next_pending(States among) const noexcept {
  Join* next = nullptr;
  for (Join* const join : joins_) {
    if (is_joined(join) || join->refusals >= max_refusals || (join->states() & among) == 0)
      continue;
    if (next == nullptr || (join->can_create() && !next->can_create())) next = join;
  }
  return next;
}

void GroupReconciler::advance() {
  publish_needs();
  while (Join* const join = next_pending()) {
    if (const auto mismatch = existing_ ? join->mismatch(*existing_) : std::nullopt) {
      // What is in the way may be only the remains of a member that has left or died.
      if (const States remains = deletable(states_of(joins_, true))) return drop(remains);
      remove(*join);
      join->end(*mismatch);
    } else if (existing_ && (states_ & join->states()) != 0) {
      join->complete(*existing_, note_.epoch);
    } else if (join->group.kind() == Group::Kind::any_sa) {
      refuse(*join, no_such_group(*join));
    } else {
      return set(*join);
    }
  }
  publish_needs();
  if (const States surplus = deletable(published_)) return drop(surplus);
  finish();
}

void GroupReconciler::set(Join& join) {
  const States asked = join.states();
  // The ledger notes the state first, so that it is reclaimed if we die or the reply is lost.
  save({static_cast<States>(note_.owned | asked), states_ == 0 ? context_.random() : note_.epoch});
  Request request = join.request(context_.port, join.can_create() && !existing_);
  if (existing_) request.mask = by_membership;
  ask(request, [this, asked](const Reply& reply) {
    if (reply.status == 0) {
      existing_ = reply.records.front().group;
      const States expected = states_ | asked;
      states_ = reply.records.front().states | asked;
      if (states_ != expected) return look_up();  // Something changed since we last looked.
      return advance();
    }
    save({without(note_.owned, asked), note_.epoch});
    if (reply.says(UMAD_SA_STATUS_REQ_INVALID) || reply.says(UMAD_SA_STATUS_INSUF_COMPS)) {
      return explain_refusal(asked);
    }
    if (Join* const asker = next_pending(asked)) refuse(*asker, failure(&reply, asker->action()));
    advance();
  });
}

// The SA has one status for nearly every fault, so we look at the group to find out which.
void GroupReconciler::explain_refusal(States asked) {
  ask({UMAD_METHOD_GET, by_mgid, {{mgid_}}}, [this, asked](const Reply& reply) {
    existing_ = reply.status == 0 ? std::optional(reply.records.front().group) : std::nullopt;
    Join* const join = next_pending(asked);
    if (join == nullptr) return advance();
    if (!existing_ && !join->can_create()) {
      refuse(*join, no_such_group(*join));
    } else if (++join->refusals == max_refusals) {
      refuse(*join, !existing_ ? cannot_create(*join)
                               : make_error(Status::group_mismatch,
                                            "cannot {}: the subnet administrator refused; can this "
                                            "port carry the group's MTU of {} and its {} Mbit/s?",
                                            join->action(), existing_->mtu, existing_->rate_mbps));
    }
    advance();
  });
}

States GroupReconciler::deletable(States needed) const {
  States surplus = without(note_.owned & states_, needed);
  if (surplus != 0) surplus = without(surplus, context_.ledger.others_needs(mgid_));
  // If a port leaves as a full member and stays as a send-only full one, OpenSM ends both and leaks
  // the group. So the first has to wait for the second.
  const bool sender_stays = (without(states_, surplus) & bit(JoinState::send_only_full)) != 0;
  return sender_stays ? without(surplus, bit(JoinState::full)) : surplus;
}

void GroupReconciler::drop(States states) {
  ask({UMAD_SA_METHOD_DELETE, by_membership, {{mgid_}, context_.port, states}},
      [this, states](const Reply& reply) {
        // "Invalid" is the answer to a retry whose first copy did the work.
        if (reply.status != 0 && !reply.says(UMAD_SA_STATUS_REQ_INVALID)) {
          throw failure(&reply, "leave " + mgid_.to_string());
        }
        outcome_.deleted = true;
        states_ = without(states_, states);
        save({without(note_.owned, states), note_.epoch});
        if (joins_.empty()) return finish();
        look_up();  // The group may have gone with its last full member.
      });
}

void GroupReconciler::finish(const std::optional<Error>& error) {
  outcome_.error = error;
  if (error) fail_pending(*error);
  try {
    publish_needs();
    if (in_turn_ && note_.owned == 0 && joins_.empty() && context_.ledger.others_needs(mgid_) == 0)
      save({});
  } catch (const Error& trouble) {
    outcome_.error = trouble;
  }
  owes_leave_ = outcome_.error && without(note_.owned | adopted_, states_of(joins_)) != 0;
  context_.ledger.end_turn(mgid_);
  in_turn_ = false;
  context_.turn_ended(mgid_, std::exchange(outcome_, {}));
}

// A join that has once been in the group tries again at each check, since the group may come back.
void GroupReconciler::refuse(Join& join, const Error& cause) {
  join.refusals = max_refusals;
  if (join.rejoining) return;
  remove(join);
  join.end(cause);
}

void GroupReconciler::publish_needs() {
  const States needs = states_of(joins_);
  context_.ledger.set_needs(mgid_, published_, needs);
  published_ = needs;
}

void GroupReconciler::save(const Ledger::Note& note) {
  if (note != note_) context_.ledger.write(mgid_, note);
  note_ = note;
}

}  // namespace verbcast::detail::sa
