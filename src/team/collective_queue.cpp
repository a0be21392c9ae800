#include "team/collective_queue.hpp"

#include "base/errors.hpp"

namespace verbcast::detail {
namespace {

auto* receive_from(auto& step, Origin origin) noexcept {
  const auto found =
      std::ranges::lower_bound(step.receives, origin, {}, &Collective::Receive::origin);
  return found != step.receives.end() && found->origin == origin && !found->done ? &*found
                                                                                 : nullptr;
}

}  // namespace

void CollectiveQueue::advance(Time now) {
  while (!queue_.empty()) {
    if (!advance_step(queue_.front().steps[step_], now)) return;
    const bool is_last = step_ + 1 == queue_.front().steps.size();
    if (is_last && transport_.is_flowing()) return;
    step_has_begun_ = false;
    begun_ = received_ = 0;
    step_ = is_last ? 0 : step_ + 1;
    if (!is_last) continue;
    if (std::exchange(degrading_, false) && !degraded_at_) degraded_at_ = Ticket{completed_};
    ++completed_;
    queue_.pop_front();
  }
  transport_.send_streams(now);
  transport_.inbound().for_each_unread([this](RankStream& from) { reject_stray(from); });
}

bool CollectiveQueue::advance_step(Collective::Step& step, Time now) {
  InboundRanks& inbound = transport_.inbound();
  if (!std::exchange(step_has_begun_, true)) {
    for (const Collective::Receive& each : step.receives) inbound.set_awaited(each.origin, true);
    // Until the next multicast, the reports that come are of the last one, at its share.
    if (std::ranges::count(step.sends, false, &Collective::Send::upward) > 0)
      transport_.set_share(step.share);
  }
  inbound.for_each_unread([this](RankStream& from) { read(from); });
  append(step);
  transport_.send_streams(now);
  return step.sends.empty() && received_ == step.receives.size();
}

// A root that has begun counts half. By completions alone, roots would start and end in waves, and
// leave the link idle in between.
bool CollectiveQueue::has_turn() const noexcept {
  const Collective::Step& step = steps_left().front();
  return 2 * step.turn < begun_ + received_ + step.roots_at_once;
}

bool CollectiveQueue::can_append() const noexcept {
  if (queue_.empty()) return false;
  const Collective::Step& step = steps_left().front();
  if (step.sends.empty() || !has_turn()) return false;
  const Collective::Send& send = step.sends.front();
  return transport_.has_room_for(send.upward,
                                 send.begun ? send.rest.size() : encoded_size(Preface{}));
}

void CollectiveQueue::append(Collective::Step& step) {
  while (can_append() && transport_.wants_chunks(step.sends.front().upward)) {
    Collective::Send& send = step.sends.front();
    if (std::exchange(send.begun, true)) {
      transport_.append_chunk(send.upward, send.rest);
    } else {
      // Only what all ranks hear may say so, since they must agree on it.
      const bool degraded = !send.upward && transport_.has_relayed();
      degrading_ = degrading_ || degraded;
      const Preface preface{queue_.front().kind, degraded, static_cast<std::uint32_t>(completed_),
                            send.rest.size()};
      transport_.sender(send.upward).append(encode(preface), false);
    }
    if (send.rest.empty()) step.sends.erase(step.sends.begin());
  }
}

void CollectiveQueue::read(RankStream& from) {
  if (Collective::Receive* const receive = receive_from(queue_.front().steps[step_], from.origin)) {
    if (!fill(*receive, from)) return;
    receive->done = true;
    ++received_;
    transport_.inbound().set_awaited(from.origin, false);
  }
  reject_stray(from);
}

bool CollectiveQueue::fill(Collective::Receive& receive, RankStream& from) {
  while (!receive.begun || !receive.rest.empty()) {
    const Delivery* const delivery = from.peek();
    if (delivery == nullptr) return false;
    const bool is_preface = !receive.begun;
    accept(receive, *delivery);
    transport_.inbound().pop(from);
    begun_ += is_preface ? 1 : 0;
    if (is_preface) transport_.receive_into(from, receive.rest);
  }
  from.stream.recall();
  return true;
}

void CollectiveQueue::accept(Collective::Receive& receive, const Delivery& delivery) {
  if (delivery.kind == Delivery::Kind::lost)
    throw make_error(Status::closed, "rank {} has left the team", receive.origin.rank);
  if (delivery.kind != Delivery::Kind::message) throw broken_protocol(receive.origin.rank);
  const Bytes message = delivery.payload;
  if (std::exchange(receive.begun, true)) {
    if (message.size() > receive.rest.size()) throw broken_protocol(receive.origin.rank);
    settle_chunk(message, receive.rest.data());
    receive.rest = receive.rest.subspan(message.size());
    return;
  }
  const std::optional<Preface> preface = decode<Preface>(message);
  if (!preface) throw broken_protocol(receive.origin.rank);
  degrading_ = degrading_ || preface->degraded;
  const Collective::Kind kind = queue_.front().kind;
  if (preface->kind == kind && preface->size == receive.rest.size() &&
      preface->number == static_cast<std::uint32_t>(completed_))
    return;
  throw make_error(Status::invalid_argument,
                   "rank {} sent {} bytes for {} {}, where rank {} awaits {} bytes for {} {}",
                   receive.origin.rank, preface->size, name_of(preface->kind), preface->number,
                   transport_.self().rank, receive.rest.size(), name_of(kind), completed_);
}

// The present step has taken all that it can. So what is left is for a later step or collective.
void CollectiveQueue::reject_stray(RankStream& from) const {
  const Delivery* const next = from.peek();
  const auto preface = next != nullptr ? decode<Preface>(next->payload) : std::nullopt;
  if (!preface) return;
  const std::uint64_t number = widen(preface->number, completed_);
  const auto awaits_it = [&](const Collective::Step& step) {
    return preface->kind == queue_.front().kind && receive_from(step, from.origin) != nullptr;
  };
  if (number > completed_ ||
      (number == completed_ && (queue_.empty() || std::ranges::any_of(steps_left(), awaits_it))))
    return;
  throw make_error(Status::invalid_argument,
                   "rank {} sent {} bytes for {} {}, where rank {} awaits nothing from it; {}",
                   from.origin.rank, preface->size, name_of(preface->kind), preface->number,
                   transport_.self().rank, same_collectives);
}

std::span<const Collective::Step> CollectiveQueue::steps_left() const noexcept {
  if (queue_.empty()) return {};
  return std::span(queue_.front().steps).subspan(step_);
}

std::span<const Collective::Receive> CollectiveQueue::receives() const noexcept {
  if (queue_.empty()) return {};
  return steps_left().front().receives;
}

// A rank that awaits its turn must see it come.
Time CollectiveQueue::coalesce_until() const noexcept {
  if (queue_.empty() || !has_turn()) return {};
  return transport_.inbound().coalesce_until();
}

}  // namespace verbcast::detail
