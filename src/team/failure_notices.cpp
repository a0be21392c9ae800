#include "team/failure_notices.hpp"

#include "base/errors.hpp"
#include "runtime/log.hpp"

namespace verbcast::detail {
namespace {

std::string describe(Collective::Kind kind, std::uint64_t number, std::uint64_t argument) {
  const std::string name = fmt::format("{} {}", name_of(kind), number);
  if (kind == Collective::Kind::broadcast) return fmt::format("{} from rank {}", name, argument);
  return kind == Collective::Kind::allgather ? fmt::format("{} of {} bytes", name, argument) : name;
}

}  // namespace

void FailureNotices::fail(const Error& cause) {
  reason_for_others_ = fmt::format("rank {} has failed: {}", transport_.self().rank, cause.what())
                           .substr(0, Notice::max_reason_size);
  note_failure(cause);
  send(std::nullopt);
}

void FailureNotices::note_failure(const Error& cause) {
  log_line(LogLevel::info, "rank {}: the team has failed: {}", transport_.self().rank,
           cause.what());
  error_ = cause;
  questions_due_ = {};
  question_gap_ = keepalive / 20;
}

void FailureNotices::abort(const Error& cause) {
  if (!error_) fail(cause);
  constexpr int copies = 3;  // This rank will not be there to repeat it.
  for (int copy = 0; copy < copies; ++copy) close();
}

void FailureNotices::close() {
  if (!error_) return;
  const std::vector<std::size_t> ranks = uninformed();
  for (const std::size_t each : ranks) send(each);
  if (!ranks.empty()) send(std::nullopt);
}

void FailureNotices::handle(std::size_t from, const Notice& notice) {
  if ((notice.flags & Notice::failed) != 0) {
    transport_.inbound().rank(from).given_up = true;
    if (!error_) {
      reason_for_others_ = notice.reason;
      const bool disagreed = (notice.flags & Notice::disagreed) != 0;
      note_failure({disagreed ? Status::invalid_argument : Status::closed, notice.reason});
    }
  }
  if (notice.addressee != transport_.self().rank) return;
  if ((notice.flags & Notice::question) == 0) {
    if (notice.collective >= queue_.completed()) agreed_ = queue_.completed() + 1;
  } else if (error_ || compare(from, notice)) {
    send(from);
  }
}

// Once we are past that collective, any difference shows in the data that one of us has sent.
bool FailureNotices::compare(std::size_t child, const Notice& notice) {
  const Collective* const ours = queue_.current();
  if (notice.collective < queue_.completed()) return true;
  if (notice.collective > queue_.completed() || ours == nullptr) return false;
  const Collective::Kind kind{notice.kind};
  if (kind != ours->kind || notice.argument != ours->argument) {
    fail(make_error(Status::invalid_argument, "rank {} is in {}, and rank {} in {}; {}", child,
                    describe(kind, notice.collective, notice.argument), transport_.self().rank,
                    describe(ours->kind, notice.collective, ours->argument), same_collectives));
  }
  return true;
}

std::vector<std::size_t> FailureNotices::uninformed() const {
  const RankInfo self = transport_.self();
  std::vector<std::size_t> ranks;
  // Each with the rank from which it was reached.
  std::vector<std::pair<std::size_t, std::size_t>> passed{{self.rank, self.rank}};
  while (!passed.empty()) {
    const auto [rank, before] = passed.back();
    passed.pop_back();
    for (const std::size_t each : self.neighbours_of(rank)) {
      const RemoteRank& neighbour = transport_.inbound().rank(each);
      if (each == before) continue;
      if (neighbour.left) passed.emplace_back(each, rank);
      if (!neighbour.given_up) ranks.push_back(each);
    }
  }
  return ranks;
}

// Questions back off to one a second, since a parent may compute for hours, or be dead.
void FailureNotices::transmit(Time now) {
  const RankInfo self = transport_.self();
  const bool is_new_wait =
      std::exchange(questions_about_, queue_.completed()) != queue_.completed();
  const bool must_ask = error_ ? !all_informed_
                               : self.rank != 0 && queue_.current() != nullptr &&
                                     queue_.completed() >= std::max<std::uint64_t>(agreed_, 1);
  if (!must_ask) {
    questions_due_ = never;
    return;
  }
  if (!error_ && (questions_due_ == never || is_new_wait)) {
    question_gap_ = keepalive;
    questions_due_ = now + question_gap_;
  }
  if (now < questions_due_) return;
  const std::vector<std::size_t> ranks =
      error_ ? uninformed() : std::vector{self.parent_of(self.rank)};
  for (const std::size_t each : ranks) send(each, Notice::question);
  all_informed_ = ranks.empty();
  // A neighbour that is dead or stopped passes nothing on.
  if (error_ && !all_informed_ && question_gap_ >= keepalive) send(std::nullopt);
  question_gap_ = std::min<Duration>(2 * question_gap_, std::chrono::seconds(1));
  questions_due_ = all_informed_ ? never : now + question_gap_;
}

void FailureNotices::send(std::optional<std::size_t> to, std::uint8_t flags) {
  const std::size_t rank = transport_.self().rank;
  if (error_) flags |= Notice::failed;
  if (error_ && error_->status() == Status::invalid_argument) flags |= Notice::disagreed;
  const Collective* const current = queue_.current();
  transport_.send_notice(
      to, {transport_.terms().stream_of({rank}), flags,
           static_cast<std::uint32_t>(to.value_or(rank)), queue_.completed(),
           current != nullptr ? static_cast<std::uint8_t>(current->kind) : std::uint8_t{0},
           current != nullptr ? current->argument : 0, reason_for_others_});
}

}  // namespace verbcast::detail
