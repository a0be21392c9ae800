#include "stream/send/branches.hpp"

namespace verbcast::detail {

Branch* Branches::holding(Position position) noexcept {
  const auto found = std::ranges::find_if(
      branches_, [position](const Branch& each) { return each.members.contains(position); });
  return found == branches_.end() ? nullptr : &*found;
}

void Branches::add(Branch branch) {
  receivers_ += branch.members.size();
  branches_.push_back(std::move(branch));
}

PositionSet Branches::remove(const PositionSet& positions) {
  PositionSet removed;
  for (Branch& each : branches_) {
    removed.insert(each.members.extract(positions).ranges());
    if (each.head && !each.members.empty() && positions.contains(*each.head)) behead(each);
  }
  branches_.remove_if([](const Branch& each) { return each.members.empty(); });
  receivers_ -= removed.size();
  return removed;
}

void Branches::behead(Branch& branch) {
  if (!branch.head) return;
  branch.leaders = PositionSet(PositionRange::of(*branch.head));
  branch.head.reset();
  branch.summonses = 0;
  summon(branch.leaders.ranges());
}

Branch* Branches::claim(const Report& report, Serial least_serial, PositionSet& dropped) {
  Branch* branch = holding(report.position);
  if (branch == nullptr) return nullptr;
  claimed_.clear();
  claimed_.insert(PositionRange::of(report.position));
  claimed_.insert(report.covers);
  if (branch->head == report.position && branch->members == claimed_) [[likely]]
    return branch;

  if (branch->head != report.position) {
    // It starts with what was known of it: the figures of the branch that it was in.
    Branch& before = *branch;
    branch = &branches_.emplace_back(before);
    branch->members = before.members.extract(PositionSet(PositionRange::of(report.position)));
    branch->head = report.position;
  } else {
    PositionSet kept = branch->members.extract(claimed_);
    dropped = std::exchange(branch->members, std::move(kept));
  }
  if (!dropped.empty()) {
    Branch& orphans = branches_.emplace_back(*branch);
    orphans.members = dropped;
    orphans.head.reset();
    orphans.summonses = 0;
    orphans.leaders.clear();
    for (const PositionRange each : dropped.ranges())
      orphans.leaders.insert(PositionRange::of(each.first));
    if (report.stuck) orphans.leaders.insert(PositionRange::of(report.position));
    summon(orphans.leaders.ranges());
  }
  take_over(*branch, least_serial);
  return branch;
}

void Branches::take_over(Branch& branch, Serial least_serial) {
  claimed_.extract(branch.members);
  for (Branch& other : branches_) {
    if (claimed_.empty()) break;
    // A parent may still speak for a child that has turned to us since.
    if (other.head && least_serial < other.serial) {
      claimed_.extract(other.members);
      continue;
    }
    const PositionSet taken = other.members.extract(claimed_);
    if (taken.empty()) continue;
    claimed_.extract(taken);
    branch.members.insert(taken.ranges());
    branch.acknowledged = std::min(branch.acknowledged, other.acknowledged);
    branch.consumed = std::min(branch.consumed, other.consumed);
    branch.slots = std::min(branch.slots, other.slots);
    branch.send_limit = std::min(branch.send_limit, other.send_limit);
    branch.serial = std::min(branch.serial, other.serial);
    if (other.head && !other.members.empty() && taken.contains(*other.head)) behead(other);
  }
  branches_.remove_if([](const Branch& each) { return each.members.empty(); });
  // What is left are no receivers. They learn so once they report to us.
  constexpr std::size_t most_ranges = 64;
  if (new_summons_.ranges().size() < most_ranges) summon(claimed_.ranges());
}

// At first only the likely parents are named, so that their children bring whole subtrees along.
void Branches::list_summoned(std::size_t most, std::vector<PositionRange>& out) {
  constexpr unsigned gentle_summonses = 4;
  std::swap(summoned_, new_summons_);
  new_summons_.clear();
  for (Branch& each : branches_) {
    if (each.head) continue;
    summoned_.insert((each.summonses++ < gentle_summonses ? each.leaders : each.members).ranges());
  }
  const auto ranges = summoned_.ranges();
  out.clear();
  for (std::size_t i = 0; i < std::min(most, ranges.size()); ++i)
    out.push_back(ranges[turn_++ % ranges.size()]);
}

}  // namespace verbcast::detail
