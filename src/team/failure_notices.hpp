// Makes a team fail at every rank or at none. Notices travel between neighbours in the tree of rank
// 0, so that nobody hears from everybody.
//
// A rank that fails tells its neighbours until each has answered. A rank that waits long tells its
// parent what for: if any two ranks are in different collectives, some such pair is.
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

  void handle(std::size_t from, const Notice& notice);
  void transmit(Time now);
  [[nodiscard]] Time deadline() const noexcept { return questions_due_; }
  void close();

 private:
  void note_failure(const Error& cause);
  /// Fails if the child is in another collective than ours. False if that cannot be told yet.
  bool compare(std::size_t child, const Notice& notice);
  /// The neighbours that have not answered. Those of a rank that has left take its place.
  [[nodiscard]] std::vector<std::size_t> uninformed() const;
  /// To one rank, or with none to all.
  void send(std::optional<std::size_t> to, std::uint8_t flags = 0);

  TeamTransport& transport_;
  const CollectiveQueue& queue_;
  std::optional<Error> error_;
  std::string reason_for_others_;
  bool all_informed_ = false;
  Time questions_due_ = never;
  Duration question_gap_{};
  std::uint64_t questions_about_ = 0;  // The collective for which the timer runs.
  std::uint64_t agreed_ = 0;           // The parent has no quarrel with the collectives below this.
};

}  // namespace verbcast::detail
