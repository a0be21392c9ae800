/* Teams in C. It mirrors <verbcast/team.hpp>, which says more of each call, and the rules of
 * <verbcast/verbcast.h> hold. */
#ifndef VERBCAST_TEAM_H
#define VERBCAST_TEAM_H

#include <verbcast/stream.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct verbcast_team verbcast_team;

/* A blocking allgather of `size` bytes from each rank into `all`. It returns 0 if it worked. */
typedef int (*verbcast_exchange)(void* context, const void* mine, void* all, size_t size);

typedef struct verbcast_team_options {
  size_t size;
  const verbcast_endpoint_options* endpoint;
  const char* group;
  size_t window;
  uint32_t timeout_ms;
  uint8_t unused[4];
  const verbcast_key* key; /* Null: that of $VERBCAST_KEY_FILE, or else no encryption. */
  uint8_t reserved[8];
} verbcast_team_options;

/* Called by all ranks together. Blocks, and fails at all or at none. */
VERBCAST_API int verbcast_team_open(size_t rank, size_t ranks, verbcast_exchange exchange,
                                    void* context, const verbcast_team_options* options,
                                    verbcast_team** team);
/* Call verbcast_team_flush() first. */
VERBCAST_API void verbcast_team_close(verbcast_team* team);
VERBCAST_API int verbcast_team_group(const verbcast_team* team, verbcast_group* group);
VERBCAST_API int verbcast_team_fd(verbcast_team* team);
VERBCAST_API int verbcast_team_counters(const verbcast_team* team, verbcast_stream_counters* sent,
                                        verbcast_stream_counters* received);

/* Each starts a collective and gives its ticket. The buffers are the team's until it is complete.
 */
VERBCAST_API int verbcast_team_broadcast(verbcast_team* team, void* data, size_t size, size_t root,
                                         uint64_t* ticket);
/* `all` takes `size` bytes from each rank. `mine` may be its place in `all`. */
VERBCAST_API int verbcast_team_allgather(verbcast_team* team, const void* mine, void* all,
                                         size_t size, uint64_t* ticket);
/* The same with a size for each rank. The blocks lie end to end. */
VERBCAST_API int verbcast_team_allgatherv(verbcast_team* team, const void* mine, void* all,
                                          const size_t* sizes, uint64_t* ticket);
VERBCAST_API int verbcast_team_barrier(verbcast_team* team, uint64_t* ticket);

/* These return VERBCAST_OK, VERBCAST_E_TIMED_OUT, or why the team has failed. */
VERBCAST_API int verbcast_team_wait(verbcast_team* team, uint64_t ticket, int64_t timeout);
VERBCAST_API int verbcast_team_flush(verbcast_team* team, int64_t timeout);
/* The ticket is 0 while every rank's multicast arrives. */
VERBCAST_API int verbcast_team_degraded_at(const verbcast_team* team, uint64_t* ticket);

#ifdef __cplusplus
}
#endif

#endif
