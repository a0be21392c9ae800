#include "stream/roll_call.hpp"

namespace verbcast::detail {

void RollCall::hold(Audience::Listener last, Time until) {
  last_ = std::move(last);
  until_ = until;
}

void RollCall::forget(ReceiverId id) noexcept {
  if (last_ && last_->id == id) last_.reset();
}

std::optional<Audience::Listener> RollCall::settle(Audience& audience, std::size_t wanted,
                                                   Time now) {
  if (!last_) return std::nullopt;
  const auto& all = audience.listeners();
  const bool would_start = all.size() + 1 >= wanted;
  for (auto each = all.begin(); would_start && each != all.end();) {
    const Audience::Listener& listener = (each++)->second;
    if (listener.serial >= called_) continue;
    if (now < until_) return std::nullopt;
    audience.let_lapse(listener.id);
  }
  return std::exchange(last_, std::nullopt);
}

}  // namespace verbcast::detail
