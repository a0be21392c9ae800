#include "driver/reply_groups.hpp"

#include <utility>

#include "runtime/log.hpp"

namespace verbcast::detail {

void ReplyGroups::listen() {
  if (endpoint_.fabric() != FabricKind::udp || endpoint_.interface().loopback) return;
  own_ = endpoint_.join(Group::any());
  own_address_.reset();
}

IpAddress ReplyGroups::own() {
  if (!own_address_ && own_.id() != 0 && own_.state() != Membership::State::joining)
    own_address_ = own_.group().address();
  return own_address_.value_or(IpAddress{});
}

Membership* ReplyGroups::join(const IpAddress& address) {
  if (const auto known = joined_.find(address); known != joined_.end()) return &known->second;
  if (!address.is_multicast()) return nullptr;
  // The first join in an IP family starts a Service, which the service thread must not do.
  if (on_service_thread_ && address.is_ipv4() != group_.group().address().is_ipv4()) {
    deferred_ = address;
    return nullptr;
  }
  if (joined_.size() >= max_joined_) joined_.clear();
  try {
    Membership member = endpoint_.join(Group(address), {.role = Role::send_only});
    log_line(LogLevel::info, "unicast cannot reach a sender, so reports go to its group {}",
             address);
    return &(joined_[address] = std::move(member));
  } catch (const Error&) {
    return nullptr;  // That sender stays out of reach, and times out.
  }
}

void ReplyGroups::join_deferred() {
  if (const auto address = std::exchange(deferred_, std::nullopt)) join(*address);
}

void ReplyGroups::resume() {
  const auto has_failed = [](const Membership& each) {
    return each.state() == Membership::State::failed;
  };
  std::erase_if(joined_, [&](const auto& each) { return has_failed(each.second); });
  if (has_failed(own_)) listen();
}

}  // namespace verbcast::detail
