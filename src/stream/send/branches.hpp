// Keeps account of which branch of the feedback tree speaks for which receivers.
#pragma once

#include <list>

#include "stream/send/branch.hpp"

namespace verbcast::detail {

/// Every receiver is in exactly one branch. A report claims some receivers for its sender's branch.
/// Those that no report speaks for any more keep their last known state, in a branch with no head,
/// and are summoned until they report again. So a fault in the tree costs time, and never data.
class Branches {
 public:
  [[nodiscard]] std::list<Branch>& all() noexcept { return branches_; }
  [[nodiscard]] const std::list<Branch>& all() const noexcept { return branches_; }
  [[nodiscard]] std::size_t receivers() const noexcept { return receivers_; }
  [[nodiscard]] Branch* holding(Position position) noexcept;

  void add(Branch branch);
  /// Returns the positions that were receivers.
  PositionSet remove(const PositionSet& positions);

  /// The branch of the receiver that sent `report`, after it has taken over what that covers.
  /// `dropped` gets the receivers that it covered before, and does no longer. `least_serial` is the
  /// report's. Null if its sender is no receiver.
  Branch* claim(const Report& report, Serial least_serial, PositionSet& dropped);
  /// Takes the head from a branch, and summons its children.
  void behead(Branch& branch);
  /// Summons every member of a branch.
  void dissolve(Branch& branch) { summon(branch.members.ranges()); }

  /// Whether a heartbeat should go soon, for the sake of a summons.
  [[nodiscard]] bool has_new_summons() const noexcept { return !new_summons_.empty(); }
  /// For a heartbeat. Where there are more than `most` ranges, they take turns.
  void list_summoned(std::size_t most, std::vector<PositionRange>& out);

 private:
  void summon(std::span<const PositionRange> ranges) { new_summons_.insert(ranges); }
  void take_over(Branch& branch, Serial least_serial);

  std::list<Branch> branches_;
  std::size_t receivers_ = 0;
  PositionSet new_summons_;
  PositionSet claimed_;
  PositionSet summoned_;
  std::size_t turn_ = 0;
};

}  // namespace verbcast::detail
