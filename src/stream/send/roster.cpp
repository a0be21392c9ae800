#include "stream/send/roster.hpp"

namespace verbcast::detail {

RosterEntry* Roster::find(ReceiverId id) noexcept {
  const auto found = positions_.find(id);
  return found == positions_.end() ? nullptr : at(found->second);
}

RosterEntry* Roster::at(Position position) noexcept {
  const auto found = members_.find(position);
  return found == members_.end() ? nullptr : &found->second;
}

const RosterEntry* Roster::at(Position position) const noexcept {
  const auto found = members_.find(position);
  return found == members_.end() ? nullptr : &found->second;
}

RosterEntry& Roster::add(RosterEntry member, Time now) {
  // By then no parent speaks for the position's last holder, nor does that holder use the tree.
  constexpr Duration quarantine = 10 * keepalive;
  constexpr std::size_t most_vacated = 65536;
  Kind& kind = kinds_[member.on_rdma ? 1 : 0];
  while (!kind.vacated.empty() &&
         (now - kind.vacated.front().first > quarantine || kind.vacated.size() > most_vacated)) {
    kind.free.insert(kind.vacated.front().second);
    kind.vacated.pop_front();
  }
  const Position position =
      kind.free.empty() ? kind.end++ : kind.free.extract(kind.free.begin()).value();
  member.welcome.position = position;
  expected_ = std::max(expected_, size() + 1);
  positions_[member.id] = position;
  return members_[position] = std::move(member);
}

void Roster::remove(Position position, Time now) {
  depose(PositionSet(PositionRange::of(position)));
  positions_.erase(members_.extract(position).mapped().id);
  kind_of(position).vacated.emplace_back(now, position);
}

TreeShape Roster::shape_of(const Kind& kind) const noexcept {
  return TreeShape(
      expected_ <= fan_ ? expected_ : std::max<std::size_t>(expected_, kind.end - kind.first),
      fan_);
}

unsigned Roster::levels() const noexcept {
  return std::max(shape_of(kinds_[0]).levels(), shape_of(kinds_[1]).levels());
}

// A parent leads a larger group than its child does, so there is no cycle.
const RosterEntry* Roster::parent_for(Position position) {
  const Kind& kind = kind_of(position);
  const TreeShape shape = shape_of(kind);
  for (unsigned level = 1; level <= shape.levels(); ++level) {
    const Position group = kind.first + shape.group_of(position - kind.first, level).first;
    const Position leader = leaders_.try_emplace({level, group}, position).first->second;
    if (leader != position) return at(leader);
  }
  return nullptr;
}

void Roster::depose(const PositionSet& positions) {
  positions.for_each([this](Position position) {
    const Kind& kind = kind_of(position);
    const TreeShape shape = shape_of(kind);
    for (unsigned level = 1; level <= shape.levels(); ++level) {
      const auto led =
          leaders_.find({level, kind.first + shape.group_of(position - kind.first, level).first});
      if (led != leaders_.end() && led->second == position) leaders_.erase(led);
    }
  });
}

}  // namespace verbcast::detail
