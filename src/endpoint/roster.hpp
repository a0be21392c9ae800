// An endpoint's memberships: counting joins, allocating addresses, and agreeing on the Q_Key.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include <verbcast/event.hpp>
#include <verbcast/membership.hpp>

#include "base/bounded_queue.hpp"
#include "endpoint/address_keeper.hpp"
#include "endpoint/settings.hpp"
#include "fabric/fabric.hpp"

namespace verbcast::detail {

using EventQueue = BoundedQueue<Event>;
struct Subscription;

/// One join. Its handle owns it, and the roster points to it until it has ended.
struct Member {
  std::uint64_t id = 0;
  Group group{};
  Role role = Role::full;
  bool loopback = true;

  Membership::State state = Membership::State::joining;
  std::optional<Error> error{};
  Link::Info info{};  ///< With the group's payload limit applied.
  Subscription* subscription = nullptr;
  std::optional<ClaimToken> claim{};
  bool awaits_claim = false;
  std::uint64_t interruptions = 0;  ///< Those of its link that it knows of.
  /// The caller's own queue pairs, by address, attached for as long as this is joined.
  std::map<const void*, std::shared_ptr<void>> attachments{};
};

/// All the joins to one group in one role, which share one link.
struct Subscription {
  std::unique_ptr<Link> link;
  Role role = Role::full;
  Gid name{};  ///< The MGID that a later join looks for; zero while the SA has yet to assign it.
  std::vector<Member*> members{};

  // For the receive path, once a full member has joined.
  std::optional<Gid> receives{};
  Group group{};
  std::optional<Peer> filtered{};  ///< This endpoint, unless a member has loopback on.
};

class Roster {
 public:
  Roster(const Settings& settings, Fabric& fabric, EventQueue& events, Poller& chores);
  Roster(const Roster&) = delete;
  Roster& operator=(const Roster&) = delete;
  /// Ends every membership, with no event.
  ~Roster();

  /// `member` has its id, group, role and loopback. Throws Error, and then keeps nothing.
  void join(Member& member);
  void leave(Member& member);
  /// Takes in what the fabric and the control channel have to say.
  void progress();

  /// Null unless a full member has joined `mgid`.
  [[nodiscard]] const Subscription* receiver_of(const Gid& mgid) const noexcept {
    const auto found = receivers_.find(mgid);
    return found == receivers_.end() ? nullptr : found->second;
  }
  [[nodiscard]] std::optional<QKey> qkey() const noexcept { return qkey_; }
  [[nodiscard]] std::uint64_t dropped_control() const { return keeper_.dropped(); }

 private:
  [[nodiscard]] PKey pkey() const noexcept;
  void check(const Group& group) const;
  void adopt_qkey(QKey qkey, const Group& group, const char* cure);
  void start(Member& member);
  void subscribe(Member& member);
  void take_notices();
  void on_notice(Member& member, const ClaimNotice& notice);
  void advance(Member& member);
  void complete(Member& member, const Link::Info& info);
  void interrupt(Member& member, const Error& cause);
  void fail(Member& member, const Error& error);
  void detach(Member& member) noexcept;
  void refresh(Subscription& subscription) noexcept;

  const Settings& settings_;
  Fabric& fabric_;
  EventQueue& events_;
  AddressKeeper keeper_;
  std::optional<QKey> qkey_;
  bool qkey_is_final_;  // Given, or that of a join that succeeded.
  std::map<std::uint64_t, Member*> members_;
  std::map<ClaimToken, Member*> claims_;
  std::unordered_map<const Link*, Subscription> subscriptions_;
  std::map<std::pair<Gid, Role>, Subscription*> by_name_;
  std::unordered_map<Gid, const Subscription*> receivers_;
};

}  // namespace verbcast::detail
