#include "sa/assigner.hpp"

#include <utility>

#include "base/errors.hpp"
#include "base/mgid.hpp"

namespace verbcast::detail::sa {

void Assigner::remove(Join& join) noexcept {
  std::erase(waiting_, &join);
  for (Creation& each : open_) {
    if (each.join == &join) each.join = nullptr;
  }
}

Time Assigner::deadline() const noexcept {
  return in_turn_ || waiting_.empty() ? never : next_try_;
}

void Assigner::poll(Time now) {
  if (waiting_.empty()) wait_.reset();
  if (now < deadline()) return;
  try {
    in_turn_ = ledger_.try_begin_turn(Gid{});
  } catch (const Error& error) {
    fail_all(error);
  }
  if (!in_turn_) {
    next_try_ = wait_.denied(now);
    if (const auto error = wait_.overdue(now, exchange_.timeout())) fail_all(*error);
    return;
  }
  wait_.reset();
  list([this](const Reply* reply) {
    if (reply != nullptr && reply->status == 0) return create_all(*reply);
    fail_all(failure(reply, "join any:sa"));
    end_turn();
  });
}

void Assigner::list(std::function<void(const Reply*)> then) {
  exchange_.ask({UMAD_SA_METHOD_GET_TABLE, by_port, {.port = port_}}, std::move(then));
}

void Assigner::create_all(const Reply& before) {
  known_is_cut_ = before.cut;
  for (const Record& record : before.records) known_.insert(record.group.mgid);
  for (Join* const join : std::exchange(waiting_, {})) {
    const Request request = join->request(port_, true);
    const auto creation = open_.insert(open_.end(), {join, request.record});
    ++in_flight_;
    exchange_.ask(request, [this, creation](const Reply* reply) { on_created(creation, reply); });
  }
  if (in_flight_ == 0) end_turn();
}

void Assigner::on_created(std::list<Creation>::iterator creation, const Reply* reply) {
  if (reply != nullptr) {
    Join* const join = creation->join;
    if (reply->status == 0) {
      const Gid& mgid = reply->records.front().group.mgid;
      known_.insert(mgid);
      groups_.adopt(mgid, creation->asked.states, join);
    } else if (join != nullptr) {
      join->end(reply->says(UMAD_SA_STATUS_REQ_INVALID) ? cannot_create(*join)
                                                        : failure(reply, join->action()));
    }
    open_.erase(creation);
  }
  if (--in_flight_ > 0) return;
  if (open_.empty()) return end_turn();
  search();
}

void Assigner::search() {
  list([this](const Reply* reply) {
    if (reply == nullptr) {
      // The SA may only be slow, and make the group yet; so the search outlasts the joins.
      fail_all(failure(reply, "join any:sa"));
      return search();
    }
    const auto strays = strays_in(*reply);
    States states = 0;
    for (const Creation& each : open_) {
      states |= each.asked.states;
      if (each.join == nullptr) continue;
      if (!strays) {
        each.join->end({Status::system,
                        "cannot join any:sa: the reply was lost, and the port's groups do not "
                        "tell which is ours; one may be left over, as `verbcast sa list` shows"});
      } else if (++each.join->refusals == 3) {
        each.join->end(failure(nullptr, each.join->action()));
      } else {
        waiting_.push_back(each.join);
      }
    }
    for (const Gid& mgid : strays.value_or(std::vector<Gid>{}))
      groups_.adopt(mgid, states, nullptr);
    end_turn();
  });
}

// Empty unless the new groups are surely ours: to leak a group is better than to cut off its owner.
std::optional<std::vector<Gid>> Assigner::strays_in(const Reply& after) const try {
  if (after.status != 0 || after.cut || known_is_cut_) return std::nullopt;
  const std::vector<Gid> noted = ledger_.groups();
  std::vector<Gid> strays;
  for (const Record& record : after.records) {
    const GroupRecord& group = record.group;
    const bool as_asked = std::ranges::any_of(open_, [&](const Creation& each) {
      return each.asked.group.qkey == group.qkey &&
             same_partition(each.asked.group.pkey, group.pkey);
    });
    if (as_asked && is_assigned(group.mgid) && !known_.contains(group.mgid) &&
        !groups_.contains(group.mgid) && std::ranges::count(noted, group.mgid) == 0) {
      strays.push_back(group.mgid);
    }
  }
  return strays.size() <= open_.size() ? std::optional(strays) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

void Assigner::fail_all(const Error& cause) {
  for (Join* const join : std::exchange(waiting_, {})) join->end(cause);
  for (Creation& each : open_) {
    if (Join* const join = std::exchange(each.join, nullptr)) join->end(cause);
  }
}

void Assigner::end_turn() noexcept {
  ledger_.end_turn(Gid{});
  in_turn_ = false;
  open_.clear();
  known_.clear();
}

}  // namespace verbcast::detail::sa
