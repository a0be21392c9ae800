// A receiver's children in the feedback tree, whose reports it merges into its own.
#pragma once

#include <map>
#include <memory_resource>
#include <vector>

#include "stream/wire/control.hpp"

namespace verbcast::detail {

/// A merged report lists the positions that it speaks for, and each of its figures holds for all of
/// them. So any receiver may report to any other, and leaving one out is always safe: the sender
/// misses it, and summons it.
///
/// Reports go up in rounds. A round opens when the parent's own report is due, and the merged
/// report leaves once every child has come as far.
class Subtree {
 public:
  explicit Subtree(std::pmr::memory_resource& pool) : news_(&pool) {}

  [[nodiscard]] bool empty() const noexcept { return children_.empty(); }
  /// For a team, which knows its children before they report. None has had a packet yet.
  void expect(PositionRange subtree, std::size_t slots);
  /// Returns whether the report has anything to pass on, besides that its receivers are alive.
  bool add(const Report& report, Time now);
  /// These positions report to the sender from now on.
  void drop(std::span<const PositionRange> summoned) noexcept;
  void clear() noexcept;

  /// Waits until every child has heard the packet `awaited`. `spacing` is that of reports.
  void open_round(std::uint32_t awaited, Duration spacing, Time now) noexcept;
  /// Has the next merged report leave without waiting for a round.
  void hurry() noexcept { due_ = {}; }
  /// When the next merged report is due.
  [[nodiscard]] Time due() const noexcept { return due_; }
  /// `report` is the parent's own, and stays within `packet_size`.
  void merge_into(Report& report, std::size_t packet_size, Time now);

 private:
  struct Child {
    Report report;
    Time heard_at{};
    Time awaited_since = never;  ///< The first round that it has not answered.
    unsigned rounds_missed = 0;
  };

  [[nodiscard]] bool is_round_complete() const noexcept;
  [[nodiscard]] bool are_all_confirmed() const noexcept;
  void close_round_if_complete() noexcept;
  void choose_witness(Report& report, Time now) noexcept;
  void pass_news(Report& report, std::size_t room);

  std::vector<Child> children_;
  std::pmr::map<Position, ReceiverNews> news_;  // Not yet passed on.
  Position next_news_ = 0;
  Position witness_ = position_limit;
  PositionSet covered_;

  Duration spacing_{};
  std::optional<std::uint32_t> awaited_;  // While a round is open.
  bool round_is_unreported_ = false;
  Time due_ = never;
  Time needs_passed_at_{};
};

}  // namespace verbcast::detail
