/* Reliable streams in C. It mirrors <verbcast/stream.hpp>, which says more of each call, and the
 * rules of <verbcast/verbcast.h> hold. */
#ifndef VERBCAST_STREAM_H
#define VERBCAST_STREAM_H

#include <verbcast/key.h>
#include <verbcast/verbcast.h>

#ifdef __cplusplus
extern "C" {
#endif

/* See verbcast::StreamCounters. */
typedef struct verbcast_stream_counters {
  size_t size;
  uint64_t messages;
  uint64_t message_bytes;
  uint64_t packets;
  uint64_t packet_bytes;
  uint64_t retransmissions;
  uint64_t parities;
  uint64_t reports;
  uint64_t dropped_malformed;
  uint64_t dropped_foreign;
  uint64_t dropped_unneeded;
  uint64_t dropped_wrong_key;
  uint64_t dropped_tampered;
  uint64_t dropped_replayed;
} verbcast_stream_counters;

/* ---- Sending ---- */

typedef struct verbcast_sender verbcast_sender;

typedef enum verbcast_slow_receiver {
  VERBCAST_SLOW_EVICT = 0,
  VERBCAST_SLOW_WAIT = 1,
  VERBCAST_SLOW_RUN_AHEAD = 2
} verbcast_slow_receiver;

typedef struct verbcast_sender_options {
  size_t size;
  const verbcast_endpoint_options* endpoint;
  size_t min_receivers;
  size_t max_receivers;
  size_t window;
  size_t max_message;
  uint64_t max_rate;
  verbcast_slow_receiver slow_receiver;
  uint32_t deadline_ms;
  uint8_t program_checks_data;
  uint8_t unused[7];
  const verbcast_key* key; /* Null: that of $VERBCAST_KEY_FILE, or else no encryption. */
  uint8_t reserved[8];
} verbcast_sender_options;

typedef enum verbcast_sender_event_kind {
  VERBCAST_SENDER_JOINED = 1,
  VERBCAST_SENDER_CONFIRMED = 2,
  VERBCAST_SENDER_LEFT = 3,
  VERBCAST_SENDER_STALLED = 4,
  VERBCAST_SENDER_EVICTED = 5,
  VERBCAST_SENDER_OVERRUN = 6,
  VERBCAST_SENDER_WRITABLE = 7,
  VERBCAST_SENDER_FINISHED = 8,
  VERBCAST_SENDER_FAILED = 9,
  VERBCAST_SENDER_RELAYED = 10,
  VERBCAST_SENDER_REACHED = 11
} verbcast_sender_event_kind;

typedef struct verbcast_sender_event {
  size_t size;
  verbcast_sender_event_kind kind;
  uint64_t receiver;
  verbcast_peer address;
  const char* name; /* These two are never null, and are valid until the sender's next event. */
  const char* reason;
} verbcast_sender_event;

/* See verbcast::ReceiverStatus. */
typedef struct verbcast_receiver_status {
  size_t size;
  uint64_t receiver;
  verbcast_peer address;
  char name[VERBCAST_TEXT_SIZE];
  uint64_t packets_behind;
  uint64_t rate;
  int64_t round_trip_ns;
  uint64_t lost;
  uint64_t repairs;
  bool relayed;
} verbcast_receiver_status;

/* Returns at once; sends are VERBCAST_E_QUEUE_FULL until the join is complete. */
VERBCAST_API int verbcast_sender_open(const char* group, const verbcast_sender_options* options,
                                      verbcast_sender** sender);
VERBCAST_API void verbcast_sender_close(verbcast_sender* sender);
/* Blocks until the join is complete, or is again after an outage. Then gives the group to tell
 * receivers, unless that is null. */
VERBCAST_API int verbcast_sender_wait_joined(verbcast_sender* sender, int64_t timeout,
                                             verbcast_group* group);
VERBCAST_API uint64_t verbcast_sender_id(const verbcast_sender* sender);
VERBCAST_API int verbcast_sender_fd(verbcast_sender* sender);
VERBCAST_API int verbcast_sender_counters(const verbcast_sender* sender,
                                          verbcast_stream_counters* counters);
/* Returns how many receivers there are, and describes the slowest if there is any. */
VERBCAST_API int verbcast_sender_slowest(const verbcast_sender* sender,
                                         verbcast_receiver_status* status);

VERBCAST_API int verbcast_sender_send(verbcast_sender* sender, const void* message, size_t size);
/* One message for each of `messages`. Returns how many it took, at most 256, or fails if it took
 * none. */
VERBCAST_API int verbcast_sender_send_batch(verbcast_sender* sender, const struct iovec* messages,
                                            size_t count);
/* `message` must not change until verbcast_sender_released() has passed its number. */
VERBCAST_API int verbcast_sender_send_in_place(verbcast_sender* sender, const void* message,
                                               size_t size);
VERBCAST_API int verbcast_sender_register_memory(verbcast_sender* sender, const void* memory,
                                                 size_t size);
VERBCAST_API int verbcast_sender_released(verbcast_sender* sender, uint64_t* messages);
VERBCAST_API int verbcast_sender_push(verbcast_sender* sender);
VERBCAST_API int verbcast_sender_finish(verbcast_sender* sender);
VERBCAST_API int verbcast_sender_evict(verbcast_sender* sender, uint64_t receiver);

/* These three, like verbcast_receiver_flush(), return VERBCAST_OK, VERBCAST_E_TIMED_OUT, or at once
 * the reason why no wait would help. After a timeout, verbcast_last_error() says what was heard. */
VERBCAST_API int verbcast_sender_wait_writable(verbcast_sender* sender, int64_t timeout);
VERBCAST_API int verbcast_sender_flush(verbcast_sender* sender, int64_t timeout);
VERBCAST_API int verbcast_sender_wait_finished(verbcast_sender* sender, int64_t timeout);
/* Returns 1 with an event, or 0 if none came in time. */
VERBCAST_API int verbcast_sender_next_event(verbcast_sender* sender, verbcast_sender_event* event,
                                            int64_t timeout);

/* ---- Receiving ---- */

typedef struct verbcast_receiver verbcast_receiver;

typedef struct verbcast_receiver_options {
  size_t size;
  const verbcast_endpoint_options* endpoint;
  const char* name;
  size_t max_streams;
  size_t window;
  size_t max_message;
  uint32_t deadline_ms;
  bool confirm_manually;
  bool from_oldest;
  uint16_t read_delay_us;
  const verbcast_key* key; /* Null: that of $VERBCAST_KEY_FILE, or else no encryption. */
  uint8_t reserved[8];
} verbcast_receiver_options;

typedef enum verbcast_delivery_kind {
  VERBCAST_DELIVERY_MESSAGE = 1,
  VERBCAST_DELIVERY_STARTED = 2,
  VERBCAST_DELIVERY_GAP = 3,
  VERBCAST_DELIVERY_SLOW = 4,
  VERBCAST_DELIVERY_ENDED = 5,
  VERBCAST_DELIVERY_LOST = 6,
  VERBCAST_DELIVERY_EVICTED = 7,
  VERBCAST_DELIVERY_REFUSED = 8
} verbcast_delivery_kind;

typedef struct verbcast_delivery {
  verbcast_delivery_kind kind; /* Ignore kinds that you do not know. */
  verbcast_status status;
  uint64_t stream;
  uint64_t number;
  uint64_t count;
  const void* payload; /* Valid until the receiver's next receive. */
  size_t size;
} verbcast_delivery;

/* See verbcast::Delivery. */
typedef struct verbcast_arrival {
  size_t size;
  int64_t time_ns; /* On CLOCK_MONOTONIC. */
  bool repaired;
} verbcast_arrival;

VERBCAST_API int verbcast_receiver_open(const char* group, const verbcast_receiver_options* options,
                                        verbcast_receiver** receiver);
VERBCAST_API void verbcast_receiver_close(verbcast_receiver* receiver);
VERBCAST_API int verbcast_receiver_wait_joined(verbcast_receiver* receiver, int64_t timeout,
                                               verbcast_group* group);
VERBCAST_API uint64_t verbcast_receiver_id(const verbcast_receiver* receiver);
VERBCAST_API int verbcast_receiver_fd(verbcast_receiver* receiver);
VERBCAST_API int verbcast_receiver_counters(const verbcast_receiver* receiver,
                                            verbcast_stream_counters* counters);

/* Points `deliveries` at an array that is valid until the next receive, and returns its length; 0
 * if nothing came in time. */
VERBCAST_API int verbcast_receiver_receive(verbcast_receiver* receiver,
                                           const verbcast_delivery** deliveries, int64_t timeout);
/* Tells how the delivery at `index` of the last receive came. */
VERBCAST_API int verbcast_receiver_arrival(const verbcast_receiver* receiver, size_t index,
                                           verbcast_arrival* arrival);
/* Has message `number` of `stream` received straight into `memory`, if it fits. The memory is the
 * receiver's until a receive gives that message, a gap that covers it or the stream's end. */
VERBCAST_API int verbcast_receiver_receive_into(verbcast_receiver* receiver, uint64_t stream,
                                                uint64_t number, void* memory, size_t size);
/* Points `reason` at why a stream was refused or evicted, which is valid until the next call. */
VERBCAST_API int verbcast_receiver_reason(verbcast_receiver* receiver, uint64_t stream,
                                          const char** reason);
/* The same for what has been heard and what has not, after a receive that gave nothing. */
VERBCAST_API int verbcast_receiver_diagnosis(verbcast_receiver* receiver, const char** diagnosis);
/* Returns 1 if that stream comes by unicast from other members now, and else 0. */
VERBCAST_API int verbcast_receiver_is_relayed(const verbcast_receiver* receiver, uint64_t stream);
VERBCAST_API int verbcast_receiver_confirm(verbcast_receiver* receiver, uint64_t stream);
VERBCAST_API int verbcast_receiver_leave(verbcast_receiver* receiver, uint64_t stream,
                                         const char* reason);
VERBCAST_API int verbcast_receiver_flush(verbcast_receiver* receiver, int64_t timeout);

#ifdef __cplusplus
}
#endif

#endif
