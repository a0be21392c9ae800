// One endpoint's dealings with the control channel.
#pragma once

#include <memory>
#include <vector>

#include "base/poller.hpp"
#include "endpoint/control_channel.hpp"
#include "endpoint/settings.hpp"

namespace verbcast::detail {

/// Joins the control channel at the first IPv4 group, so an endpoint with none pays nothing.
class AddressKeeper {
 public:
  /// `chores` gets the descriptors that mean collect() has work.
  AddressKeeper(const Settings& settings, Poller& chores) : settings_(settings), chores_(chores) {}

  ClaimToken claim() { return channel().claim(settings_.range, settings_.claim_time, mailbox_); }
  ClaimToken hold(const IpAddress& address) { return channel().hold(address.ipv4(), mailbox_); }
  void release(ClaimToken token) noexcept { channel_->release(token); }

  std::vector<ClaimNotice> collect() {
    if (!channel_) return {};
    if (settings_.progress == Progress::manual) channel_->run();
    return channel_->collect(mailbox_);
  }

  [[nodiscard]] std::uint64_t dropped() const { return channel_ ? channel_->dropped() : 0; }

 private:
  ControlChannel& channel() {
    if (channel_) return *channel_;
    auto shared = ControlChannel::share(settings_.fabric, settings_.progress);
    chores_.watch(mailbox_.fd());
    if (settings_.progress == Progress::manual) {
      for (const int fd : shared->fds()) chores_.watch(fd);
    }
    channel_ = std::move(shared);
    return *channel_;
  }

  const Settings& settings_;
  Poller& chores_;
  Mailbox mailbox_;
  std::shared_ptr<ControlChannel> channel_;
};

}  // namespace verbcast::detail
