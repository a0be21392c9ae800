#include "stream/relay/resequencer.hpp"

namespace verbcast::detail {

Resequencer::News Resequencer::note(std::uint32_t serial, Stripes stripes, Time now) noexcept {
  constexpr std::uint8_t by_any_way = 4;
  latest_ = widen(serial, latest_);
  // It is the first, or follows a long break. Or a serial was damaged, which no checksum covers.
  if (latest_ > highest_ + span || latest_ + span <= highest_) {
    held_.clear();
    seen_ = {};
    latest_ = widen(serial, first_serial + (Serial{1} << 32));
    next_ = highest_ = latest_;
  }
  while (highest_ < latest_) seen_[++highest_ % span] = 0;
  for (unsigned each = 0; each < stripe_count; ++each) {
    if (has_stripe(stripes, each)) stripes_[each] = {latest_, now};
  }
  const std::uint8_t before = seen_[latest_ % span];
  seen_[latest_ % span] |= stripes | by_any_way;
  return {before == 0, static_cast<Stripes>(stripes & ~before)};
}

// Each stripe comes in order, so a later packet in it shows that an earlier one is lost.
bool Resequencer::awaits(unsigned stripe) const noexcept {
  const Stripe& each = stripes_[stripe];
  const Serial from = std::max(next_, each.latest + 1);
  const Serial first_due = from + ((from + stripe) % stripe_count);
  return !each.is_overdue && first_due < held_.begin()->first;
}

bool Resequencer::may_pass_gap(Time now) noexcept {
  if (now == never || highest_ - std::min(highest_, held_.begin()->first) >= span / 2) return true;
  for (unsigned each = 0; each < stripe_count; ++each) {
    if (!awaits(each)) continue;
    if (now - std::max(stripes_[each].heard, std::min(waiting_since_, now)) < patience)
      return false;
    stripes_[each].is_overdue = true;
  }
  return true;
}

Time Resequencer::deadline() const noexcept {
  if (held_.empty()) return never;
  return std::max(stripes_[awaits(0) ? 0 : 1].heard, waiting_since_) + patience;
}

}  // namespace verbcast::detail
