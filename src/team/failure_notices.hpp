// Makes a team fail at every rank or at none. A rank that fails tells the others until each has
// answered. A rank that waits long for a root asks how far that has come, which shows whether the
// two have named different roots.
#pragma once

#include "team/collective_queue.hpp"

namespace verbcast::detail {

class FailureNotices {
 public:
  FailureNotices(TeamTransport& transport, const CollectiveQueue& queue) noexcept
      : transport_(transport), queue_(queue) {}

  [[nodiscard]] const std::optional<Error>& error() const noexcept { return error_; }
  /// Requires that there is no error yet.
  void fail(const Error& cause);
  /// As fail(), where transmit() will not follow.
  void abort(const Error& cause);

  void handle(RemoteRank& from, const Notice& notice);
  void transmit(Time now);
  [[nodiscard]] Time deadline() const noexcept { return questions_due_; }
  void close() {
    if (error_) send(nullptr);
  }

 private:
  /// To one rank, or with null to all.
  void send(const RemoteRank* to, std::uint8_t flags = 0);

  TeamTransport& transport_;
  const CollectiveQueue& queue_;
  std::optional<Error> error_;
  std::string reason_for_others_;
  Time questions_due_ = never;
  Duration question_gap_{};
  std::uint64_t questions_about_ = 0;  // The collective for which the timer runs.
};

}  // namespace verbcast::detail
