#include "transfer/send/members.hpp"

namespace verbcast::transfer {

using namespace std::chrono_literals;
using detail::SenderProtocol;

Members::Members(StreamSender& stream, const FileSenderOptions& options)
    : stream_(stream),
      options_(options),
      wait_ends_(options.min_receivers == 0 ? detail::never : detail::deadline_after(options.wait)),
      enough_(options.receivers) {}

void Members::update(Time now) {
  const std::size_t enough =
      std::min(now >= wait_ends_ ? options_.min_receivers : options_.receivers,
               expected_.value_or(SIZE_MAX));
  if (!has_started() && enough != enough_ &&
      stream_.membership().state() == Membership::State::joined) {
    enough_ = enough;
    set_limits();
  }
  while (const auto event = stream_.next_event()) on_event(*event, now);
  start_if_enough(now);
  if (has_started()) fail_the_idle(now);
}

void Members::expect(std::size_t receivers) {
  if (std::exchange(expected_, receivers) != receivers) set_limits();
}

// One that has confirmed keeps its place.
void Members::set_limits() {
  with_protocol([this](SenderProtocol& protocol) {
    protocol.set_limits(has_started() ? 0 : enough_, places() - std::min(confirmed_, places()));
  });
}

void Members::start_if_enough(Time now) {
  if (has_started() || present_.size() < enough_) return;
  started_at_ = updated_at_ = now;
  for (Member& each : all_) each.last_heard = now;
  set_limits();
  raise(TransferEvent::Kind::started, nullptr);
}

// One that is dead or cut off has been evicted by the stream a little earlier, with that reason.
void Members::fail_the_idle(Time now) {
  constexpr int deadlines_to_sync = 6;
  if (now - updated_at_ < Pulse::period) return;
  // Nobody is blamed for time in which this process was stopped.
  const Duration away = now - std::exchange(updated_at_, now);
  for (Member* const each : present()) {
    if (away > 500ms) each->last_heard = std::min(now, each->last_heard + away);
    const bool syncs = each->pulse.syncing;
    if (now - each->last_heard >
        (options_.stream.deadline * (syncs ? deadlines_to_sync : 1)) + (2 * pulse_period()))
      fail(*each, syncs ? "it did not confirm the end" : "it stopped taking messages");
  }
}

// Beyond 16 receivers, the sender hears no more pulses in a second than it does from those.
std::chrono::milliseconds Members::pulse_period() const noexcept {
  const auto crowds = static_cast<int>((options_.receivers + 15) / 16);
  return std::min(crowds * 400ms, options_.stream.deadline / 4);
}

void Members::on_event(const SenderEvent& event, Time now) {
  using Kind = SenderEvent::Kind;
  if (event.kind == Kind::failed) throw Error(Status::network_down, event.reason);
  if (event.kind == Kind::joined) return on_joined(event, now);
  if (event.kind == Kind::left && event.receiver == ReceiverId{})  // A peer that cannot join.
    return raise(TransferEvent::Kind::warning, nullptr, event.reason);
  const auto found = present_.find(event.receiver);
  if (found == present_.end()) return;
  Member& member = *found->second;
  if (event.kind == detail::answered) {
    on_answer(member, as_bytes(event.reason), now);
  } else if (event.kind == Kind::relayed) {
    member.relayed = true;
    raise(TransferEvent::Kind::relayed, &member, event.reason);
  } else if (event.kind == Kind::reached) {
    raise(TransferEvent::Kind::reached, &member);
  } else if (event.kind == Kind::left || event.kind == Kind::evicted) {
    part(member, TransferMember::State::failed, event.reason);
  }
}

void Members::on_joined(const SenderEvent& event, Time now) {
  const auto has_it = [&](const Member& each) {
    return each.state == TransferMember::State::confirmed &&
           each.is_namesake_of(event.name, event.address);
  };
  // In a loop of transfers, this is the next `get` on that host, which awaits another file.
  if (std::ranges::any_of(all_, has_it)) {
    return with_protocol([&](SenderProtocol& protocol) {
      protocol.evict(event.receiver, "one of this name on this host has had this transfer");
    });
  }
  Member& member = all_.emplace_back();
  member.name = event.name;
  member.address = event.address;
  member.id = event.receiver;
  member.last_heard = now;
  present_[member.id] = &member;
  raise(TransferEvent::Kind::joined, &member);
  has_latecomers_ = has_latecomers_ || has_started();
  if (has_started()) raise(TransferEvent::Kind::deferred, &member, "it came after the start");
  start_if_enough(now);
}

void Members::on_answer(Member& member, Bytes bytes, Time now) {
  std::optional<TransferAnswer> answer = parse_answer(bytes);
  if (!answer || !has_started()) return fail(member, "it gave an answer that is not understood");
  member.last_heard = now;
  member.pulse.syncing = false;
  if (const auto* const pulse = std::get_if<ReceiverPulse>(&*answer)) member.pulse = *pulse;
  has_latecomers_ = std::exchange(member.pulse.missed_manifest, false) || has_latecomers_;
  if (auto* const needs = std::get_if<Needs>(&*answer)) on_needs(member, std::move(*needs));
  const auto* const done = std::get_if<Done>(&*answer);
  if (done == nullptr) return;
  member.changes = done->changes;
  ++confirmed_;
  set_limits();
  with_protocol([&](SenderProtocol& protocol) { protocol.dismiss(member.id); });
  part(member, TransferMember::State::confirmed, {});
  if (confirmed_ < places()) return;
  for (Member* const each : present()) {
    if (each->is_namesake_of(member.name, member.address))
      fail(*each, "it stopped answering, and lost its place");
  }
}

void Members::on_needs(Member& member, Needs needs) {
  member.in_order = needs.in_order;
  if (needs.question == question_) member.needs = std::move(needs);
}

std::uint32_t Members::ask() {
  for (const auto& [id, member] : present_) member->needs.reset();
  return ++question_;
}

void Members::fail(Member& member, std::string reason) {
  if (member.state != TransferMember::State::present) return;
  stream_.evict(member.id);
  part(member, TransferMember::State::failed, std::move(reason));
}

void Members::give_up(std::string_view name, std::string_view reason) {
  const auto found = std::ranges::find(
      present_, name, [](const auto& each) -> std::string_view { return each.second->name; });
  if (found != present_.end()) fail(*found->second, std::string(reason));
}

void Members::part(Member& member, TransferMember::State state, std::string reason) {
  present_.erase(member.id);
  if (!started_at_) {
    const Member gone = std::move(member);
    all_.remove_if([&](const Member& each) { return each.id == gone.id; });
    return raise(TransferEvent::Kind::went, &gone, std::move(reason));
  }
  member.state = state;
  member.reason = reason;
  member.took = Clock::now() - *started_at_;
  member.needs.reset();
  const bool failed = state == TransferMember::State::failed;
  raise(failed ? TransferEvent::Kind::failed : TransferEvent::Kind::confirmed, &member,
        std::move(reason));
}

void Members::set_aside(Member& member, bool aside) {
  member.aside = aside;
  member.slow_looks = 0;
  with_protocol([&](SenderProtocol& protocol) { protocol.set_aside(member.id, aside); });
}

void Members::bring_back() {
  if (std::ranges::any_of(present_, [](const auto& each) { return !each.second->aside; })) return;
  for (Member* const each : present()) set_aside(*each, false);
}

bool Members::is_over() const noexcept {
  return has_started() && present_.empty() && all_.size() >= expected_.value_or(0);
}

std::vector<Member*> Members::present() const {
  std::vector<Member*> members;
  members.reserve(present_.size());
  for (const auto& [id, member] : present_) members.push_back(member);
  return members;
}

void Members::raise(TransferEvent::Kind kind, const Member* member, std::string text) const {
  if (!options_.on_event) return;
  options_.on_event({kind, member != nullptr ? member->name : "",
                     member != nullptr ? member->address : Peer{}, std::move(text)});
}

}  // namespace verbcast::transfer
