// The other ranks of a team, as this one knows them.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "stream/receive/inbound_stream.hpp"
#include "team/terms.hpp"

namespace verbcast::detail {

class RemoteRank {
 public:
  RemoteRank(std::size_t number, ReceiverContext& context, StreamId id, double jitter)
      : rank(number), stream(context, id, jitter, {}) {
    constexpr std::size_t deliveries_per_batch = 8;  // Few, since every rank has a batch.
    batch_.reserve(deliveries_per_batch);
    stream.on_verdict({Verdict::Kind::welcome, context.id, first_sequence, 0});
    stream.take(batch_);  // Only `started`, which is no news here.
    batch_.clear();
  }

  /// The next delivery of its stream, or null. It is valid until pop().
  const Delivery* peek() {
    if (batch_.empty() && stream.has_work()) stream.take(batch_);
    return batch_.empty() ? nullptr : &batch_[read_];
  }
  /// Requires that peek() is not null. Call it through TeamTransport::pop().
  void pop() noexcept {
    ++taken_;
    if (++read_ < batch_.size()) return;
    batch_.clear();
    read_ = 0;
    stream.release();
  }

  /// The number of the message that peek() gives.
  [[nodiscard]] std::uint64_t taken() const noexcept { return taken_; }

  void note(const Notice& notice) noexcept {
    given_up = given_up || (notice.flags & Notice::failed) != 0;
    if (notice.collectives <= collectives_) return;
    collectives_ = notice.collectives;
    messages_ = notice.messages;
  }
  /// Whether a notice shows that the rank has gone past that collective, and its stream holds
  /// nothing more from before then.
  [[nodiscard]] bool sent_nothing_for(std::uint64_t collective) const noexcept {
    return collectives_ > collective && taken_ >= messages_;
  }

  std::size_t rank;
  InboundStream stream;
  std::optional<Peer> address{};
  bool unread = false;    ///< It is on the transport's list of ranks with something to read.
  bool given_up = false;  ///< It has left the team, or knows that the team has failed.
  // Where a CollectiveQueue stands in its stream. Otherwise the next message is a preface.
  bool within_data = false;
  std::uint64_t bytes_for_others = 0;

 private:
  std::vector<Delivery> batch_;
  std::size_t read_ = 0;
  std::uint64_t taken_ = 0;
  // From its latest notice.
  std::uint64_t collectives_ = 0;
  std::uint64_t messages_ = 0;
};

class RankTable {
 public:
  RankTable(RankInfo self, const TeamTerms& terms, ReceiverContext& context) : self_(self) {
    for (std::size_t rank = 0; rank < self.size; ++rank) {
      const double jitter =
          static_cast<double>((self.rank + rank) % self.size) / static_cast<double>(self.size);
      if (rank != self.rank) others_.emplace_back(rank, context, terms.stream_of(rank), jitter);
    }
  }

  /// Null unless that is another rank of the team. Every rank from the wire goes through here.
  [[nodiscard]] RemoteRank* find(std::uint64_t rank) noexcept {
    return rank < self_.size && rank != self_.rank ? &(*this)[rank] : nullptr;
  }
  /// Requires another rank of the team.
  RemoteRank& operator[](std::size_t rank) noexcept {
    return others_[rank - (rank > self_.rank ? 1 : 0)];
  }
  [[nodiscard]] std::deque<RemoteRank>& all() noexcept { return others_; }

 private:
  RankInfo self_;
  std::deque<RemoteRank> others_;
};

}  // namespace verbcast::detail
