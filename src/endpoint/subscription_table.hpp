// The groups that an endpoint has joined on its fabric. A group is joined for its first member, and
// left with its last.
#pragma once

#include <unordered_map>

#include "control/client.hpp"
#include "endpoint/member.hpp"
#include "link/uplink.hpp"

namespace verbcast::detail {

class SubscriptionTable {
 public:
  SubscriptionTable(Uplink& uplink, ControlClient& control) : uplink_(uplink), control_(control) {}

  /// Throws Error.
  void subscribe(Member& member, std::optional<QKey> qkey);
  void unsubscribe(Member& member) noexcept;
  /// `member` has become joined: its group's datagrams are delivered, and pings are answered.
  void activate(const Member& member, QKey qkey);
  /// After a change in the state of one of its members.
  void refresh(Subscription& subscription) noexcept;

  /// A copy, since a member that fails leaves the list. Empty for a join that is not ours.
  [[nodiscard]] std::vector<Member*> members_of(const GroupJoin* join) const;
  /// Null unless a full member has joined `mgid`.
  [[nodiscard]] Subscription* receiver_of(const Gid& mgid) const noexcept {
    if (last_receiver_ != nullptr && last_receiver_->receives == mgid) return last_receiver_;
    const auto found = receivers_.find(mgid);
    return last_receiver_ = found == receivers_.end() ? nullptr : found->second;
  }

 private:
  /// Throws Error.
  static void listen_to_members(Subscription& subscription);

  Uplink& uplink_;
  ControlClient& control_;
  std::unordered_map<const GroupJoin*, Subscription> subscriptions_;
  std::map<std::pair<Gid, Role>, Subscription*> by_name_;
  std::unordered_map<Gid, Subscription*> receivers_;
  mutable Subscription* last_receiver_ = nullptr;  // Spares most datagrams the hash.
};

}  // namespace verbcast::detail
