// The life of an endpoint's memberships: claiming an address, joining, raising events, and joining
// again after the network has ended a join.
#pragma once

#include <verbcast/event.hpp>

#include "base/bounded_queue.hpp"
#include "endpoint/keys.hpp"
#include "endpoint/subscription_table.hpp"
#include "link/settings.hpp"
#include "stat/snapshot.hpp"

namespace verbcast::detail {

class MembershipTable {
 public:
  MembershipTable(const Settings& settings, Uplink& uplink, ControlClient& control,
                  SubscriptionTable& subscriptions, Poller& housekeeping);
  MembershipTable(const MembershipTable&) = delete;
  MembershipTable& operator=(const MembershipTable&) = delete;
  /// Ends every membership, with no event.
  ~MembershipTable();

  /// `member` has its id, group, role and loopback. Throws Error, and then keeps nothing.
  void join(Member& member);
  void leave(Member& member);
  /// Handles the fabric's completed and failed joins, and the outcomes of claims.
  void progress();

  /// As in Uplink::User.
  void on_outage(const Error& cause);
  void on_closing() noexcept;
  void on_restored();

  [[nodiscard]] EndpointKeys& keys() noexcept { return keys_; }
  [[nodiscard]] BoundedQueue<Event>& events() noexcept { return events_; }
  /// The members that are joined or joining.
  [[nodiscard]] std::vector<GroupSnapshot> snapshot() const;
  void add_to(Counters& counters) const;

 private:
  [[nodiscard]] std::vector<Member*> all_members() const;
  void check(const Group& group) const;
  void check_source(const Group& group) const;
  void start(Member& member);
  void collect_claims();
  void on_claim(Member& member, const ClaimNotice& notice);
  /// Brings a member's state up to date with its fabric join and its claim.
  void advance(Member& member);
  void complete(Member& member, const GroupJoin::Info& info);
  /// Back to `joining`. The member keeps its fabric join and its claim to the address.
  void interrupt(Member& member, const Error& cause);
  /// The fabric join has failed. A new one is planned, or else the member fails.
  void retry_or_fail(Member& member, const Error& cause);
  void rejoin();
  void fail(Member& member, const Error& error);
  void remove(Member& member) noexcept;
  void raise(EventKind kind, const Member& member, Status status = Status::ok,
             std::string reason = {});

  const Settings& settings_;
  Uplink& uplink_;
  ControlClient& control_;
  SubscriptionTable& subscriptions_;
  EndpointKeys keys_;
  BoundedQueue<Event> events_;
  std::map<std::uint64_t, Member*> members_;
  std::map<ClaimToken, Member*> claims_;
  Backoff rejoins_;
  Timer rejoin_timer_;
  std::uint64_t losses_ = 0;
};

}  // namespace verbcast::detail
