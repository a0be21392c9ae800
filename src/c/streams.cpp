// <verbcast/stream.h>.
#include <verbcast/stream.h>

#include <array>
#include <vector>

#include "c/boundary.hpp"

using namespace verbcast;
using namespace verbcast::c;
using std::chrono::nanoseconds;

struct verbcast_sender {
  StreamSender stream;
  SenderEvent last_event{};
  bool finished = false;
};

struct verbcast_receiver {
  StreamReceiver stream;
  std::vector<verbcast_delivery> last_batch{};
  std::span<const Delivery> last_deliveries{};
  std::string last_reason{};
};

namespace {

static_assert(static_cast<int>(SlowReceiver::run_ahead) == VERBCAST_SLOW_RUN_AHEAD &&
              static_cast<int>(SenderEvent::Kind::reached) == VERBCAST_SENDER_REACHED &&
              static_cast<int>(Delivery::Kind::refused) == VERBCAST_DELIVERY_REFUSED);

/// Calls `action` with the stream behind a handle.
template <typename Handle, typename Action>
int with(Handle* handle, Action action) noexcept {
  return guarded([&] { return action(required(handle, "the handle").stream); });
}

template <typename Options, typename Given>
Options shared_options(const Given& from) {
  Options to{.endpoint = to_cpp(from.endpoint)};
  if (from.deadline_ms != 0) to.deadline = std::chrono::milliseconds(from.deadline_ms);
  if (from.window != 0) to.window = from.window;
  if (from.max_message != 0) to.max_message = from.max_message;
  if (from.key != nullptr) to.key = to_cpp(*from.key);
  return to;
}

int wait_joined(auto* handle, std::int64_t timeout, verbcast_group* group) noexcept {
  return with(handle, [&](auto& stream) {
    stream.wait_joined(nanoseconds(timeout));
    if (group != nullptr) *group = to_c(stream.membership().group());
  });
}

int wait_for(auto* handle, auto wait, std::int64_t timeout) noexcept {
  return with(handle, [&](auto& stream) {
    const bool in_time = (stream.*wait)(nanoseconds(timeout));
    if (!in_time) stream.wait_joined({});  // It throws whatever has closed the stream.
    return timeout <= 0 ? code_of_wait(in_time) : code_of_wait(in_time, stream);
  });
}

int counters_of(const auto* handle, verbcast_stream_counters* counters) noexcept {
  return with(handle, [&](const auto& stream) { write_counters(counters, stream.counters()); });
}

}  // namespace

int verbcast_sender_open(const char* group, const verbcast_sender_options* options,
                         verbcast_sender** sender) {
  return guarded([&] {
    auto& result = required(sender, "sender");
    const verbcast_sender_options from = read_options(options);
    auto to = shared_options<SenderOptions>(from);
    to.min_receivers = from.min_receivers;
    if (from.max_receivers != 0) to.max_receivers = from.max_receivers;
    to.slow_receiver = static_cast<SlowReceiver>(
        checked(from.slow_receiver, VERBCAST_SLOW_RUN_AHEAD, "verbcast_slow_receiver"));
    to.max_rate = from.max_rate;
    to.program_checks_data = from.program_checks_data != 0;
    result = new verbcast_sender{StreamSender(Group::parse(&required(group, "group")), to)};
  });
}

void verbcast_sender_close(verbcast_sender* sender) { delete sender; }

int verbcast_sender_wait_joined(verbcast_sender* sender, int64_t timeout, verbcast_group* group) {
  return wait_joined(sender, timeout, group);
}

uint64_t verbcast_sender_id(const verbcast_sender* sender) {
  return sender != nullptr ? static_cast<uint64_t>(sender->stream.id()) : 0;
}

int verbcast_sender_fd(verbcast_sender* sender) {
  return with(sender, [](StreamSender& stream) { return stream.fd(); });
}

int verbcast_sender_counters(const verbcast_sender* sender, verbcast_stream_counters* counters) {
  return counters_of(sender, counters);
}

int verbcast_sender_slowest(const verbcast_sender* sender, verbcast_receiver_status* status) {
  return with(sender, [&](const StreamSender& stream) {
    const std::vector<ReceiverStatus> all = stream.receivers();
    const ReceiverStatus slowest = all.empty() ? ReceiverStatus{} : all.front();
    verbcast_receiver_status result{0,
                                    static_cast<uint64_t>(slowest.receiver),
                                    to_c(slowest.address),
                                    {},
                                    slowest.packets_behind,
                                    slowest.rate,
                                    slowest.round_trip.count(),
                                    slowest.lost,
                                    slowest.repairs,
                                    slowest.relayed};
    slowest.name.copy(result.name, sizeof result.name - 1);
    write_result(status, result, "status");
    return static_cast<int>(all.size());
  });
}

int verbcast_sender_send(verbcast_sender* sender, const void* message, size_t size) {
  return with(sender, [&](StreamSender& stream) {
    return code_of_send(stream.send(bytes_at(message, size)));
  });
}

int verbcast_sender_send_batch(verbcast_sender* sender, const iovec* messages, size_t count) {
  return with(sender, [&](StreamSender& stream) {
    std::array<Bytes, 256> batch;
    const std::size_t offered = std::min(count, batch.size());
    for (std::size_t i = 0; i < offered; ++i) {
      const iovec& each = (&required(messages, "messages"))[i];
      batch[i] = bytes_at(each.iov_base, each.iov_len);
    }
    const SendResult result = stream.send(std::span(batch).first(offered));
    return result.sent > 0 ? static_cast<int>(result.sent) : code_of_send(result);
  });
}

int verbcast_sender_send_in_place(verbcast_sender* sender, const void* message, size_t size) {
  return with(sender, [&](StreamSender& stream) {
    return code_of_send(stream.send_in_place(bytes_at(message, size)));
  });
}

int verbcast_sender_register_memory(verbcast_sender* sender, const void* memory, size_t size) {
  return with(sender,
              [&](StreamSender& stream) { stream.register_memory(bytes_at(memory, size)); });
}

int verbcast_sender_released(verbcast_sender* sender, uint64_t* messages) {
  return with(sender,
              [&](StreamSender& stream) { required(messages, "messages") = stream.released(); });
}

int verbcast_sender_push(verbcast_sender* sender) {
  return with(sender, [](StreamSender& stream) { stream.push(); });
}

int verbcast_sender_finish(verbcast_sender* sender) {
  return with(sender, [&](StreamSender& stream) {
    stream.finish();
    sender->finished = true;
  });
}

int verbcast_sender_evict(verbcast_sender* sender, uint64_t receiver) {
  return with(sender, [&](StreamSender& stream) { stream.evict(ReceiverId{receiver}); });
}

int verbcast_sender_wait_writable(verbcast_sender* sender, int64_t timeout) {
  if (sender != nullptr && sender->finished) return fail(Status::closed, "the stream is finished");
  return wait_for(sender, &StreamSender::wait_writable, timeout);
}

int verbcast_sender_flush(verbcast_sender* sender, int64_t timeout) {
  return wait_for(sender, &StreamSender::flush, timeout);
}

int verbcast_sender_wait_finished(verbcast_sender* sender, int64_t timeout) {
  return wait_for(sender, &StreamSender::wait_finished, timeout);
}

int verbcast_sender_next_event(verbcast_sender* sender, verbcast_sender_event* event,
                               int64_t timeout) {
  return with(sender, [&](StreamSender& stream) {
    size_of(event, "event");  // Before an event is taken, which would then be lost.
    auto next = stream.next_event(nanoseconds(timeout));
    if (!next) return 0;
    const SenderEvent& kept = sender->last_event = *std::move(next);
    write_result(event,
                 {0, static_cast<verbcast_sender_event_kind>(kept.kind),
                  static_cast<uint64_t>(kept.receiver), to_c(kept.address), kept.name.c_str(),
                  kept.reason.c_str()},
                 "event");
    return 1;
  });
}

int verbcast_receiver_open(const char* group, const verbcast_receiver_options* options,
                           verbcast_receiver** receiver) {
  return guarded([&] {
    auto& result = required(receiver, "receiver");
    const verbcast_receiver_options from = read_options(options);
    auto to = shared_options<ReceiverOptions>(from);
    if (from.name != nullptr) to.name = from.name;
    if (from.max_streams != 0) to.max_streams = from.max_streams;
    to.confirm_at_end = !from.confirm_manually;
    to.from_oldest = from.from_oldest;
    to.read_delay = std::chrono::microseconds(from.read_delay_us);
    result = new verbcast_receiver{StreamReceiver(Group::parse(&required(group, "group")), to)};
  });
}

void verbcast_receiver_close(verbcast_receiver* receiver) { delete receiver; }

int verbcast_receiver_wait_joined(verbcast_receiver* receiver, int64_t timeout,
                                  verbcast_group* group) {
  return wait_joined(receiver, timeout, group);
}

uint64_t verbcast_receiver_id(const verbcast_receiver* receiver) {
  return receiver != nullptr ? static_cast<uint64_t>(receiver->stream.id()) : 0;
}

int verbcast_receiver_fd(verbcast_receiver* receiver) {
  return with(receiver, [](StreamReceiver& stream) { return stream.fd(); });
}

int verbcast_receiver_counters(const verbcast_receiver* receiver,
                               verbcast_stream_counters* counters) {
  return counters_of(receiver, counters);
}

int verbcast_receiver_receive(verbcast_receiver* receiver, const verbcast_delivery** deliveries,
                              int64_t timeout) {
  return with(receiver, [&](StreamReceiver& stream) {
    auto& result = required(deliveries, "deliveries");
    std::vector<verbcast_delivery>& batch = receiver->last_batch;
    batch.clear();
    receiver->last_deliveries = {};
    receiver->last_deliveries = stream.receive(nanoseconds(timeout));
    for (const Delivery& each : receiver->last_deliveries) {
      batch.push_back({static_cast<verbcast_delivery_kind>(each.kind),
                       static_cast<verbcast_status>(code_of(each.status)),
                       static_cast<uint64_t>(each.stream), each.number, each.count,
                       each.payload.data(), each.payload.size()});
    }
    result = batch.data();
    return static_cast<int>(batch.size());
  });
}

int verbcast_receiver_arrival(const verbcast_receiver* receiver, size_t index,
                              verbcast_arrival* arrival) {
  return with(receiver, [&](const StreamReceiver&) {
    if (index >= receiver->last_deliveries.size())
      throw Error(Status::invalid_argument, "the last receive gave no delivery at that index");
    const Delivery& which = receiver->last_deliveries[index];
    write_result(arrival,
                 {0, nanoseconds(which.arrived.time_since_epoch()).count(), which.repaired},
                 "arrival");
  });
}

int verbcast_receiver_receive_into(verbcast_receiver* receiver, uint64_t stream, uint64_t number,
                                   void* memory, size_t size) {
  return with(receiver, [&](StreamReceiver& streams) {
    required(static_cast<std::byte*>(memory), "memory");
    const Status status =
        streams.receive_into(StreamId{stream}, number, {static_cast<std::byte*>(memory), size});
    if (status == Status::ok) return 0;
    return fail(status, status == Status::closed
                            ? "that stream has not started, or is over"
                            : "the memory is empty, or the message is past or has memory already");
  });
}

int verbcast_receiver_confirm(verbcast_receiver* receiver, uint64_t stream) {
  return with(receiver, [&](StreamReceiver& streams) { streams.confirm(StreamId{stream}); });
}

int verbcast_receiver_reason(verbcast_receiver* receiver, uint64_t stream, const char** reason) {
  return with(receiver, [&](const StreamReceiver& streams) {
    const char*& result = required(reason, "reason");
    receiver->last_reason = streams.reason(StreamId{stream});
    result = receiver->last_reason.c_str();
  });
}

int verbcast_receiver_diagnosis(verbcast_receiver* receiver, const char** diagnosis) {
  return with(receiver, [&](const StreamReceiver& streams) {
    const char*& result = required(diagnosis, "diagnosis");
    receiver->last_reason = streams.diagnosis();
    result = receiver->last_reason.c_str();
  });
}

int verbcast_receiver_is_relayed(const verbcast_receiver* receiver, uint64_t stream) {
  return with(receiver, [&](const StreamReceiver& streams) {
    return streams.is_relayed(StreamId{stream}) ? 1 : 0;
  });
}

int verbcast_receiver_leave(verbcast_receiver* receiver, uint64_t stream, const char* reason) {
  return with(receiver, [&](StreamReceiver& streams) {
    streams.leave(StreamId{stream}, reason != nullptr ? reason : "");
  });
}

int verbcast_receiver_flush(verbcast_receiver* receiver, int64_t timeout) {
  return wait_for(receiver, &StreamReceiver::flush, timeout);
}
