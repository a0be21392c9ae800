// Which receivers may join a stream, and when it has enough of them to start.
#pragma once

#include <optional>

#include "stream/send/receiver_table.hpp"

namespace verbcast::detail {

/// A receiver that was killed and started again is in the table twice, under two ids. So before the
/// start there is a roll call: the receiver that would complete the set is held back, until every
/// other has answered a heartbeat that the latest to come has heard too. All of those were alive at
/// the same moment.
class Admission {
 public:
  Admission(const SenderOptions& options, ReceiverTable& receivers) noexcept
      : receivers_(receivers),
        min_receivers_(options.min_receivers),
        max_receivers_(options.max_receivers),
        started_(options.min_receivers == 0) {}

  [[nodiscard]] bool started() const noexcept { return started_; }
  [[nodiscard]] bool is_calling_roll() const noexcept { return held_.has_value(); }

  /// The receivers that have yet to come before the start.
  [[nodiscard]] std::size_t awaited() const noexcept {
    return started_ ? 0 : min_receivers_ - std::min(min_receivers_, receivers_.size());
  }

  /// For a transfer. From now on, the stream starts with `least` receivers, and has places for
  /// `most` that answer: one that has died keeps nobody out until its deadline.
  void set_limits(std::size_t least, std::size_t most) noexcept;

  /// For a hello. False if the receiver is refused, or must say hello again later. `first_heard`
  /// is the first packet that it heard.
  bool has_place_for(ReceiverId id, Serial first_heard, bool stream_ended);
  /// `spacing` is that of reports.
  void admit(RosterEntry member, Branch branch, Serial first_heard, Duration spacing, Time now);
  /// Ends the roll call, if all have answered or its time is up. `next` is the next packet.
  void poll(Serial next, Time now);
  /// A receiver that is not in the table has left.
  void forget(ReceiverId id) noexcept;

 private:
  void welcome_held(Time now);

  struct Held {
    RosterEntry member;
    Branch branch;
  };

  ReceiverTable& receivers_;
  std::size_t min_receivers_;
  std::size_t max_receivers_;
  bool started_;
  bool counts_silent_ = true;
  Serial must_have_heard_ = 0;
  std::optional<Held> held_;
  Duration roll_call_length_{};
  Time roll_call_ends_{};
  bool all_welcomed_ = false;
};

}  // namespace verbcast::detail
