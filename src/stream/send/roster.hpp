// Who a stream's receivers are, and which of them is whose parent in the feedback tree.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <unordered_map>

#include "stream/send/answer_inbox.hpp"
#include "stream/tree_shape.hpp"
#include "stream/wire/control.hpp"

namespace verbcast::detail {

/// One receiver, apart from how far it has come.
struct RosterEntry {
  ReceiverId id{};
  Peer address{};
  std::string name{};
  Verdict welcome{};  ///< It is repeated for each further hello.
  bool on_rdma = false;
  bool relayed = false;
  ReceiverNews news{};
  Duration least_round_trip{};
  Time last_overrun_event{};

  Time may_adopt_at{};  ///< Until then it gets no new parent.
  Duration adoption_gap{};

  AnswerInbox answers{};
  bool aside = false;  ///< As in ReceiverTable::set_aside().
};

class Roster {
 public:
  /// The tree is laid out for `expected` receivers from the start.
  Roster(std::size_t expected, Position fan) noexcept : expected_(expected), fan_(fan) {}

  [[nodiscard]] std::size_t size() const noexcept { return members_.size(); }
  [[nodiscard]] RosterEntry* find(ReceiverId id) noexcept;
  [[nodiscard]] RosterEntry* at(Position position) noexcept;
  [[nodiscard]] const RosterEntry* at(Position position) const noexcept;
  /// Gives the member its position.
  RosterEntry& add(RosterEntry member, Time now);
  /// Requires a member there.
  void remove(Position position, Time now);

  /// Of the tree. With none, all receivers report to the sender.
  [[nodiscard]] unsigned levels() const noexcept;
  [[nodiscard]] Position fan() const noexcept { return fan_; }
  /// For a healthy member that reports to the sender: the parent that it should have in place of
  /// that, or null. It becomes the leader of any group of its own that has none.
  const RosterEntry* parent_for(Position position);
  /// These members are gone or in trouble, and so lead no group.
  void depose(const PositionSet& positions);

 private:
  /// An RDMA device cannot send unicast to a `udp` member. So each kind has a tree of its own, in
  /// positions of its own.
  struct Kind {
    Position first = 0;
    Position end = first;
    std::set<Position> free{};
    std::deque<std::pair<Time, Position>> vacated{};
  };
  static constexpr Position first_on_rdma = Position{1} << 24;

  Kind& kind_of(Position position) noexcept { return kinds_[position >= first_on_rdma ? 1 : 0]; }
  [[nodiscard]] TreeShape shape_of(const Kind& kind) const noexcept;

  std::size_t expected_;
  Position fan_;
  std::unordered_map<Position, RosterEntry> members_;
  std::unordered_map<ReceiverId, Position> positions_;
  std::array<Kind, 2> kinds_{Kind{0}, Kind{first_on_rdma}};
  std::map<std::pair<unsigned, Position>, Position> leaders_;  // By level, and the group's start.
};

}  // namespace verbcast::detail
