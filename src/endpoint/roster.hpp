// An endpoint's memberships: counting joins, allocating addresses, agreeing on the Q_Key, and
// joining again what the network has ended.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include <verbcast/event.hpp>
#include <verbcast/membership.hpp>

#include "base/bounded_queue.hpp"
#include "endpoint/control_client.hpp"
#include "endpoint/settings.hpp"
#include "endpoint/uplink.hpp"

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
  bool has_joined = false;  ///< At least once. From then on, no failure of the network ends it.
  std::optional<Error> error{};
  Link::Info info{};  ///< With the group's payload limit applied.
  Subscription* subscription = nullptr;
  std::optional<ClaimToken> claim{};
  bool awaits_claim = false;
  std::uint64_t interruptions = 0;  ///< Those of its link that it knows of.
  /// The caller's own queue pairs, by address, attached for as long as this is joined.
  std::map<const void*, std::shared_ptr<void>> attachments{};
  /// While it has a subscription, what that had received before is subtracted here.
  GroupCounters own_counters{};

  [[nodiscard]] GroupCounters counters() const noexcept;
};

/// All the joins to one group in one role, which share one link.
struct Subscription {
  std::unique_ptr<Link> link;
  Role role = Role::full;
  Gid name{};  ///< The MGID that a later join looks for; zero while the SA has yet to assign it.
  std::vector<Member*> members{};
  std::optional<Gid> shown{};  ///< To pings.

  // For the receive path, once a full member has joined.
  std::optional<Gid> receives{};
  Group group{};
  std::optional<Peer> filtered{};  ///< This endpoint, unless a member has loopback on.
  std::uint64_t received = 0;
  std::uint64_t received_bytes = 0;
};

class Roster {
 public:
  Roster(const Settings& settings, Uplink& fabric, EventQueue& events, Poller& chores);
  Roster(const Roster&) = delete;
  Roster& operator=(const Roster&) = delete;
  /// Ends every membership, with no event.
  ~Roster();

  /// `member` has its id, group, role and loopback. Throws Error, and then keeps nothing.
  void join(Member& member);
  void leave(Member& member);
  /// Takes in what the fabric and the control channel have to say.
  void progress();

  /// As in Uplink::User.
  void on_outage(const Error& cause);
  void on_closing() noexcept;
  void on_restored();

  /// Null unless a full member has joined `mgid`.
  [[nodiscard]] Subscription* receiver_of(const Gid& mgid) const noexcept {
    if (last_receiver_ != nullptr && last_receiver_->receives == mgid) return last_receiver_;
    const auto found = receivers_.find(mgid);
    return last_receiver_ = found == receivers_.end() ? nullptr : found->second;
  }
  [[nodiscard]] std::optional<QKey> qkey() const noexcept { return qkey_; }
  void replace_qkey(QKey qkey) {
    fabric_->set_qkey(qkey);
    qkey_ = qkey;
  }
  /// Those that are joined or joining, by id.
  [[nodiscard]] const std::map<std::uint64_t, Member*>& members() const noexcept {
    return members_;
  }
  void add_to(Counters& counters) const;

 private:
  [[nodiscard]] std::vector<Member*> all_members() const;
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
  void set_back(Member& member, const Error& cause);
  void rejoin();
  void fail(Member& member, const Error& error);
  void unsubscribe(Member& member) noexcept;
  void detach(Member& member) noexcept;
  void refresh(Subscription& subscription) noexcept;

  const Settings& settings_;
  Uplink& fabric_;
  EventQueue& events_;
  ControlClient control_;
  std::optional<QKey> qkey_;
  bool qkey_is_final_;  // Given, or that of a join that succeeded.
  std::map<std::uint64_t, Member*> members_;
  std::map<ClaimToken, Member*> claims_;
  std::unordered_map<const Link*, Subscription> subscriptions_;
  std::map<std::pair<Gid, Role>, Subscription*> by_name_;
  std::unordered_map<Gid, Subscription*> receivers_;
  mutable Subscription* last_receiver_ = nullptr;
  Backoff rejoins_;
  Timer rejoin_timer_;
  std::uint64_t losses_ = 0;
};

}  // namespace verbcast::detail
