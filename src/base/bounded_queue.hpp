#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

namespace verbcast::detail {

/// For events, which a program may never read. The oldest make way, and are counted.
template <typename Event>
class BoundedQueue {
 public:
  static constexpr std::size_t capacity = 65536;

  void push(Event event) {
    if (events_.size() == capacity) {
      events_.pop_front();
      ++dropped_;
    }
    events_.push_back(std::move(event));
  }

  std::optional<Event> pop() noexcept {
    if (events_.empty()) return std::nullopt;
    std::optional<Event> event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

  [[nodiscard]] bool empty() const noexcept { return events_.empty(); }
  [[nodiscard]] std::uint64_t dropped() const noexcept { return dropped_; }

 private:
  std::deque<Event> events_;
  std::uint64_t dropped_ = 0;
};

}  // namespace verbcast::detail
