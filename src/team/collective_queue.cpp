#include "team/collective_queue.hpp"

#include "base/errors.hpp"

namespace verbcast::detail {
namespace {

constexpr const char* same_root = "all ranks must start the same collectives with the same roots";

}  // namespace

void CollectiveQueue::advance(Time now) {
  do {
    if (!queue_.empty()) append(queue_.front().steps[step_]);
    transport_.send_stream(now);
  } while (!queue_.empty() && complete_step() && !queue_.empty());
  if (queue_.empty()) reject_strays();
}

bool CollectiveQueue::can_append() const noexcept {
  if (queue_.empty() || steps_left().front().sends.empty()) return false;
  const Collective::Send& send = steps_left().front().sends.front();
  return transport_.sender().has_room_for(
      send.begun ? transport_.next_chunk(send.rest.size()) : encoded_size(Preface{}), false);
}

void CollectiveQueue::append(Collective::Step& step) {
  transport_.sender().set_share(step.share);
  while (can_append() && transport_.wants_chunks()) {
    Collective::Send& send = step.sends.front();
    if (std::exchange(send.begun, true)) {
      transport_.append_chunk(send.rest);
    } else {
      degrading_ = degrading_ || transport_.is_by_unicast();
      const Preface preface{queue_.front().kind, degrading_, static_cast<std::uint32_t>(completed_),
                            send.rest.size(), send.to};
      transport_.sender().append(encode(preface), false);
    }
    if (send.rest.empty()) step.sends.erase(step.sends.begin());
  }
}

bool CollectiveQueue::complete_step() {
  Collective::Step& step = queue_.front().steps[step_];
  std::erase_if(step.receives, [this](Collective::Receive& each) { return fill(each); });
  reject_strays();
  if (!step.sends.empty() || !step.receives.empty()) return false;
  if (step_ + 1 < queue_.front().steps.size()) {
    ++step_;
    return true;
  }
  if (transport_.is_flowing()) return false;
  if (std::exchange(degrading_, false) && !degraded_at_) degraded_at_ = Ticket{completed_};
  ++completed_;
  queue_.pop_front();
  step_ = 0;
  transport_.sender().set_share(1);
  return true;
}

bool CollectiveQueue::fill(Collective::Receive& receive) {
  RemoteRank& from = transport_.ranks()[receive.rank];
  while (!receive.begun || !receive.rest.empty()) {
    const Delivery* const delivery = peek(from);
    if (delivery == nullptr) {
      if (receive.begun || !from.sent_nothing_for(completed_)) return false;
      throw make_error(Status::invalid_argument,
                       "rank {} sent nothing for {} {}, where rank {} awaits {} bytes; {}",
                       receive.rank, name_of(queue_.front().kind), completed_,
                       transport_.self().rank, receive.rest.size(), same_root);
    }
    const bool is_preface = !receive.begun;
    accept(receive, *delivery);
    transport_.pop(from);
    if (is_preface) transport_.receive_into(from, receive.rest);
    from.within_data = !receive.rest.empty();
  }
  from.stream.recall();
  return true;
}

void CollectiveQueue::accept(Collective::Receive& receive, const Delivery& delivery) {
  if (delivery.kind == Delivery::Kind::lost)
    throw make_error(Status::closed, "rank {} has left the team", receive.rank);
  if (delivery.kind != Delivery::Kind::message) throw broken_protocol(receive.rank);
  const Bytes message = delivery.payload;
  if (std::exchange(receive.begun, true)) {
    if (message.size() > receive.rest.size()) throw broken_protocol(receive.rank);
    settle_chunk(message, receive.rest.data());
    receive.rest = receive.rest.subspan(message.size());
    return;
  }
  const std::optional<Preface> preface = decode<Preface>(message);
  if (!preface) throw broken_protocol(receive.rank);
  degrading_ = degrading_ || preface->degraded;
  const Collective::Kind kind = queue_.front().kind;
  if (preface->kind == kind && preface->size == receive.rest.size() &&
      preface->number == static_cast<std::uint32_t>(completed_))
    return;
  throw make_error(Status::invalid_argument,
                   "rank {} sent {} bytes for {} {}, where rank {} awaits {} bytes for {} {}",
                   receive.rank, preface->size, name_of(preface->kind), preface->number,
                   transport_.self().rank, receive.rest.size(), name_of(kind), completed_);
}

const Delivery* CollectiveQueue::peek(RemoteRank& from) {
  for (;; transport_.pop(from)) {
    const Delivery* const next = from.peek();
    if (next == nullptr || next->kind != Delivery::Kind::message || from.within_data) return next;
    if (from.bytes_for_others > 0) {
      from.bytes_for_others -= std::min<std::uint64_t>(next->payload.size(), from.bytes_for_others);
      continue;
    }
    const std::optional<Preface> preface = decode<Preface>(next->payload);
    if (!preface || preface->to == Collective::all_ranks || preface->to == transport_.self().rank)
      return next;
    from.bytes_for_others = preface->size;
  }
}

// The present step has taken all that it can. So what is left is for a later step or collective.
void CollectiveQueue::reject_strays() {
  transport_.for_each_unread([this](RemoteRank& from) {
    const Delivery* const next = from.within_data ? nullptr : peek(from);
    const auto preface = next != nullptr ? decode<Preface>(next->payload) : std::nullopt;
    if (!preface) return;
    const std::uint64_t number = widen(preface->number, completed_);
    const auto awaits_it = [&](const Collective::Step& step) {
      return std::ranges::count(step.receives, from.rank, &Collective::Receive::rank) > 0;
    };
    if (number > completed_ ||
        (number == completed_ && (queue_.empty() || std::ranges::any_of(steps_left(), awaits_it))))
      return;
    throw make_error(Status::invalid_argument,
                     "rank {} sent {} bytes for {} {}, where rank {} awaits nothing from it; {}",
                     from.rank, preface->size, name_of(preface->kind), preface->number,
                     transport_.self().rank, same_root);
  });
}

std::span<const Collective::Step> CollectiveQueue::steps_left() const noexcept {
  if (queue_.empty()) return {};
  return std::span(queue_.front().steps).subspan(step_);
}

std::uint64_t CollectiveQueue::prefaced() const noexcept {
  const auto is_prefaced = [](const Collective::Step& step) {
    return std::ranges::all_of(step.sends, &Collective::Send::begun);
  };
  return completed_ + (!queue_.empty() && std::ranges::all_of(steps_left(), is_prefaced) ? 1 : 0);
}

std::span<const Collective::Receive> CollectiveQueue::awaited() const noexcept {
  if (queue_.empty()) return {};
  return steps_left().front().receives;
}

std::optional<std::size_t> CollectiveQueue::awaited_root() const noexcept {
  if (awaited().empty() || queue_.front().kind != Collective::Kind::broadcast ||
      awaited().front().begun)
    return std::nullopt;
  return awaited().front().rank;
}

// The step needs all its receives, so the one that takes longest decides.
Time CollectiveQueue::coalesce_until() const noexcept {
  Time latest{};
  for (const Collective::Receive& each : awaited())
    latest = std::max(latest, transport_.ranks()[each.rank].stream.coalesce_until());
  return latest;
}

}  // namespace verbcast::detail
