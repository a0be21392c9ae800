// <verbcast/log.h>.
#include <verbcast/log.h>

#include <verbcast/log.hpp>

#include "c/boundary.hpp"

int verbcast_set_log_handler(verbcast_log_level level, verbcast_log_handler handler,
                             void* context) {
  using verbcast::LogLevel;
  return verbcast::c::guarded([&] {
    const int checked = verbcast::c::checked(level, VERBCAST_LOG_TRACE, "verbcast_log_level");
    if (handler == nullptr) return verbcast::set_log_handler(LogLevel::off, {});
    verbcast::set_log_handler(
        static_cast<LogLevel>(checked), [handler, context](LogLevel of, std::string_view line) {
          handler(context, static_cast<verbcast_log_level>(of), std::string(line).c_str());
        });
  });
}
