// Receivers that hear no heartbeat by multicast or relay, and so get them straight from the sender:
// those that have yet to join, those that have just gone, and those that ask.
#pragma once

#include <map>

#include "driver/protocol.hpp"
#include "stream/wire/control.hpp"

namespace verbcast::detail {

class Callers {
 public:
  struct Caller {
    Peer address{};
    Time forgotten_at{};
    bool hears_multicast = true;
    bool is_owed = false;  ///< It gets the next heartbeat, whatever that says.
  };

  /// One that knocks cannot tell yet whether it hears multicast.
  void note(ReceiverId id, const Peer& address, std::optional<bool> hears_multicast, bool is_owed,
            Time now) {
    constexpr std::size_t most = 65536;
    if (callers_.size() >= most && !callers_.contains(id)) return;
    Caller& caller = callers_[id];
    caller = {address, now + std::chrono::seconds(2),
              hears_multicast.value_or(caller.hears_multicast), caller.is_owed || is_owed};
  }
  [[nodiscard]] const std::map<ReceiverId, Caller>& all() const noexcept { return callers_; }

  /// Repeats a heartbeat to those that are owed one, or that it tells something.
  void repeat(const Heartbeat& heartbeat, Bytes packet, PacketSink& network, Time now) {
    std::erase_if(callers_, [now](const auto& each) { return now >= each.second.forgotten_at; });
    for (const Verdict& verdict : heartbeat.verdicts) {
      const auto named = callers_.find(verdict.receiver);
      if (named != callers_.end() && !named->second.hears_multicast) named->second.is_owed = true;
    }
    for (auto& [id, each] : callers_) {
      if (each.is_owed || (heartbeat.flags & Heartbeat::closed) != 0)
        each.is_owed = network.send_one({each.address}, packet).status == Status::queue_full;
    }
  }

 private:
  std::map<ReceiverId, Caller> callers_;
};

}  // namespace verbcast::detail
