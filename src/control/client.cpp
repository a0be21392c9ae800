#include "control/client.hpp"

namespace verbcast::detail {

std::vector<ClaimNotice> ControlClient::collect() {
  for (const auto& each : channels_) {
    if (each && settings_.progress == Progress::manual) each->run();
  }
  return channels_[1] ? channels_[1]->collect(mailbox_) : std::vector<ClaimNotice>{};
}

void ControlClient::prepare_for_pings(const Group& group) try {
  const bool ipv4 = control_group_for(uplink_.config(), group).is_ipv4();
  if (settings_.answer_pings && !std::exchange(tried_.at(ipv4 ? 1 : 0), true)) channel(ipv4);
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): as its declaration says
}

void ControlClient::show(const Group& group, const void* key, const Presence& presence) {
  const auto& shown_on = channels_.at(control_group_for(uplink_.config(), group).is_ipv4() ? 1 : 0);
  if (shown_on && settings_.answer_pings) shown_on->show(key, presence);
}

void ControlClient::withdraw(const Gid& mgid, const void* key) noexcept {
  for (const auto& each : channels_) {
    if (each) each->withdraw(mgid, key);
  }
}

std::uint64_t ControlClient::dropped() const {
  std::uint64_t total = 0;
  for (const auto& each : channels_) total += each ? each->dropped() : 0;
  return total;
}

ControlChannel& ControlClient::channel(bool ipv4) {
  std::shared_ptr<ControlChannel>& slot = channels_.at(ipv4 ? 1 : 0);
  if (slot) return *slot;
  auto shared = ControlChannel::share(uplink_.config(), ipv4, settings_.progress);
  housekeeping_.watch(mailbox_.fd());
  if (settings_.progress == Progress::manual) housekeeping_.watch(shared->fd());
  slot = std::move(shared);
  return *slot;
}

}  // namespace verbcast::detail
