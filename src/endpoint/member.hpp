// What an endpoint keeps for each Membership, and for each group that it has joined.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include <verbcast/membership.hpp>

#include "control/claim_packet.hpp"
#include "fabric/fabric.hpp"

namespace verbcast::detail {

struct Member;

/// All the members of one group in one role. They share one join of the fabric.
struct Subscription {
  std::unique_ptr<GroupJoin> join;
  Role role = Role::full;
  Gid name{};  ///< The MGID that a later member looks for; zero while the SA has yet to assign it.
  std::vector<Member*> members{};
  std::optional<Gid> answers_pings_for{};

  // For the receive path, once a full member has joined.
  std::optional<Gid> receives{};
  Group group{};
  std::optional<Peer> filtered{};  ///< This endpoint's address, unless a member has loopback on.
  bool has_sources = false;        ///< Some member takes only what one host sends.
  std::uint64_t received = 0;
  std::uint64_t received_bytes = 0;
};

/// The state behind a Membership, which owns it. The tables point to it until it has ended.
struct Member {
  std::uint64_t id = 0;
  Group group{};
  Role role = Role::full;
  bool loopback = true;

  Membership::State state = Membership::State::joining;
  bool has_joined = false;  ///< At least once. From then on it rejoins after a failure.
  std::optional<Error> error{};
  GroupJoin::Info info{};  ///< With the group's payload limit applied.
  Subscription* subscription = nullptr;
  std::optional<ClaimToken> claim{};
  bool awaits_claim = false;
  std::uint64_t interruptions = 0;  ///< GroupJoin::interruptions() when it was last read.
  /// The caller's own queue pairs, by address. They are attached while the member is joined.
  std::map<const void*, std::shared_ptr<void>> attachments{};
  /// During a subscription, what that had received before the member came is subtracted here.
  GroupCounters own_counters{};

  [[nodiscard]] GroupCounters counters() const noexcept {
    GroupCounters total = own_counters;
    if (subscription == nullptr) return total;
    total.received += subscription->received;
    total.received_bytes += subscription->received_bytes;
    return total;
  }
};

}  // namespace verbcast::detail
