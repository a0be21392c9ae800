#include <verbcast/membership.hpp>

#include "endpoint/access.hpp"
#include "endpoint/core.hpp"

namespace verbcast {
namespace {

using detail::Call;
using detail::core_of;

constexpr SendResult closed{.status = Status::closed};

// Under the lock while the endpoint is open, since the service thread may be completing the join.
template <typename Field>
Field read(const std::unique_ptr<detail::MemberState>& state,
           Field detail::Member::* field) noexcept {
  const Call call(core_of(state));
  return state ? state->member.*field : Field{};
}

}  // namespace

const char* to_string(Membership::State state) noexcept {
  switch (state) {
    case Membership::State::joining: return "joining";
    case Membership::State::joined: return "joined";
    case Membership::State::failed: return "failed";
    case Membership::State::lost: return "lost";
    case Membership::State::left: return "left";
  }
  return "unknown";
}

Membership::Membership() noexcept = default;
Membership::Membership(Membership&& other) noexcept = default;

Membership& Membership::operator=(Membership&& other) noexcept {
  Membership previous(std::move(other));
  std::swap(state_, previous.state_);
  return *this;
}

Membership::~Membership() {
  leave();
  if (state_ && state_->core->inherited()) detail::abandon(std::move(state_));
}

std::uint64_t Membership::id() const noexcept { return state_ ? state_->member.id : 0; }

Membership::State Membership::state() const noexcept {
  const Call call(core_of(state_));
  return call ? state_->member.state : State::left;
}

std::string Membership::reason() const {
  const Call call(core_of(state_));
  if (!call) return {};
  const std::optional<Error>& error = state_->member.error;
  return error ? error->what() : "";
}

GroupCounters Membership::counters() const noexcept {
  const Call call(core_of(state_));
  return call ? state_->member.counters() : GroupCounters{};
}

void Membership::wait(std::chrono::nanoseconds timeout) {
  Call call(core_of(state_));
  call.require_open();
  const detail::Member& member = state_->member;
  call.do_housekeeping();
  if (!call.wait(timeout, Call::Wake::housekeeping,
                 [&] { return member.state != State::joining; })) {
    throw detail::make_error(Status::timed_out, "the join to {} is still pending{}{}",
                             member.group.to_string(), member.error ? ": " : "",
                             member.error ? member.error->what() : "");
  }
  if (member.error) throw Error(*member.error);
  if (member.state == State::left) {
    throw detail::make_error(Status::not_joined, "{} was left", member.group.to_string());
  }
}

void Membership::leave() noexcept {
  if (const Call call(core_of(state_)); call) call->leave(state_->member);
}

Group Membership::group() const noexcept { return read(state_, &detail::Member::group); }
Gid Membership::mgid() const noexcept { return read(state_, &detail::Member::info).mgid; }
Peer Membership::source() const noexcept { return read(state_, &detail::Member::info).source; }

std::size_t Membership::max_payload() const noexcept {
  return read(state_, &detail::Member::info).limits.plain;
}

std::size_t Membership::max_payload_with_immediate() const noexcept {
  return read(state_, &detail::Member::info).limits.with_immediate;
}

SendResult Membership::send(std::span<const Message> batch) noexcept {
  const Call call(core_of(state_));
  return call ? call->send_path().send(state_->member, batch, nullptr) : closed;
}

SendResult Membership::send(std::span<Loan> loans) noexcept {
  const Call call(core_of(state_));
  return call ? call->send_path().send(state_->member, loans) : closed;
}

SendResult Membership::send(std::span<const Message> batch, Region& region) noexcept {
  const Call call(core_of(state_));
  if (!call) return closed;
  const auto& registered = detail::Access::state(region);
  if (core_of(registered) != core_of(state_)) return {.status = Status::invalid_argument};
  return call->send_path().send(state_->member, batch, &registered->account);
}

}  // namespace verbcast
