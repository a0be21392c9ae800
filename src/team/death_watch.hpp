// Tells a dead rank from one that is stopped or busy, and fails a team that would wait for it.
#pragma once

#include <map>

#include "team/transport.hpp"

namespace verbcast::detail {

/// Silence proves nothing, since a rank may stand in a debugger for hours. The evidence is a broken
/// lifeline (see Lifelines). That may be the network's doing, so the neighbour who sees it asks the
/// rank first; and if no answer comes, it tells all.
class DeathWatch {
 public:
  explicit DeathWatch(TeamTransport& transport) noexcept : transport_(transport) {}

  void suspect(std::size_t rank, Time now);
  /// Returns whether the notice was the watch's own.
  bool handle(std::size_t from, const Notice& notice);
  /// `progress` changes whenever something completes. Throws Error once a rank is dead, and this
  /// one has been `waiting` in vain for a while.
  void transmit(bool waiting, std::uint64_t progress, Time now);
  [[nodiscard]] Time deadline() const noexcept;

 private:
  void send(std::optional<std::size_t> to, std::uint8_t flags, std::size_t addressee);

  TeamTransport& transport_;
  std::map<std::size_t, unsigned> suspects_;  // With the questions that each has had.
  std::optional<std::size_t> dead_;
  bool is_witness_ = false;  // This rank repeats the news.
  Time next_notice_ = never;
  Time waiting_since_ = never;
  std::uint64_t progress_ = 0;
};

}  // namespace verbcast::detail
