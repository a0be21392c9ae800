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
  return call ? call->keys().qkey() : std::nullopt;
}

Counters Endpoint::counters() const noexcept {
  const Call call(core_.get());
  return call ? call->counters() : Counters{};
}

Membership Endpoint::join(const Group& group, const JoinOptions& options) {
  const Call call(core_.get());
  call.require_open();
  auto state = std::make_unique<detail::MemberState>();
  state->core = core_;
  state->member = {.group = group,
                   .role = options.role,
                   .loopback = options.loopback.value_or(core_->settings().loopback)};
  call->join(state->member);
  Membership membership;
  Access::state(membership) = std::move(state);
  return membership;
}

int Endpoint::fd() { return Call(core_.get()).require_open().fd(); }

std::optional<Event> Endpoint::next_event(std::chrono::nanoseconds timeout) {
  Call call(core_.get());
  if (!call) return std::nullopt;
  if (!call->has_membership_events()) call.do_housekeeping();
  // A send may have completed after we stopped asking for that, and left its descriptor readable.
  if (auto* const ready = call->ready_descriptor()) ready->recheck_sends();

  std::optional<Event> event;
  call.wait(timeout, call->send_path().owes_event() ? Call::Wake::sends : Call::Wake::housekeeping,
            [&] {
              event = call->pop_event();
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
    batch = call->receive_path().receive(limit);
    return !batch.empty();
  });
  if (auto* const ready = call->ready_descriptor()) ready->note_batch(batch.size());
  return batch;
}

Retained Endpoint::retain(const Datagram& datagram) {
  return Call(core_.get()).require_open().receive_path().retain(datagram);
}

SendResult Endpoint::reply(const Peer& peer, std::span<const Message> batch) noexcept {
  const Call call(core_.get());
  return call ? call->send_path().reply(peer, batch) : SendResult{.status = Status::closed};
}

Loan Endpoint::loan() { return Call(core_.get()).require_open().send_path().loan(); }

Region Endpoint::register_memory(Bytes memory) {
  const Call call(core_.get());
  call.require_open();
  auto state = std::make_unique<detail::RegionState>();
  state->core = core_;
  call->add_region(state->account, memory);
  Region region;
  Access::state(region) = std::move(state);
  return region;
}

bool Endpoint::wait_writable(std::chrono::nanoseconds timeout) noexcept {
  Call call(core_.get());
  return call && call.wait(timeout, Call::Wake::sends, [&] { return call->fabric().has_room(); });
}

bool Endpoint::flush(std::chrono::nanoseconds timeout) noexcept {
  return Call(core_.get()).flush(timeout);
}

}  // namespace verbcast
