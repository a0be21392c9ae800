#pragma once

#include <list>
#include <unordered_map>

#include "stream/wire/control.hpp"

namespace verbcast::detail {

/// The verdicts that wait for a heartbeat, the latest for each receiver. Each is sent once: a
/// receiver that misses its verdict reports as before, and that queues it again. They keep their
/// order, so that a parent is welcomed before its children.
class VerdictQueue {
 public:
  /// So that strangers cannot make the queue grow without bound.
  static constexpr std::size_t capacity = 4096;

  void push(const Verdict& verdict) {
    if (const auto known = places_.find(verdict.receiver); known != places_.end()) {
      // A receiver repeats an answer soon, so that verdict is the one to lose.
      if (verdict.kind != Verdict::Kind::heard || known->second->kind == verdict.kind)
        *known->second = verdict;
    } else if (size() < capacity) {
      places_[verdict.receiver] = verdicts_.insert(verdicts_.end(), verdict);
    }
  }
  [[nodiscard]] std::size_t size() const noexcept { return verdicts_.size(); }
  [[nodiscard]] bool empty() const noexcept { return verdicts_.empty(); }

  /// Appends as many of the first as fit in `room` bytes.
  void copy_to(std::vector<Verdict>& out, std::size_t room) const {
    for (const Verdict& verdict : verdicts_) {
      const std::size_t size = encoded_size(verdict);
      if (size > room) return;
      room -= size;
      out.push_back(verdict);
    }
  }
  /// Removes the first `count`.
  void pop(std::size_t count) noexcept {
    for (; count > 0; --count, verdicts_.pop_front()) places_.erase(verdicts_.front().receiver);
  }

 private:
  std::list<Verdict> verdicts_;
  std::unordered_map<ReceiverId, std::list<Verdict>::iterator> places_;
};

}  // namespace verbcast::detail
