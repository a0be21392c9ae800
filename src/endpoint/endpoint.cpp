#include <verbcast/verbcast.hpp>

#include "endpoint/access.hpp"
#include "endpoint/core.hpp"

namespace verbcast {

using detail::Access;
using detail::Call;

const char* version() noexcept { return VERBCAST_VERSION; }

const char* to_string(EventKind kind) noexcept {
  switch (kind) {
    case EventKind::joined: return "joined";
    case EventKind::failed: return "failed";
    case EventKind::left: return "left";
    case EventKind::lost: return "lost";
    case EventKind::conflict: return "conflict";
    case EventKind::writable: return "writable";
    case EventKind::completed: return "completed";
  }
  return "unknown";
}

Endpoint::Endpoint(const EndpointOptions& options)
    : core_(std::make_shared<detail::Core>(detail::settle(options))) {}

Endpoint::Endpoint(std::shared_ptr<detail::Core> core) noexcept : core_(std::move(core)) {}

Endpoint::Endpoint(Endpoint&& other) noexcept = default;

Endpoint& Endpoint::operator=(Endpoint&& other) noexcept {
  Endpoint previous(std::move(other));
  std::swap(core_, previous.core_);
  return *this;
}

Endpoint::~Endpoint() {
  if (!core_) return;
  if (core_->inherited()) {
    detail::abandon(std::move(core_));
  } else {
    core_->close();
  }
}

const Interface& Endpoint::interface() const noexcept {
  static const Interface none;
  return core_ ? core_->settings().fabric.interface : none;
}

FabricKind Endpoint::fabric() const noexcept {
  return core_ ? core_->settings().fabric.kind : FabricKind::udp;
}

std::optional<QKey> Endpoint::qkey() const noexcept {
  const Call call(core_.get());
  return call ? call->roster.qkey() : std::nullopt;
}

void Access::replace_qkey(Endpoint& endpoint, QKey qkey) {
  Call(endpoint.core_.get()).parts().roster.replace_qkey(qkey);
}

Counters Endpoint::counters() const noexcept {
  const Call call(core_.get());
  return call ? call->counters() : Counters{};
}

Membership Endpoint::join(const Group& group, const JoinOptions& options) {
  const Call call(core_.get());
  detail::Parts& parts = call.parts();
  if (parts.fabric.outage()) parts.hurry();
  auto state = std::make_unique<detail::MemberState>();
  state->core = core_;
  state->member = {.id = ++parts.last_id,
                   .group = group,
                   .role = options.role,
                   .loopback = options.loopback.value_or(core_->settings().loopback)};
  parts.roster.join(state->member);
  Membership membership;
  Access::state(membership) = std::move(state);
  return membership;
}

int Endpoint::fd() {
  const Call call(core_.get());
  detail::Parts& parts = call.parts();
  return parts.open_outlet();
}

std::optional<Event> Endpoint::next_event(std::chrono::nanoseconds timeout) {
  Call call(core_.get());
  if (!call) return std::nullopt;
  if (call->events.empty()) call.do_chores();
  // A notice that we no longer want may have come since we stopped wanting it.
  if (auto& outlet = call->outlet) outlet->sends_armed = true;

  std::optional<Event> event;
  call.wait(timeout, call->transmitter.owes_event() ? Call::Wake::sends : Call::Wake::chores, [&] {
    event = call->events.pop();
    if (event) return true;
    event = call->transmitter.due_event();
    if (event) call->transmitter.mark_reported(*event);
    return event.has_value();
  });
  return event;
}

std::span<const Datagram> Endpoint::receive_batch(std::chrono::nanoseconds timeout,
                                                  std::size_t limit) noexcept {
  Call call(core_.get());
  if (!call || limit == 0) return {};
  std::span<const Datagram> batch;
  call.wait(timeout, Call::Wake::datagrams, [&] {
    batch = call->inbox.receive(limit);
    return !batch.empty();
  });
  // After a large batch more is likely, and an interrupt for it would be wasted.
  constexpr std::size_t large_batch = 32;
  if (auto& outlet = call->outlet) {
    outlet->unread_datagrams = batch.size() >= large_batch || !call->fabric->arm_receive();
  }
  return batch;
}

Retained Endpoint::retain(const Datagram& datagram) {
  return Call(core_.get()).parts().inbox.retain(datagram);
}

SendResult Endpoint::reply(const Peer& peer, std::span<const Message> batch) noexcept {
  const Call call(core_.get());
  return call ? call->transmitter.reply(peer, batch) : SendResult{.status = Status::closed};
}

Loan Endpoint::loan() { return Call(core_.get()).parts().transmitter.loan(); }

Region Endpoint::register_memory(Bytes memory) {
  const Call call(core_.get());
  detail::Parts& parts = call.parts();
  auto state = std::make_unique<detail::RegionState>();
  state->core = core_;
  state->account.id = ++parts.last_id;
  parts.transmitter.add(state->account, memory);
  Region region;
  Access::state(region) = std::move(state);
  return region;
}

bool Endpoint::wait_writable(std::chrono::nanoseconds timeout) noexcept {
  Call call(core_.get());
  return call && call.wait(timeout, Call::Wake::sends, [&] { return call->fabric->has_room(); });
}

bool Endpoint::flush(std::chrono::nanoseconds timeout) noexcept {
  return Call(core_.get()).flush(timeout);
}

}  // namespace verbcast
