/* The InfiniBand subnet administrator in C. It mirrors <verbcast/sa.hpp>, which says more of each
 * call, and the rules of <verbcast/verbcast.h> hold. */
#ifndef VERBCAST_SA_H
#define VERBCAST_SA_H

#include <verbcast/verbcast.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct verbcast_sa verbcast_sa;
typedef struct verbcast_sa_membership verbcast_sa_membership;

typedef struct verbcast_sa_options {
  size_t size;
  const char* interface;
  uint32_t timeout_ms;
  uint32_t check_interval_ms;
  uint32_t linger_ms;
  uint32_t window;
  uint8_t reserved[8];
} verbcast_sa_options;

VERBCAST_API int verbcast_sa_open(const verbcast_sa_options* options, verbcast_sa** sa);
/* Leaves every group, waiting up to `linger_ms`. Its memberships must still be freed. */
VERBCAST_API void verbcast_sa_close(verbcast_sa* sa);
/* Call verbcast_sa_next_event() whenever this is readable. Do not close it. */
VERBCAST_API int verbcast_sa_fd(const verbcast_sa* sa);
/* Returns 1 with an event, or 0 if none came in time. */
VERBCAST_API int verbcast_sa_next_event(verbcast_sa* sa, verbcast_event* event, int64_t timeout);
/* VERBCAST_OK once every join and leave is answered, or VERBCAST_E_TIMED_OUT. */
VERBCAST_API int verbcast_sa_flush(verbcast_sa* sa, int64_t timeout);

typedef enum verbcast_join_state {
  VERBCAST_JOIN_DEFAULT = 0, /* Full. */
  VERBCAST_JOIN_FULL = 1,
  VERBCAST_JOIN_NON_MEMBER = 2,
  VERBCAST_JOIN_SEND_ONLY_NON_MEMBER = 4,
  VERBCAST_JOIN_SEND_ONLY_FULL = 8
} verbcast_join_state;

/* The Q_Key and the P_Key are in the group's text. */
typedef struct verbcast_sa_join_options {
  size_t size;
  verbcast_join_state state;
  uint32_t mtu;
  uint32_t rate_mbps;
  uint32_t flow_label; /* If has_flow_label; likewise the next three. */
  uint8_t service_level;
  uint8_t traffic_class;
  uint8_t hop_limit;
  uint8_t scope;
  bool has_flow_label;
  bool has_service_level;
  bool has_traffic_class;
  bool has_hop_limit;
  uint8_t reserved[8];
} verbcast_sa_join_options;

typedef struct verbcast_group_record {
  verbcast_gid mgid;
  uint16_t mlid;
  uint16_t pkey;
  uint32_t qkey;
  uint32_t mtu;
  uint32_t rate_mbps;
  uint32_t flow_label;
  uint8_t service_level;
  uint8_t traffic_class;
  uint8_t hop_limit;
  uint8_t scope;
} verbcast_group_record;

/* Until the join is complete, `group` is as it was given and `record` is zero. */
typedef struct verbcast_sa_membership_info {
  size_t size;
  uint64_t id;
  verbcast_state state;
  verbcast_group group;
  verbcast_group_record record;
} verbcast_sa_membership_info;

/* Returns at once; a JOINED or a FAILED event follows. */
VERBCAST_API int verbcast_sa_join(verbcast_sa* sa, const char* group,
                                  const verbcast_sa_join_options* options,
                                  verbcast_sa_membership** membership);
/* Leaves, or cancels a pending join, and frees the handle. A LEFT event follows. */
VERBCAST_API void verbcast_sa_leave(verbcast_sa_membership* membership);
VERBCAST_API int verbcast_sa_membership_wait(verbcast_sa_membership* membership, int64_t timeout);
VERBCAST_API int verbcast_sa_membership_query(const verbcast_sa_membership* membership,
                                              verbcast_sa_membership_info* info);

typedef struct verbcast_group_member {
  verbcast_gid port;
  uint8_t states; /* verbcast_join_state bits. */
} verbcast_group_member;

/* The library allocates these two, and may add fields at their ends. */
typedef struct verbcast_group_entry {
  const struct verbcast_group_entry* next;
  verbcast_group_record record;
  const verbcast_group_member* members;
  size_t member_count; /* 0 without the SM key. */
} verbcast_group_entry;

typedef struct verbcast_group_table {
  const verbcast_group_entry* first; /* Null if there is no group. */
  bool cut;                          /* Only a part arrived. */
} verbcast_group_table;

/* These two return 1 with a result, or 0 if the timeout came first; the next call then takes the
 * work up again. An `sm_key` of 0 is none. */
VERBCAST_API int verbcast_sa_list(verbcast_sa* sa, uint64_t sm_key,
                                  const verbcast_group_table** table, int64_t timeout);
VERBCAST_API int verbcast_sa_prune(verbcast_sa* sa, size_t* groups_left, int64_t timeout);
VERBCAST_API void verbcast_group_table_free(const verbcast_group_table* table);

#ifdef __cplusplus
}
#endif

#endif
