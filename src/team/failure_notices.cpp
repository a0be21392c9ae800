#include "team/failure_notices.hpp"

#include "runtime/log.hpp"

namespace verbcast::detail {

void FailureNotices::fail(const Error& cause) {
  const std::size_t rank = transport_.self().rank;
  log_line(LogLevel::info, "rank {}: the team has failed: {}", rank, cause.what());
  error_ = cause;
  if (reason_for_others_.empty()) {
    reason_for_others_ = fmt::format("rank {} has failed: {}", rank, cause.what())
                             .substr(0, Notice::max_reason_size);
  }
  questions_due_ = never;
  send(nullptr);
}

void FailureNotices::abort(const Error& cause) {
  if (!error_) fail(cause);
  constexpr int copies = 3;  // This rank will not be there to repeat it.
  for (int copy = 0; copy < copies; ++copy) {
    for (const RemoteRank& each : transport_.ranks().all()) send(&each);
  }
}

void FailureNotices::handle(RemoteRank& from, const Notice& notice) {
  from.note(notice);
  if ((notice.flags & Notice::failed) != 0 && !error_) {
    reason_for_others_ = notice.reason;
    fail({(notice.flags & Notice::disagreed) != 0 ? Status::invalid_argument : Status::closed,
          notice.reason});
  }
  const bool asked =
      (notice.flags & Notice::question) != 0 && notice.addressee == transport_.self().rank;
  // A root that is merely late has nothing to say.
  if (asked && (error_ || queue_.prefaced() >= notice.collectives)) send(&from);
}

// Questions back off to one a second, since a root may compute for hours, and a rank may be dead.
void FailureNotices::transmit(Time now) {
  RankTable& ranks = transport_.ranks();
  const std::optional<std::size_t> root = error_ ? std::nullopt : queue_.awaited_root();
  const bool must_tell = error_ && !std::ranges::all_of(ranks.all(), &RemoteRank::given_up);
  const bool is_new_wait =
      std::exchange(questions_about_, queue_.completed()) != queue_.completed();
  if (!root && !must_tell) {
    questions_due_ = never;
  } else if (questions_due_ == never || is_new_wait) {
    question_gap_ = must_tell ? keepalive / 10 : keepalive;
    questions_due_ = now + question_gap_;
  } else if (now >= questions_due_) {
    if (root) send(&ranks[*root], Notice::question);
    for (const RemoteRank& each : ranks.all()) {
      if (must_tell && !each.given_up) send(&each, Notice::question);
    }
    question_gap_ = std::min<Duration>(2 * question_gap_, std::chrono::seconds(1));
    questions_due_ = now + question_gap_;
  }
}

void FailureNotices::send(const RemoteRank* to, std::uint8_t flags) {
  const std::size_t rank = transport_.self().rank;
  if (error_) flags |= Notice::failed;
  if (error_ && error_->status() == Status::invalid_argument) flags |= Notice::disagreed;
  transport_.send_notice(
      to, {transport_.terms().stream_of(rank), flags,
           static_cast<std::uint32_t>(to != nullptr ? to->rank : rank), queue_.prefaced(),
           transport_.sender().window().messages(), reason_for_others_});
}

}  // namespace verbcast::detail
