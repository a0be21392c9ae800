#include "job.hpp"

#include <algorithm>
#include <climits>

#include "settings.hpp"

namespace pmpi {

Routes::Found Routes::find(Handle comm, const Placement& places, long long id, bool may_form,
                           const Messenger& messenger, const std::function<void()>& meanwhile) {
  std::shared_ptr<Route> known;
  if (places.is_leader()) {
    const std::scoped_lock lock(mutex_);
    for (const auto& each : held_) known = each->leaders == places.leaders ? each : known;
  }
  // Threads may have formed two with the same leaders, so all must have found the same.
  const long long known_id = known ? known->id : 0;
  const bool is_leader = places.is_leader();
  const bool reserves = is_leader && may_form;
  const bool is_full = reserves && ++groups_ > settings().max_groups;
  std::array<long long, 4> maxima{known_id, is_leader ? -known_id : LLONG_MIN, broken_ ? 1 : 0,
                                  is_full ? 1 : 0};
  take_maxima(maxima, comm);
  const auto [greatest_id, minus_least_id, broken, full] = maxima;

  Found found{.way = Way::little_used};
  if (greatest_id != 0 && greatest_id == -minus_least_id) {
    found = {known ? known : std::make_shared<Route>(Route{places.leaders, greatest_id})};
  } else if (broken != 0 || full != 0) {
    found.way = broken != 0 ? Way::no_team : Way::no_groups_left;
  } else if (may_form) {
    found = form(comm, places, id, messenger, meanwhile);
    if (found.route) return found;
  }
  if (reserves) --groups_;
  return found;
}

Routes::Found Routes::form(Handle comm, const Placement& places, long long id,
                           const Messenger& messenger, const std::function<void()>& meanwhile) {
  auto route = std::make_shared<Route>(Route{places.leaders, id});
  std::array<long long, 1> failed{0};
  bool called = false;
  const auto once = [&] {
    if (meanwhile && !std::exchange(called, true)) meanwhile();
  };
  try {
    if (places.is_leader())
      route->channel =
          std::make_unique<Channel>(places.leaders, places.own_node(), messenger, once);
  } catch (const verbcast::Error& error) {
    failed = {1};
    // A team's ranks are our nodes.
    std::string trouble = error.what();
    for (std::size_t at = 0; (at = trouble.find("rank ", at)) != std::string::npos;)
      trouble.replace(at, 4, "node");
    if (places.own_node() == 0) say("using the host MPI: " + trouble);
  }
  once();
  if (places.shares_nodes()) take_maxima(failed, comm);
  if (failed[0] != 0) {
    broken_ = true;
    return {.way = Way::no_team};
  }
  const std::scoped_lock lock(mutex_);
  if (route->channel) held_.push_back(route);
  return {route};
}

void Routes::close_all() {
  const std::scoped_lock lock(mutex_);
  for (const auto& each : held_) each->channel.reset();
  held_.clear();
}

}  // namespace pmpi
