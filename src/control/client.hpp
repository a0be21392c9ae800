// One endpoint's use of the control channels that its process shares.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "control/channel.hpp"
#include "link/settings.hpp"
#include "runtime/poller.hpp"

namespace verbcast::detail {

/// There is a channel for each IP family. The first group of a family opens its channel.
class ControlClient {
 public:
  /// `housekeeping` gets the descriptors that mean collect() has work.
  ControlClient(const Settings& settings, const Uplink& uplink, Poller& housekeeping)
      : settings_(settings), uplink_(uplink), housekeeping_(housekeeping) {}

  /// As in ClaimProtocol, with the outcomes in collect(). claim() and hold() throw Error.
  ClaimToken claim() {
    return channel(true).claim(settings_.range, settings_.claim_time, mailbox_);
  }
  ClaimToken hold(const IpAddress& address) { return channel(true).hold(address.ipv4(), mailbox_); }
  void release(ClaimToken token) noexcept { channels_[1]->release(token); }
  std::vector<ClaimNotice> collect();

  /// Before a join. A group works just as well if its members cannot be pinged, so nothing fails.
  void prepare_for_pings(const Group& group);
  /// Has pings for the group answered, until withdraw() with the same `key`.
  void show(const Group& group, const void* key, const Presence& presence);
  void withdraw(const Gid& mgid, const void* key) noexcept;

  [[nodiscard]] std::uint64_t dropped() const;

 private:
  ControlChannel& channel(bool ipv4);

  const Settings& settings_;
  const Uplink& uplink_;
  Poller& housekeeping_;
  ControlMailbox mailbox_;
  std::array<std::shared_ptr<ControlChannel>, 2> channels_;  // IPv6 or InfiniBand, and IPv4.
  std::array<bool, 2> tried_{};
};

}  // namespace verbcast::detail
