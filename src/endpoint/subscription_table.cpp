#include "endpoint/subscription_table.hpp"

#include <algorithm>
#include <set>

namespace verbcast::detail {

void SubscriptionTable::subscribe(Member& member, std::optional<QKey> qkey) {
  const bool named = member.group.kind() != Group::Kind::any_sa;
  const Gid name = named ? uplink_.fabric().mgid_of(member.group) : Gid{};
  if (const auto existing = by_name_.find({name, member.role}); existing != by_name_.end()) {
    member.subscription = existing->second;
  } else {
    auto join = uplink_.fabric().join(member.group.with_qkey(qkey), member.role);
    member.subscription = &subscriptions_[join.get()];
    *member.subscription = {std::move(join), member.role, name};
    if (named) by_name_[{name, member.role}] = member.subscription;
  }
  member.subscription->members.push_back(&member);
  member.own_counters.received -= member.subscription->received;
  member.own_counters.received_bytes -= member.subscription->received_bytes;
  listen_to_members(*member.subscription);
}

void SubscriptionTable::listen_to_members(Subscription& subscription) {
  std::set<IpAddress> sources;
  bool takes_all = false;
  for (const Member* const each : subscription.members) {
    const std::optional<IpAddress> source = each->group.source();
    if (source) sources.insert(*source);
    takes_all = takes_all || !source;
  }
  subscription.has_sources = !sources.empty();
  if (takes_all) sources.clear();
  subscription.join->listen_to(std::vector(sources.begin(), sources.end()));
}

void SubscriptionTable::unsubscribe(Member& member) noexcept {
  member.attachments.clear();
  member.own_counters = member.counters();
  Subscription* const subscription = std::exchange(member.subscription, nullptr);
  if (subscription == nullptr) return;
  std::erase(subscription->members, &member);
  refresh(*subscription);
  if (!subscription->members.empty()) try {
      return listen_to_members(*subscription);
    } catch (const std::exception&) {
      return;  // The network goes on sending more than is wanted, which is filtered here.
    }
  const auto named = by_name_.find({subscription->name, subscription->role});
  if (named != by_name_.end() && named->second == subscription) by_name_.erase(named);
  subscriptions_.erase(subscription->join.get());
}

void SubscriptionTable::activate(const Member& member, QKey qkey) {
  Subscription& subscription = *member.subscription;
  const Gid& mgid = member.info.mgid;
  if (subscription.name == Gid{}) {
    subscription.name = mgid;
    by_name_.try_emplace({mgid, member.role}, &subscription);
  }
  subscription.answers_pings_for = mgid;
  control_.show(member.group, &subscription,
                {mgid, member.info.source, member.role, qkey, member.info.limits.plain});
  if (member.role == Role::full && !subscription.receives) {
    subscription.receives = mgid;
    receivers_[mgid] = last_receiver_ = &subscription;
  }
  refresh(subscription);
}

void SubscriptionTable::refresh(Subscription& subscription) noexcept {
  const auto is_joined = [](const Member* each) {
    return each->state == Membership::State::joined;
  };
  const auto oldest = std::ranges::find_if(subscription.members, is_joined);
  if (oldest == subscription.members.end()) {
    if (const auto mgid = std::exchange(subscription.answers_pings_for, {}))
      control_.withdraw(*mgid, &subscription);
    if (const auto mgid = std::exchange(subscription.receives, {})) receivers_.erase(*mgid);
    last_receiver_ = nullptr;
    return;
  }
  const bool loopback = std::ranges::any_of(
      subscription.members, [&](const Member* each) { return is_joined(each) && each->loopback; });
  subscription.group = (*oldest)->group;
  subscription.filtered = loopback ? std::nullopt : std::optional((*oldest)->info.source);
}

std::vector<Member*> SubscriptionTable::members_of(const GroupJoin* join) const {
  const auto found = subscriptions_.find(join);
  return found == subscriptions_.end() ? std::vector<Member*>{} : found->second.members;
}

}  // namespace verbcast::detail
