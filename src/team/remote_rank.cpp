#include "team/remote_rank.hpp"

namespace verbcast::detail {

RemoteRank::RemoteRank(std::size_t number, ReceiverContext& context, StreamId stream, double spread)
    : rank(number), follower(context, stream, spread, {}) {
  constexpr std::size_t deliveries_per_batch = 8;
  batch_.reserve(deliveries_per_batch);
  follower.on_verdict({Verdict::Kind::welcome, context.id, first_sequence, 0});
  follower.take(batch_);  // Only `started`, which is no news here.
  batch_.clear();
}

const Delivery* RemoteRank::peek() {
  if (batch_.empty() && follower.has_work()) follower.take(batch_);
  return batch_.empty() ? nullptr : &batch_[read_];
}

void RemoteRank::pop() noexcept {
  ++taken_;
  if (++read_ < batch_.size()) return;
  batch_.clear();
  read_ = 0;
  follower.let_go();
}

void RemoteRank::note(const Notice& notice) noexcept {
  given_up = given_up || (notice.flags & Notice::failed) != 0;
  if (notice.collectives <= collectives_) return;
  collectives_ = notice.collectives;
  messages_ = notice.messages;
}

}  // namespace verbcast::detail
