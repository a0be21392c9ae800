#pragma once

#include <map>

#include "stream/wire/control.hpp"

namespace verbcast::detail {

/// The verdicts that wait for a heartbeat, the latest for each receiver. Each is sent once: a
/// receiver that misses its verdict reports as before, and that queues it again.
class VerdictQueue {
 public:
  /// So that strangers cannot make the queue grow without bound.
  static constexpr std::size_t capacity = 4096;

  void push(const Verdict& verdict) {
    if (verdicts_.size() < capacity) verdicts_[verdict.receiver] = verdict;
  }
  [[nodiscard]] bool empty() const noexcept { return verdicts_.empty(); }

  /// Appends as many as fit in `room` bytes.
  void copy_to(std::vector<Verdict>& out, std::size_t room) const {
    for (const auto& [receiver, verdict] : verdicts_) {
      const std::size_t size = encoded_size(verdict);
      if (size > room) return;
      room -= size;
      out.push_back(verdict);
    }
  }
  void remove(std::span<const Verdict> sent) noexcept {
    for (const Verdict& each : sent) verdicts_.erase(each.receiver);
  }

 private:
  std::map<ReceiverId, Verdict> verdicts_;
};

}  // namespace verbcast::detail
