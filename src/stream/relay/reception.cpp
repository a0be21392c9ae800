#include "stream/relay/reception.hpp"

namespace verbcast::detail {
namespace {

// Multicast must have worked for so long before the relay ends.
constexpr Duration probation = std::chrono::seconds(1);
constexpr Duration repeat_interval = std::chrono::milliseconds(20);

}  // namespace

bool Reception::is_dead_after_miss(Misses& way, unsigned enough, Time now) const noexcept {
  way.first = std::min(way.first, now);
  return ++way.count >= enough && now - way.first >= patience_;
}

void Reception::note_return(std::size_t size, Time now) noexcept {
  largest_multicast_ = std::max(largest_multicast_, static_cast<std::uint16_t>(size));
  multicast_back_at_ = std::min(multicast_back_at_, now);
  note_stripes_missed(both_stripes, now);
  if (!hears_multicast_ && (!has_lost_multicast_ || now - multicast_back_at_ >= probation))
    hears_multicast_ = has_news_ = true;
  // One that gets its packets in pieces returns only when a whole one has come.
  has_news_ = has_news_ || (hears_multicast_ && now - last_told_ >= probation);
}

bool Reception::note_heartbeat(std::uint32_t serial, bool by_multicast, Time now) noexcept {
  const bool is_first = !latest_heartbeat_;
  if (latest_heartbeat_ && !precedes(*latest_heartbeat_, serial)) return false;
  latest_heartbeat_ = serial;
  if (by_multicast) return true;
  // Before the first, a team's data may well have come by multicast.
  const bool is_dead = is_dead_after_miss(multicast_, 6, now);
  if (!is_dead && !(is_first && expects_keepalives_)) return true;
  has_lost_multicast_ = has_lost_multicast_ || (is_dead && hears_multicast_);
  has_news_ = has_news_ || hears_multicast_;
  hears_multicast_ = false;
  multicast_back_at_ = never;
  return true;
}

void Reception::note_answer(Time now) noexcept {
  last_heard_ = now;
  in_doubt_ = true;
  note_stripes_missed(both_stripes, now);
}

void Reception::note_relayed(Stripes stripes, Time now) noexcept {
  last_heard_ = now;
  in_doubt_ = false;
  for (unsigned each = 0; each < stripe_count; ++each) {
    if (has_stripe(stripes, each)) stripes_[each] = {};
  }
  starved_ &= both_stripes ^ stripes;
  note_stripes_missed(both_stripes ^ stripes, now);
}

void Reception::note_stripes_missed(Stripes stripes, Time now) noexcept {
  for (unsigned each = 0; relayed_ && each < stripe_count; ++each) {
    if (!has_stripe(stripes, each) || !is_dead_after_miss(stripes_[each], 10, now)) continue;
    has_news_ = has_news_ || !has_stripe(starved_, each);
    starved_ |= only_stripe(each);
  }
}

void Reception::note_route(const Route& route, Time now) noexcept {
  has_news_ = true;
  last_heard_ = std::min(last_heard_, now);
  if (std::exchange(route_, route.version) == route.version) return;
  relayed_ = route.relayed;
  starved_ = 0;
  stripes_ = {};
}

// The longer the sender has not answered, the less often it is asked.
Time Reception::call_due() const noexcept {
  if (last_heard_ == never || (!in_doubt_ && !expects_keepalives_)) return never;
  const Duration unanswered = last_told_ - last_heard_;
  if (!expects_keepalives_ && unanswered > probation) return never;
  return std::max(last_heard_ + (in_doubt_ ? repeat_interval : keepalive + patience_),
                  last_told_ + std::clamp(unanswered / 4, repeat_interval, probation));
}

Time Reception::deadline() const noexcept {
  if (has_news_) return {};
  const bool is_unheeded = (!hears_multicast_ && !relayed_) || starved_ != 0;
  const bool is_heard = last_told_ - last_heard_ < probation;
  return std::min(call_due(), is_unheeded && is_heard ? last_told_ + repeat_interval : never);
}

Reach Reception::tell(Time now) noexcept {
  const bool hears_nothing = expects_keepalives_ && now - last_heard_ >= keepalive + patience_;
  const Reach reach{.route = route_,
                    .asks_for_heartbeat = in_doubt_ || hears_nothing,
                    .hears_multicast = hears_multicast_,
                    .largest_multicast = std::exchange(largest_multicast_, 0),
                    .starved = starved_};
  has_news_ = false;
  last_told_ = now;
  return reach;
}

}  // namespace verbcast::detail
