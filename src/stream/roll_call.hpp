// Makes sure that a stream starts only with receivers that are alive.
#pragma once

#include <optional>

#include "stream/audience.hpp"

namespace verbcast::detail {

/// A receiver that was killed and started again is in the audience twice, under two ids. So the
/// receiver that would complete the audience is held back, until every other has answered a
/// heartbeat that the latest to come has heard too. Those were alive at the same moment.
class RollCall {
 public:
  /// For each hello before the start: the first packet that its receiver heard.
  void note_arrival(Serial first_heard) noexcept { called_ = std::max(called_, first_heard); }
  /// Receivers that have not answered by `until` are evicted.
  void hold(Audience::Listener last, Time until);
  /// The receiver that is held back has left.
  void forget(ReceiverId id) noexcept;
  [[nodiscard]] bool is_pending() const noexcept { return last_.has_value(); }

  /// Gives the receiver that was held back, once all have answered or there is room for it anyway.
  std::optional<Audience::Listener> settle(Audience& audience, std::size_t wanted, Time now);

 private:
  Serial called_ = 0;
  std::optional<Audience::Listener> last_;
  Time until_{};
};

}  // namespace verbcast::detail
