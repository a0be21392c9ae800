#include "runtime/poller.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <array>

namespace verbcast::detail {
namespace {

timespec to_timespec(Duration duration) noexcept {
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(duration);
  return {seconds.count(), (duration - seconds).count()};
}

int control(int poller, int operation, int fd, std::uint32_t events) noexcept {
  epoll_event event{.events = events, .data = {.fd = fd}};
  return epoll_ctl(poller, operation, fd, &event);
}

}  // namespace

Poller::Poller() : fd_("create an epoll set", [] { return epoll_create1(EPOLL_CLOEXEC); }) {}

void Poller::watch(int fd, std::uint32_t events) {
  if (fd < 0 || control(fd_.get(), EPOLL_CTL_ADD, fd, events) == 0) return;
  if (errno != EEXIST) throw errno_error("watch a descriptor");
  rewatch(fd, events);
}

void Poller::rewatch(int fd, std::uint32_t events) noexcept {
  control(fd_.get(), EPOLL_CTL_MOD, fd, events);
}

void Poller::forget(int fd) noexcept { control(fd_.get(), EPOLL_CTL_DEL, fd, 0); }

std::span<epoll_event> Poller::ready(std::span<epoll_event> events, int timeout_ms) noexcept {
  const int count =
      epoll_wait(fd_.get(), events.data(), static_cast<int>(events.size()), timeout_ms);
  return events.first(count > 0 ? static_cast<std::size_t>(count) : 0);
}

Flag::Flag() : fd_("create an eventfd", [] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }) {}

void Flag::set(bool value) noexcept {
  if (std::exchange(value_, value) == value) return;
  if (value) {
    eventfd_write(fd_.get(), 1);
  } else {
    eventfd_t ignored = 0;
    eventfd_read(fd_.get(), &ignored);
  }
}

Timer::Timer()
    : fd_("create a timer",
          [] { return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); }) {}

void Timer::set(Time deadline) noexcept {
  if (std::exchange(deadline_, deadline) == deadline) return;
  itimerspec setting{};
  // Zero would disarm the timer.
  if (deadline != never) {
    setting.it_value = to_timespec(std::max(deadline.time_since_epoch(), Duration{1}));
  }
  timerfd_settime(fd_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

bool sleep_on(int first, int second, Time deadline) noexcept {
  std::array<pollfd, 2> fds{{{first, POLLIN, 0}, {second, POLLIN, 0}}};
  const timespec left = to_timespec(std::max(deadline - Clock::now(), Duration::zero()));
  ppoll(fds.data(), fds.size(), deadline == never ? nullptr : &left, nullptr);
  return fds[1].revents != 0;
}

}  // namespace verbcast::detail
