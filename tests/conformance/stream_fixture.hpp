// What the tests of streams share.
#pragma once

#include <map>
#include <thread>

#include "conformance/fixture.hpp"

namespace verbcast::test::streams {

using namespace std::chrono_literals;
using Ready = std::function<void()>;
using Texts = std::vector<std::string>;
using Told = SenderEvent::Kind;
using Got = Delivery::Kind;

inline constexpr std::chrono::milliseconds least_deadline = 300ms;
inline constexpr std::size_t least_window = 256;  // In packets, so that little traffic fills it.

/// What a receiver was given of one stream.
struct Transcript {
  Texts messages;
  Texts notices;  ///< Such as "started 0" and "gap 3+2".
  std::uint64_t next = 0;
  Status status = Status::ok;  ///< The last that was not ok.
  bool over = false;

  void add(const Delivery& delivery) {
    EXPECT_FALSE(over);
    if (delivery.kind == Got::started) next = delivery.number;
    if (delivery.kind != Got::slow) {
      EXPECT_EQ(delivery.number, next);
    }
    if (delivery.status != Status::ok) status = delivery.status;
    over = delivery.kind >= Got::ended;
    if (delivery.kind == Got::message) {
      messages.emplace_back(as_text(delivery.payload));
      ++next;
      return;
    }
    std::string& notice = notices.emplace_back(to_string(delivery.kind));
    if (delivery.kind != Got::slow) notice += " " + std::to_string(delivery.number);
    if (delivery.kind != Got::gap) return;
    notice += "+" + std::to_string(delivery.count);
    next += delivery.count;
  }
};

struct Reader {
  StreamReceiver receiver;
  std::map<StreamId, Transcript> streams{};

  /// Returns whether there was anything.
  bool take(std::chrono::nanoseconds timeout = {}) {
    const auto batch = receiver.receive(timeout);
    for (const Delivery& delivery : batch) streams[delivery.stream].add(delivery);
    return !batch.empty();
  }
  Transcript& until(StreamId stream, const std::function<bool(const Transcript&)>& done) {
    while (!done(streams[stream])) {
      if (!take(patience)) throw std::runtime_error("nothing was delivered");
    }
    return streams[stream];
  }
  Transcript& to_message(StreamId stream, std::size_t count) {
    return until(stream, [=](const Transcript& got) { return got.messages.size() >= count; });
  }
  Transcript& to_end(StreamId stream) {
    return until(stream, [](const Transcript& got) { return got.over; });
  }
};

inline void send(StreamSender& sender, std::string_view text, bool in_place = false) {
  while (true) {
    const SendResult result =
        in_place ? sender.send_in_place(as_bytes(text)) : sender.send(as_bytes(text));
    if (result) return;
    if (result.status != Status::queue_full || !sender.wait_writable(patience))
      throw std::runtime_error(result.message());
  }
}

/// Sends and finishes on a thread of its own, so that the test is free to receive.
inline std::jthread send_meanwhile(StreamSender& sender, const Texts& messages,
                                   bool in_place = false) {
  return std::jthread([&sender, &messages, in_place] {
    EXPECT_NO_THROW(for (const std::string& each : messages) send(sender, each, in_place));
    sender.finish();
  });
}

/// Passes over events of other kinds.
inline SenderEvent await(StreamSender& sender, Told kind) {
  while (const auto event = sender.next_event(patience)) {
    if (event->kind == kind) return *event;
  }
  throw std::runtime_error(std::string("no event came that says ") + to_string(kind));
}

/// Each takes a packet of its own.
inline Texts packetfuls(const StreamSender& sender, std::size_t count) {
  const std::size_t size = std::min<std::size_t>(sender.membership().max_payload(), 9000) - 100;
  Texts messages;
  for (std::size_t i = 0; i < count; ++i) messages.push_back(std::to_string(i).append(size, '.'));
  return messages;
}

class Stream : public testing::Test {
 public:
  [[nodiscard]] StreamSender open_sender() const {
    StreamSender sender(address, sending);
    sender.wait_joined(patience);
    return sender;
  }
  [[nodiscard]] Reader open_reader() const {
    Reader reader{StreamReceiver(address, receiving)};
    reader.receiver.wait_joined(patience);
    return reader;
  }

  // One for each test, so that none hears the last words of another.
  static inline int groups_used = 0;
  Group address = group("239.77.60." + std::to_string(++groups_used % 256));
  SenderOptions sending{.min_receivers = 1, .deadline = patience, .window = 1};
  ReceiverOptions receiving{.name = "reader", .deadline = patience, .window = 1};
};

}  // namespace verbcast::test::streams
