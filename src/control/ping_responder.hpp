// Which endpoints of a process are in which groups, and what to tell a ping. No I/O and no clock.
#pragma once

#include <map>
#include <vector>

#include "base/clock.hpp"
#include "control/ping_packet.hpp"

namespace verbcast::detail {

class PingResponder {
 public:
  /// So that a flood of pings is not answered with a larger one.
  static constexpr std::size_t most_answers_a_second = 2000;

  /// `self` has the pid, host and program.
  explicit PingResponder(Pong self) : self_(std::move(self)) {}

  void show(const void* key, const Presence& presence) { shown_[{presence.mgid, key}] = presence; }
  void withdraw(const Gid& mgid, const void* key) noexcept { shown_.erase({mgid, key}); }
  [[nodiscard]] bool empty() const noexcept { return shown_.empty(); }

  std::vector<std::vector<std::byte>> answer(const Ping& ping, Time now) {
    if (now >= second_ends_) {
      second_ends_ = now + std::chrono::seconds(1);
      answers_left_ = most_answers_a_second;
    }
    std::vector<std::vector<std::byte>> packets;
    for (auto each = shown_.lower_bound({ping.mgid, nullptr});
         each != shown_.end() && each->first.first == ping.mgid && answers_left_ > 0;
         ++each, --answers_left_) {
      self_.token = ping.token;
      self_.presence = each->second;
      packets.push_back(write_pong(self_));
    }
    return packets;
  }

 private:
  Pong self_;
  std::map<std::pair<Gid, const void*>, Presence> shown_;
  Time second_ends_ = Time::min();
  std::size_t answers_left_ = 0;
};

}  // namespace verbcast::detail
