/* verbcast: multicast on InfiniBand, RoCE and plain Ethernet. This header is the C API;
 * <verbcast/stream.h> adds reliable streams, <verbcast/team.h> collectives, <verbcast/key.h> their
 * encryption, and <verbcast/sa.h> the InfiniBand subnet administrator.
 *
 * It mirrors the C++ API, whose headers say more of each call. Throughout:
 *
 * - An `int` result is negative, a verbcast_status, on failure. verbcast_last_error() then names
 *   the cause and the cure.
 * - Only a call with a timeout waits for the network. Timeouts are in nanoseconds; 0 does not wait.
 * - A struct with a `size` field may grow. Zero it and set `size` to its sizeof, as VERBCAST_INIT
 *   does. In options, zero means the default, and a null pointer means all defaults.
 * - One thread at a time may use an endpoint with its memberships and regions.
 * - Each handle is freed by its own call, in any order; those calls accept null.
 */
#ifndef VERBCAST_VERBCAST_H
#define VERBCAST_VERBCAST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <verbcast/export.h>

#ifdef __cplusplus
extern "C" {
#endif

/* verbcast_join_options options = VERBCAST_INIT(options, .send_only = true); */
#define VERBCAST_INIT(variable, ...) {.size = sizeof(variable), __VA_ARGS__}
#define VERBCAST_FOREVER INT64_MAX
#define VERBCAST_MILLISECONDS(count) ((int64_t)(count) * 1000000)
/* Room for the text of any group or peer, with its terminator. */
#define VERBCAST_TEXT_SIZE 256

typedef enum verbcast_status {
  VERBCAST_OK = 0,
  VERBCAST_E_INVALID_ARGUMENT = -1,
  VERBCAST_E_NO_SUCH_INTERFACE = -2,
  VERBCAST_E_NETWORK_DOWN = -3,
  VERBCAST_E_UNSUPPORTED = -4,
  VERBCAST_E_KEY_MISMATCH = -5,
  VERBCAST_E_RANGE_FULL = -6,
  VERBCAST_E_NO_RESOURCES = -7,
  VERBCAST_E_TIMED_OUT = -8,
  VERBCAST_E_QUEUE_FULL = -9,
  VERBCAST_E_TOO_LARGE = -10,
  VERBCAST_E_NOT_JOINED = -11,
  VERBCAST_E_CLOSED = -12,
  VERBCAST_E_SYSTEM = -13,
  VERBCAST_E_PERMISSION_DENIED = -14,
  VERBCAST_E_NO_SUCH_GROUP = -15,
  VERBCAST_E_GROUP_MISMATCH = -16
} verbcast_status;

/* Why this thread's last failed call failed. Valid until its next failure. */
VERBCAST_API const char* verbcast_last_error(void);
VERBCAST_API const char* verbcast_version(void);

/* ---- Addresses ---- */

/* A GID, or an IP address with IPv4 as ::ffff:a.b.c.d. In network byte order. */
typedef struct verbcast_gid {
  uint8_t bytes[16];
} verbcast_gid;

typedef struct verbcast_peer {
  verbcast_gid gid;
  uint32_t qpn;
  uint16_t lid;
} verbcast_peer;

/* A group with its settings. A plain value: copy it freely, but give peers its text. */
typedef struct verbcast_group {
  uint64_t opaque[6];
} verbcast_group;

/* These two write a terminated string, and return its length. */
VERBCAST_API int verbcast_group_to_text(const verbcast_group* group, char* text, size_t size);
VERBCAST_API int verbcast_peer_to_text(const verbcast_peer* peer, char* text, size_t size);
/* A sockaddr_in or a sockaddr_in6 with port 0, the latter for an MGID too. Returns its length. */
VERBCAST_API int verbcast_group_to_sockaddr(const verbcast_group* group,
                                            struct sockaddr_storage* address);
VERBCAST_API bool verbcast_group_equal(const verbcast_group* a, const verbcast_group* b);

/* ---- Interfaces ---- */

typedef enum verbcast_fabric {
  VERBCAST_FABRIC_DEFAULT = 0,
  VERBCAST_FABRIC_VERBS = 1,
  VERBCAST_FABRIC_UDP = 2,
  VERBCAST_FABRIC_SHM = 3
} verbcast_fabric;

typedef enum verbcast_link {
  VERBCAST_LINK_INFINIBAND = 1,
  VERBCAST_LINK_ROCE_V1 = 2,
  VERBCAST_LINK_ROCE_V2 = 3,
  VERBCAST_LINK_IWARP = 4
} verbcast_link;

typedef struct verbcast_address {
  struct sockaddr_storage address;
  uint8_t prefix_length;
} verbcast_address;

/* The library allocates these two, and may add fields at their ends. */
typedef struct verbcast_rdma_port {
  const char* device;
  uint8_t port;
  verbcast_link link;
  bool active;
  uint16_t pkey;
  verbcast_gid gid;
  uint16_t lid;
  uint32_t mtu;
  uint32_t rate_mbps;
  uint32_t max_groups;
  uint32_t max_attachments_per_group;
  uint32_t max_attachments;
} verbcast_rdma_port;

typedef struct verbcast_interface {
  const struct verbcast_interface* next;
  const char* name;
  unsigned index;
  bool up;
  bool loopback;
  bool multicast;
  uint32_t mtu;
  const verbcast_address* addresses;
  size_t address_count;
  const verbcast_rdma_port* rdma; /* Null if it has no device. */
  verbcast_fabric fabric;
} verbcast_interface;

/* A linked list of all interfaces, and of the RDMA ports that have none. */
VERBCAST_API int verbcast_interfaces_list(const verbcast_interface** list);
/* A list of one, found by name, IP address, DEVICE:PORT[:PKEY], "local" or "auto". */
VERBCAST_API int verbcast_interfaces_find(const char* name, const verbcast_interface** list);
VERBCAST_API void verbcast_interfaces_free(const verbcast_interface* list);

/* ---- Endpoints ---- */

typedef struct verbcast_endpoint verbcast_endpoint;

/* Keeps the service thread on one CPU, from now on and in place of $VERBCAST_SERVICE_CPU. */
VERBCAST_API int verbcast_pin_service_thread(unsigned cpu);

typedef enum verbcast_loopback {
  VERBCAST_LOOPBACK_DEFAULT = 0, /* On for an endpoint; the endpoint's choice for a join. */
  VERBCAST_LOOPBACK_ON = 1,
  VERBCAST_LOOPBACK_OFF = 2
} verbcast_loopback;

/* See verbcast::EndpointOptions. */
typedef struct verbcast_endpoint_options {
  size_t size;
  const char* interface;
  const char* range; /* "239.192.0.0/14" */
  verbcast_fabric fabric;
  verbcast_loopback loopback;
  uint32_t claim_time_ms;
  uint32_t send_depth;
  uint32_t receive_depth;
  uint32_t qkey; /* If has_qkey; likewise the next two. */
  uint8_t traffic_class;
  uint8_t service_level;
  bool has_qkey;
  bool has_traffic_class;
  bool has_service_level;
  bool manual_progress;
  bool no_udp_offload;
  uint8_t hop_limit;
  uint16_t udp_port;
  bool ignore_pings;
  uint8_t unicast_hop_limit;
  uint16_t unicast_port;
  uint8_t reserved[2];
} verbcast_endpoint_options;

/* See verbcast::Counters. */
typedef struct verbcast_counters {
  size_t size;
  uint64_t sent;
  uint64_t sent_bytes;
  uint64_t received;
  uint64_t received_bytes;
  uint64_t losses;
  uint64_t dropped_malformed;
  uint64_t dropped_foreign;
  uint64_t dropped_wrong_qkey;
  uint64_t dropped_wrong_pkey;
  uint64_t dropped_not_joined;
  uint64_t dropped_own_echo;
  uint64_t dropped_too_large;
  uint64_t dropped_overflow;
  uint64_t dropped_unsent;
  uint64_t dropped_control;
  uint64_t dropped_events;
} verbcast_counters;

VERBCAST_API int verbcast_endpoint_open(const verbcast_endpoint_options* options,
                                        verbcast_endpoint** endpoint);
/* Leaves every group. Its other handles must still be freed. */
VERBCAST_API void verbcast_endpoint_close(verbcast_endpoint* endpoint);
/* The one descriptor to poll: readable while there are events or datagrams. Do not close it. */
VERBCAST_API int verbcast_endpoint_fd(verbcast_endpoint* endpoint);
VERBCAST_API int verbcast_endpoint_counters(const verbcast_endpoint* endpoint,
                                            verbcast_counters* counters);

typedef enum verbcast_event_kind {
  VERBCAST_EVENT_JOINED = 1,
  VERBCAST_EVENT_FAILED = 2,
  VERBCAST_EVENT_LEFT = 3,
  VERBCAST_EVENT_LOST = 4,
  VERBCAST_EVENT_CONFLICT = 5,
  VERBCAST_EVENT_WRITABLE = 6,
  VERBCAST_EVENT_COMPLETED = 7
} verbcast_event_kind;

typedef struct verbcast_event {
  size_t size;
  verbcast_event_kind kind; /* Ignore kinds that you do not know. */
  verbcast_status status;
  uint64_t id; /* Of the membership, or of the region. */
  verbcast_group group;
  const char* reason; /* Never null. Valid until the endpoint's next event. */
} verbcast_event;

/* Returns 1 with an event, or 0 if none came in time. */
VERBCAST_API int verbcast_next_event(verbcast_endpoint* endpoint, verbcast_event* event,
                                     int64_t timeout);

/* ---- Membership ---- */

typedef struct verbcast_membership verbcast_membership;

typedef struct verbcast_join_options {
  size_t size;
  verbcast_loopback loopback;
  bool send_only;
  uint8_t reserved[3];
} verbcast_join_options;

typedef enum verbcast_state {
  VERBCAST_STATE_JOINING = 0,
  VERBCAST_STATE_JOINED = 1,
  VERBCAST_STATE_FAILED = 2,
  VERBCAST_STATE_LOST = 3,
  VERBCAST_STATE_LEFT = 4
} verbcast_state;

/* Until the join is complete, `group` is as it was given and the fields after it are zero. */
typedef struct verbcast_membership_info {
  size_t size;
  uint64_t id;
  verbcast_state state;
  verbcast_group group;
  verbcast_gid mgid;
  verbcast_peer source; /* What receivers see. */
  uint32_t qkey;
  size_t max_payload;
  size_t max_payload_with_immediate;
} verbcast_membership_info;

/* See verbcast::GroupCounters. */
typedef struct verbcast_group_counters {
  size_t size;
  uint64_t sent;
  uint64_t sent_bytes;
  uint64_t received;
  uint64_t received_bytes;
} verbcast_group_counters;

/* These two return at once; a JOINED or a FAILED event follows. `group` is text such as
 * "239.1.2.3", "ff15::1,qkey=0xb1b" or "any". */
VERBCAST_API int verbcast_join(verbcast_endpoint* endpoint, const char* group,
                               const verbcast_join_options* options,
                               verbcast_membership** membership);
/* A sockaddr_in, sockaddr_in6 or sockaddr_ib. Its port is ignored, and the zero address is "any".
 */
VERBCAST_API int verbcast_join_sockaddr(verbcast_endpoint* endpoint, const struct sockaddr* address,
                                        socklen_t length, const verbcast_join_options* options,
                                        verbcast_membership** membership);
/* Leaves, or cancels a pending join, and frees the handle. A LEFT event follows. */
VERBCAST_API void verbcast_leave(verbcast_membership* membership);
/* Blocks until the join is complete. Fails as the join did, or with VERBCAST_E_TIMED_OUT. */
VERBCAST_API int verbcast_membership_wait(verbcast_membership* membership, int64_t timeout);
VERBCAST_API int verbcast_membership_query(const verbcast_membership* membership,
                                           verbcast_membership_info* info);
VERBCAST_API int verbcast_membership_counters(const verbcast_membership* membership,
                                              verbcast_group_counters* counters);

/* ---- Datagrams ---- */

/* One datagram to send, gathered from at most VERBCAST_MAX_PIECES pieces. */
#define VERBCAST_MAX_PIECES 64
typedef struct verbcast_message {
  const struct iovec* pieces;
  size_t piece_count;
  uint32_t immediate; /* If has_immediate. In host byte order. */
  bool has_immediate;
} verbcast_message;

typedef struct verbcast_datagram {
  const void* payload; /* Valid until the endpoint's next receive. */
  size_t size;
  uint32_t immediate;
  bool has_immediate;
  bool is_reply; /* Then `group` is none. */
  verbcast_peer source;
  verbcast_group group;
} verbcast_datagram;

/* Returns how many datagrams it gave, up to `capacity`; 0 if none came in time. */
VERBCAST_API int verbcast_receive(verbcast_endpoint* endpoint, verbcast_datagram* datagrams,
                                  size_t capacity, int64_t timeout);

/* No send blocks. After VERBCAST_E_QUEUE_FULL, a WRITABLE event or verbcast_wait_writable() tells
 * when to go on. A call that takes a batch returns how many it took, in order; it fails only if it
 * took none, so calling it again with the rest gives the cause. */
VERBCAST_API int verbcast_send(verbcast_membership* membership, const void* payload, size_t size);
VERBCAST_API int verbcast_send_batch(verbcast_membership* membership,
                                     const verbcast_message* messages, size_t count);
/* To one peer. */
VERBCAST_API int verbcast_reply(verbcast_endpoint* endpoint, const verbcast_peer* peer,
                                const verbcast_message* messages, size_t count);
/* These two return VERBCAST_OK or VERBCAST_E_TIMED_OUT. The second waits until all that was sent
 * has left this host. */
VERBCAST_API int verbcast_wait_writable(verbcast_endpoint* endpoint, int64_t timeout);
VERBCAST_API int verbcast_flush(verbcast_endpoint* endpoint, int64_t timeout);

/* ---- Sparing a copy. See <verbcast/buffers.hpp> for threads and lifetimes. ---- */

/* Fill `buffer` and set `size`. It may be moved, but must be sent or released exactly once. */
typedef struct verbcast_loan {
  void* buffer;
  size_t capacity;
  size_t size;
  uint32_t immediate;
  bool has_immediate;
  uint64_t opaque[8];
} verbcast_loan;

/* VERBCAST_E_QUEUE_FULL if all the buffers are out. */
VERBCAST_API int verbcast_loan_take(verbcast_endpoint* endpoint, verbcast_loan* loan);
/* Those that it takes get a null `buffer`. */
VERBCAST_API int verbcast_send_loans(verbcast_membership* membership, verbcast_loan* loans,
                                     size_t count);
VERBCAST_API void verbcast_loan_release(verbcast_loan* loan);

/* It may be moved, but must be released exactly once. */
typedef struct verbcast_retained {
  const void* payload;
  size_t size;
  uint64_t opaque[8];
} verbcast_retained;

/* Keeps the payload of a datagram from the last receive. */
VERBCAST_API int verbcast_retain(verbcast_endpoint* endpoint, const verbcast_datagram* datagram,
                                 verbcast_retained* retained);
VERBCAST_API void verbcast_retained_release(verbcast_retained* retained);

typedef struct verbcast_region verbcast_region;

VERBCAST_API int verbcast_region_register(verbcast_endpoint* endpoint, const void* memory,
                                          size_t size, verbcast_region** region);
/* Waits until the local device has let go of the memory; for a second at most. */
VERBCAST_API void verbcast_region_deregister(verbcast_region* region);
/* Pieces within the region are sent in place, and must not change until they are complete. */
VERBCAST_API int verbcast_send_in_place(verbcast_membership* membership, verbcast_region* region,
                                        const verbcast_message* messages, size_t count);
VERBCAST_API uint64_t verbcast_region_id(const verbcast_region* region);
/* How many of the datagrams sent with it are complete. They complete in order. */
VERBCAST_API uint64_t verbcast_region_completed(const verbcast_region* region);
VERBCAST_API int verbcast_region_wait(verbcast_region* region, int64_t timeout);

#ifdef __cplusplus
}
#endif

#endif
