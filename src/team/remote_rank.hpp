// Another rank of a team, as this one knows it.
#pragma once

#include <optional>
#include <vector>

#include "stream/follower.hpp"
#include "team/notice.hpp"

namespace verbcast::detail {

class RemoteRank {
 public:
  /// `spread` is Follower's `chance`.
  RemoteRank(std::size_t number, ReceiverContext& context, StreamId stream, double spread);

  /// The next that its stream delivers, or null. It is valid until pop().
  const Delivery* peek();
  /// Requires that peek() is not null.
  void pop() noexcept;

  void note(const Notice& notice) noexcept;
  /// Whether a notice shows that the rank has gone past that collective, and its stream holds
  /// nothing more from before then.
  [[nodiscard]] bool sent_nothing_for(std::uint64_t collective) const noexcept {
    return collectives_ > collective && taken_ >= messages_;
  }

  std::size_t rank;
  Follower follower;
  std::optional<Peer> address{};
  bool within_part = false;  ///< Its next message is a collective's data, and not a preface.
  bool unread = false;       ///< It is on the team's list of ranks with something to read.
  bool given_up = false;     ///< It has left the team, or knows that the team has failed.

 private:
  std::vector<Delivery> batch_;
  std::size_t read_ = 0;
  std::uint64_t taken_ = 0;
  std::uint64_t collectives_ = 0;  // These two are from its latest notice.
  std::uint64_t messages_ = 0;
};

}  // namespace verbcast::detail
