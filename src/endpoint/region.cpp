#include <verbcast/buffers.hpp>

#include "endpoint/core.hpp"

namespace verbcast {

using detail::Call;
using detail::core_of;

Region::Region() noexcept = default;
Region::Region(Region&& other) noexcept = default;

Region& Region::operator=(Region&& other) noexcept {
  Region previous(std::move(other));
  std::swap(state_, previous.state_);
  return *this;
}

Region::~Region() {
  wait(detail::device_grace);
  if (const Call call(core_of(state_)); call) call->send_path().remove(state_->account);
  if (state_ && state_->core->inherited()) detail::abandon(std::move(state_));
}

std::uint64_t Region::id() const noexcept { return state_ ? state_->account.id : 0; }
std::uint64_t Region::sent() const noexcept { return state_ ? state_->account.sent : 0; }

std::uint64_t Region::completed() const noexcept {
  const Call call(core_of(state_));
  if (!call) return sent();
  call->send_path().collect();
  return state_->account.completed;
}

bool Region::wait(std::chrono::nanoseconds timeout) {
  Call call(core_of(state_));
  return !call || call.wait(timeout, Call::Wake::sends, [&] {
    call->send_path().collect();
    return state_->account.completed == state_->account.sent;
  });
}

}  // namespace verbcast
