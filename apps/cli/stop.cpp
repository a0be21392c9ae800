#include "stop.hpp"

#include <sys/eventfd.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <system_error>

namespace cli::stop {
namespace {

volatile std::sig_atomic_t first_signal = 0;
volatile std::sig_atomic_t later_alarm = 0;
int notice = -1;

extern "C" void on_signal(int number) {
  const int saved = errno;
  if (first_signal == 0) {
    first_signal = number;
  } else if (number == SIGALRM) {
    later_alarm = 1;
  }
  alarm(1);
  eventfd_write(notice, 1);
  errno = saved;
}

}  // namespace

void watch(std::optional<std::chrono::nanoseconds> timeout) {
  notice = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (notice < 0)
    throw std::system_error(errno, std::generic_category(), "cannot create an eventfd");
  struct sigaction action{};
  action.sa_handler = on_signal;
  sigfillset(&action.sa_mask);
  for (const int number : {SIGINT, SIGTERM, SIGALRM}) sigaction(number, &action, nullptr);
  // Under nohup it stays ignored.
  if (struct sigaction old{}; sigaction(SIGHUP, nullptr, &old) == 0 && old.sa_handler != SIG_IGN)
    sigaction(SIGHUP, &action, nullptr);
  if (!timeout) return;
  const auto micros = std::max<long>(timeout->count() / 1000, 1);  // Zero would disarm it.
  const itimerval timer{{}, {micros / 1'000'000, micros % 1'000'000}};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

bool requested() noexcept { return first_signal != 0; }
bool by_timeout() noexcept { return first_signal == SIGALRM; }
bool overdue() noexcept { return later_alarm != 0; }
int fd() noexcept { return notice; }

}  // namespace cli::stop
