// What the three kinds of event channel share: a descriptor, and events that must be acknowledged.
#pragma once

#include <algorithm>
#include <array>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "boundary.hpp"

namespace standin {

/// Counts the events of one object that the program has taken and not yet acknowledged.
class Unacknowledged {
 public:
  void add();
  void acknowledge(unsigned count);
  /// Hold no lock: the thread that has the event may need it.
  void wait_for_none();

 private:
  std::mutex mutex_;
  std::condition_variable none_;
  unsigned count_ = 0;
};

/// A descriptor that is readable while it is raised.
class Signal {
 public:
  Signal();
  [[nodiscard]] int fd() const noexcept { return ends_[0].get(); }
  /// Calls must not overlap.
  void set(bool raised) noexcept;
  /// Blocks as a read of the kernel's channel would: it heeds O_NONBLOCK and SA_RESTART, and is a
  /// cancellation point. False leaves the reason in errno.
  [[nodiscard]] bool wait() const;

 private:
  std::array<Descriptor, 2> ends_;
  bool raised_ = false;
};

/// An Event has a member `Unacknowledged* account`, which may be null. Keep the queue in a
/// shared_ptr: programs destroy a channel while another thread still waits on it.
template <typename Event>
class EventQueue {
 public:
  [[nodiscard]] int fd() const noexcept { return signal_.fd(); }

  void push(const Event& event) {
    const std::scoped_lock lock(mutex_);
    events_.push_back(event);
    signal_.set(true);
  }

  /// Waits as Signal::wait() does.
  std::optional<Event> pop() {
    do {
      const NoCancellation scope;
      const std::scoped_lock lock(mutex_);
      if (events_.empty()) continue;
      Event event = std::move(events_.front());
      events_.pop_front();
      signal_.set(!events_.empty());
      // Under the lock, so that whoever withdraws the events finds this one in either place.
      if (event.account != nullptr) event.account->add();
      return event;
    } while (signal_.wait());
    return std::nullopt;
  }

  /// Takes back the unread events that match.
  template <typename Matches>
  std::vector<Event> withdraw(Matches matches) {
    const std::scoped_lock lock(mutex_);
    std::vector<Event> withdrawn;
    std::ranges::copy_if(events_, std::back_inserter(withdrawn), matches);
    std::erase_if(events_, matches);
    signal_.set(!events_.empty());
    return withdrawn;
  }

  void forget(const Unacknowledged& account) {
    withdraw([&](const Event& event) { return event.account == &account; });
  }

 private:
  std::mutex mutex_;
  std::deque<Event> events_;
  Signal signal_;
};

}  // namespace standin
