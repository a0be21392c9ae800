// Descriptors to sleep on.
#pragma once

#include <sys/epoll.h>

#include <cstdint>
#include <span>

#include "base/clock.hpp"
#include "runtime/fd.hpp"

namespace verbcast::detail {

/// An epoll set. Its own descriptor is readable while any member is ready.
class Poller {
 public:
  Poller();

  /// Adds `fd`, or changes what it is watched for. Events carry it in `data.fd`. Ignores -1.
  void watch(int fd, std::uint32_t events = EPOLLIN);
  /// The same for a descriptor that is already in the set, which cannot fail.
  void rewatch(int fd, std::uint32_t events) noexcept;
  void forget(int fd) noexcept;
  /// Fills `events` with the members that are ready. -1 waits for ever.
  std::span<epoll_event> ready(std::span<epoll_event> events, int timeout_ms = 0) noexcept;

  [[nodiscard]] int fd() const noexcept { return fd_.get(); }

 private:
  Fd fd_;
};

/// A flag that is readable while it is set. Only a change costs a system call. Not thread-safe.
class Flag {
 public:
  Flag();
  void set(bool value) noexcept;
  [[nodiscard]] int fd() const noexcept { return fd_.get(); }

 private:
  Fd fd_;
  bool value_ = false;
};

/// Readable from its deadline until it is given another.
class Timer {
 public:
  Timer();
  void set(Time deadline) noexcept;
  [[nodiscard]] int fd() const noexcept { return fd_.get(); }

 private:
  Fd fd_;
  Time deadline_ = never;
};

/// Sleeps until `first` or `second` is readable, the deadline, or a signal. -1 is no descriptor.
/// Returns whether `second` is readable.
bool sleep_on(int first, int second, Time deadline) noexcept;

}  // namespace verbcast::detail
