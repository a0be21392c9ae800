#pragma once

#include "transfer/send/members.hpp"

namespace verbcast::transfer {

/// Defers receivers whose link or disk is far slower than most others'.
///
/// While they set the pace, the others' paths show that they have room, but not how much. So the
/// suspects are set aside on trial, and stay so only if the stream then goes twice as fast.
class StragglerWatch {
 public:
  explicit StragglerWatch(Members& members) noexcept : members_(members) {}

  /// `sent` counts the stream's bytes so far, and `left` those still to come in this round.
  void look(std::uint64_t sent, std::uint64_t left, Time now);

 private:
  struct Suspect {
    Member* member;
    const char* what;  ///< "link" or "disk".
    double rate;       ///< The stream's, or the disk's, which takes the stream in bursts.
  };

  /// Those that have limited the stream to `rate` at each of the last looks.
  std::vector<Suspect> find_suspects(double rate);
  void end_trial(double rate, Time now);

  Members& members_;
  Time looked_at_{};
  std::uint64_t sent_ = 0;
  std::vector<Suspect> on_trial_;
  unsigned trial_looks_ = 0;
  double rate_before_ = 0;
  Time next_trial_{};
  Duration pause_after_acquittal_ = std::chrono::seconds(10);
};

}  // namespace verbcast::transfer
