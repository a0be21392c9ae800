#include "team/death_watch.hpp"

#include "base/errors.hpp"
#include "runtime/log.hpp"

namespace verbcast::detail {
namespace {

constexpr Duration question_gap = keepalive / 2;
constexpr unsigned most_questions = 10;
// A rank that exits without leaving may have done its part, so what is under way gets this long.
constexpr Duration grace = 5 * keepalive;

}  // namespace

void DeathWatch::suspect(std::size_t rank, Time now) {
  suspects_.emplace(rank, 0);
  next_notice_ = now;
}

bool DeathWatch::handle(std::size_t from, const Notice& notice) {
  const RankInfo self = transport_.self();
  if ((notice.flags & Notice::death) != 0) {
    if (!dead_ && notice.addressee < self.size) dead_ = notice.addressee;
    is_witness_ = is_witness_ && self.rank < from;  // One is enough.
    return true;
  }
  if ((notice.flags & Notice::liveness) == 0) return false;
  if (notice.addressee != self.rank) return true;
  // Only an answer clears a suspect. Any other packet may have left before its death.
  if ((notice.flags & Notice::question) == 0) {
    suspects_.erase(from);
  } else {
    send(from, Notice::liveness, from);
  }
  return true;
}

void DeathWatch::transmit(bool waiting, std::uint64_t progress, Time now) {
  const bool has_progressed = std::exchange(progress_, progress) != progress;
  if (!waiting || has_progressed) waiting_since_ = never;
  if (waiting) waiting_since_ = std::min(waiting_since_, now);
  if (now >= next_notice_) {
    std::erase_if(suspects_,
                  [this](const auto& each) { return transport_.inbound().rank(each.first).left; });
    for (auto& [rank, questions] : suspects_) {
      if (dead_) break;
      if (questions++ < most_questions) {
        send(rank, Notice::liveness | Notice::question, rank);
        continue;
      }
      log_line(LogLevel::info, "rank {}: rank {} has died", transport_.self().rank, rank);
      dead_ = rank;
      is_witness_ = true;
    }
    if (dead_) suspects_.clear();
    if (dead_ && is_witness_) send(std::nullopt, Notice::death, *dead_);
    next_notice_ = is_witness_ ? now + (2 * grace) : suspects_.empty() ? never : now + question_gap;
  }
  if (dead_ && waiting && now - waiting_since_ >= grace) {
    throw make_error(Status::closed,
                     "rank {} has died: its process has ended, or its host no longer answers",
                     *dead_);
  }
}

Time DeathWatch::deadline() const noexcept {
  return std::min(next_notice_, dead_ && waiting_since_ != never ? waiting_since_ + grace : never);
}

void DeathWatch::send(std::optional<std::size_t> to, std::uint8_t flags, std::size_t addressee) {
  transport_.send_notice(to, {transport_.terms().stream_of({transport_.self().rank}), flags,
                              static_cast<std::uint32_t>(addressee)});
}

}  // namespace verbcast::detail
