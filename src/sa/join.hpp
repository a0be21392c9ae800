// One join through the subnet administrator: what it asks for, and how far it has come.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "sa/mad.hpp"

namespace verbcast::detail::sa {

/// The state behind an SaMembership, which owns it. The protocol points to it until it is left.
struct Join {
  Group group{};
  SaJoinOptions options{};
  bool or_full = false;  ///< Where the SA has no send-only full members, be a full one.
  /// Whether librdmacm may have made it in IPoIB's port space, for the sake of its rate.
  bool may_be_open = false;
  /// Told of `joined`, `failed` and `lost`. It must not call the protocol.
  std::function<void(EventKind)> observer{};

  Membership::State state = Membership::State::joining;
  std::optional<Error> error{};  ///< Of the last `failed` or `lost`.
  GroupRecord record{};

  // Kept by the protocol.
  GroupRecord wanted{};
  Mask required = 0;        ///< The fields of `wanted` that the caller set.
  Mask defaults = 0;        ///< The fields that only a new group gets.
  std::uint64_t epoch = 0;  ///< The ledger's epoch at the time of the join.
  QKey ipoib_qkey{};
  bool rejoining = false;
  unsigned refusals = 0;  ///< In this turn.

  [[nodiscard]] States states() const noexcept { return bit(options.state); }
  [[nodiscard]] bool can_create() const noexcept;
  /// "join 239.1.2.3", for errors.
  [[nodiscard]] std::string action() const;

  /// Checks the options, and derives `wanted` from them. Throws Error.
  void plan(const RdmaPort& port);
  /// Fills in what the caller left open. `broadcast` is the partition's IPoIB group.
  void take_defaults(const std::optional<GroupRecord>& broadcast) noexcept;
  /// The Set that joins and, if `create`, makes the group should it not exist.
  [[nodiscard]] Request request(const Gid& port, bool create) const noexcept;
  /// The SA lists an open group with IPoIB's Q_Key, but its members use the usual one.
  [[nodiscard]] GroupRecord as_used(GroupRecord listed) const noexcept;
  /// Names the required parameters that `existing` does not have.
  [[nodiscard]] std::optional<Error> mismatch(const GroupRecord& existing) const;

  void complete(const GroupRecord& listed, std::uint64_t in_epoch);
  /// Reports a loss, and goes back to `joining`.
  void interrupt(const Error& cause);
  /// Reports a loss or a failure that is final.
  void end(const Error& cause);
};

/// The error for a Set that was refused though no group was in its way.
Error cannot_create(const Join& join);

}  // namespace verbcast::detail::sa
