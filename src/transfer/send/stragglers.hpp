#pragma once

#include "transfer/send/members.hpp"

namespace verbcast::transfer {

/// Sets aside receivers whose link or disk is far slower than most others'. They then take a later
/// round at their own pace, so it must be clear that the others gain by it.
class StragglerWatch {
 public:
  explicit StragglerWatch(Members& members) noexcept : members_(members) {}

  /// `arrived` counts the bytes so far, and `left` those still to come in this round.
  void look(std::uint64_t arrived, std::uint64_t left, Time now);

 private:
  Members& members_;
  Time looked_at_{};
  std::uint64_t arrived_ = 0;
};

}  // namespace verbcast::transfer
