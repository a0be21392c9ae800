#include "runtime/log.hpp"

#include <unistd.h>

#include <ctime>

#include "base/environment.hpp"
#include "base/errors.hpp"
#include "runtime/fork.hpp"

namespace verbcast {
namespace detail {
namespace {

// A forked child keeps the handler, but gets a lock of its own.
struct LogLock {
  std::mutex mutex;
};
constinit std::atomic<LogHandler*> log_handler{nullptr};

LogLevel level_in_environment() {
  const std::string word = environment::word("VERBCAST_LOG", {"off", "info", "debug", "trace"});
  for (const LogLevel level : {LogLevel::info, LogLevel::debug, LogLevel::trace}) {
    if (word == to_string(level)) return level;
  }
  return LogLevel::off;
}

// In one write, so that the lines of processes which share a terminal stay whole.
void write_to_standard_error(LogLevel level, std::string_view line) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  const std::string text = fmt::format("verbcast[{}] {:02}:{:02}:{:02}.{:06}Z {}: {}\n", getpid(),
                                       now.tv_sec / 3600 % 24, now.tv_sec / 60 % 60,
                                       now.tv_sec % 60, now.tv_nsec / 1000, to_string(level), line);
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, text.data(), text.size());
}

}  // namespace

void read_log_level() {
  const std::scoped_lock lock(per_process<LogLock>().mutex);
  if (log_handler == nullptr) log_level = level_in_environment();
}

void write_log(LogLevel level, fmt::string_view format, fmt::format_args arguments) noexcept {
  const int error = errno;
  try {
    const std::string line = printable(fmt::vformat(format, arguments));
    const std::scoped_lock lock(per_process<LogLock>().mutex);
    // The handler and its level may have changed while we waited for the lock.
    if (const LogHandler* const handler = log_handler; logs(level))
      handler != nullptr ? (*handler)(level, line) : write_to_standard_error(level, line);
  } catch (...) {  // NOLINT(bugprone-empty-catch): a lost line must not fail what it tells of
  }
  errno = error;
}

}  // namespace detail

void set_log_handler(LogLevel level, LogHandler handler) {
  auto* const next = handler ? new LogHandler(std::move(handler)) : nullptr;
  std::unique_ptr<LogHandler> previous;  // It is destroyed after the lock is released.
  const std::scoped_lock lock(detail::per_process<detail::LogLock>().mutex);
  previous.reset(detail::log_handler.exchange(next));
  detail::log_level = next != nullptr ? level : LogLevel::off;
  if (next == nullptr) detail::log_level = detail::level_in_environment();
}

const char* to_string(LogLevel level) noexcept {
  switch (level) {
    case LogLevel::off: return "off";
    case LogLevel::info: return "info";
    case LogLevel::debug: return "debug";
    case LogLevel::trace: return "trace";
  }
  return "unknown";
}

}  // namespace verbcast
