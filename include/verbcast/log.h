/* The library's log in C. It mirrors <verbcast/log.hpp>, which says more. */
#ifndef VERBCAST_LOG_H
#define VERBCAST_LOG_H

#include <verbcast/verbcast.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum verbcast_log_level {
  VERBCAST_LOG_OFF = 0,
  VERBCAST_LOG_INFO = 1,
  VERBCAST_LOG_DEBUG = 2,
  VERBCAST_LOG_TRACE = 3
} verbcast_log_level;

/* `line` is printable ASCII with no newline, and is valid during the call. The handler runs on any
 * thread, one call at a time, and must not call verbcast. */
typedef void (*verbcast_log_handler)(void* context, verbcast_log_level level, const char* line);

/* Gives the lines up to `level` to `handler`, in place of VERBCAST_LOG. NULL returns to that.
 * Afterwards the previous handler is no longer called, and its context may be freed. */
VERBCAST_API int verbcast_set_log_handler(verbcast_log_level level, verbcast_log_handler handler,
                                          void* context);

#ifdef __cplusplus
}
#endif

#endif
