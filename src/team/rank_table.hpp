// The other ranks of a team as this one knows them, and the streams that it has heard from them.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "stream/relay/inlet.hpp"
#include "team/terms.hpp"

namespace verbcast::detail {

/// Another rank's stream, and this rank's place in it.
class RankStream {
 public:
  RankStream(Origin from, RankInfo self, const TeamTerms& terms, ReceiverContext& context,
             StreamCounters& counters)
      : origin(from),
        stream(context, counters, terms.stream_of(from),
               static_cast<double>((self.rank + from.rank) % self.size) /
                   static_cast<double>(self.size),
               {}),
        inlet(context, stream, true) {
    stream.join_team(from.upward ? TreeShape(1) : self.tree(),
                     from.upward ? 0 : self.position_of(self.rank, from.rank));
  }

  /// The next delivery, or null. It is valid until pop().
  const Delivery* peek() {
    constexpr std::size_t deliveries_per_batch = 8;
    if (batch_.empty() && stream.has_work()) {
      batch_.reserve(deliveries_per_batch);
      stream.take(batch_);
    }
    return batch_.empty() ? nullptr : &batch_[read_];
  }
  /// Requires that peek() is not null. Call it through InboundRanks::pop().
  void pop() noexcept {
    ++taken_;
    if (++read_ < batch_.size()) return;
    batch_.clear();
    read_ = 0;
    stream.release();
  }
  /// The number of the message that peek() gives.
  [[nodiscard]] std::uint64_t taken() const noexcept { return taken_; }
  /// Lets go of the memory that an idle stream can do without.
  void trim() noexcept {
    if (!batch_.empty()) return;
    batch_ = std::vector<Delivery>();
    stream.trim();
  }

  Origin origin;
  InboundStream stream;
  Inlet inlet;  ///< Not for an upward stream, which always comes by unicast.

  // These are the transport's.
  bool unread = false;   ///< It is on the list of streams with something to read.
  bool recent = false;   ///< It is on the list of streams that have had data lately.
  std::size_t held = 0;  ///< What it counts towards TeamTerms::early_bytes(), in packets.
  Time report_due = never;

 private:
  std::vector<Delivery> batch_;
  std::size_t read_ = 0;
  std::uint64_t taken_ = 0;
};

/// A rank keeps one of these for every other, so it is small.
struct RemoteRank {
  Peer address{};
  bool left = false;
  bool given_up = false;  ///< It has left the team, or knows that the team has failed.
  // These two are by Origin::upward.
  std::array<bool, 2> awaited{};
  std::array<std::unique_ptr<RankStream>, 2> streams{};  ///< From the first packet on.
};

}  // namespace verbcast::detail
