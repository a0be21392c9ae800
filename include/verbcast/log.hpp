// The library's log: joins, receivers, paths chosen, rate changes and evictions, a line each.
//
// It is silent by default. VERBCAST_LOG=info, debug or trace sends it to standard error. The lines
// are for people, and their wording may change.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include <verbcast/export.h>

namespace verbcast {

/// Each level includes those before it.
enum class LogLevel : std::uint8_t {
  off = 0,
  info = 1,   ///< Endpoints, joins, outages, receivers, evictions, paths; the rate once a second.
  debug = 2,  ///< Every change of rate by a quarter, address claims and silent receivers.
  trace = 3,  ///< Every control packet of streams and teams.
};

/// `line` is printable ASCII with no newline, and is valid during the call.
using LogHandler = std::function<void(LogLevel level, std::string_view line)>;

/// Gives the lines up to `level` to `handler`, for the whole process and in place of VERBCAST_LOG.
/// An empty handler returns to VERBCAST_LOG, and throws Error if that is not understood.
///
/// The handler runs on any thread, one call at a time, and under the library's locks: it must be
/// quick, and must not call verbcast. Its exceptions are ignored. Once this function returns, the
/// previous handler is no longer called.
VERBCAST_API void set_log_handler(LogLevel level, LogHandler handler);

VERBCAST_API const char* to_string(LogLevel level) noexcept;

}  // namespace verbcast
