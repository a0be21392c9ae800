// What <verbcast/stream.h> adds to the C++ streams: handles, structs and codes.
#include <verbcast/stream.h>

#include "conformance/c_api.hpp"

namespace verbcast::test {
namespace {

using CSender = std::unique_ptr<verbcast_sender, decltype(&verbcast_sender_close)>;
using CReceiver = std::unique_ptr<verbcast_receiver, decltype(&verbcast_receiver_close)>;

class CStream : public testing::Test {
 public:
  void open_both(const char* group) {
    sending.min_receivers = 1;
    receiving.name = "in C";
    ok(verbcast_sender_open(group, &sending, &sender));
    owned_sender_.reset(sender);
    verbcast_group joined{};
    ok(verbcast_sender_wait_joined(sender, c_patience, &joined));
    EXPECT_EQ(verbcast_sender_send(sender, "early", 5), VERBCAST_E_QUEUE_FULL);
    EXPECT_EQ(verbcast_sender_wait_writable(sender, 0), VERBCAST_E_TIMED_OUT);
    std::array<char, VERBCAST_TEXT_SIZE> text{};
    ok(verbcast_group_to_text(&joined, text.data(), text.size()));
    ok(verbcast_receiver_open(text.data(), &receiving, &receiver));
    owned_receiver_.reset(receiver);
    ok(verbcast_receiver_wait_joined(receiver, c_patience, nullptr));
    ok(verbcast_sender_wait_writable(sender, c_patience));
  }

  /// These two pass over other kinds.
  verbcast_sender_event await(verbcast_sender_event_kind kind) {
    auto event = sized<verbcast_sender_event>();
    while (ok(verbcast_sender_next_event(sender, &event, c_patience)) == 1) {
      if (event.kind == kind) return event;
    }
    throw std::runtime_error("no such event came");
  }
  verbcast_delivery receive(verbcast_delivery_kind kind) {
    do {
      while (!unread_.empty()) {
        const verbcast_delivery next = unread_.front();
        unread_ = unread_.subspan(1);
        if (next.kind == kind) return next;
      }
      const verbcast_delivery* first = nullptr;
      const int count = ok(verbcast_receiver_receive(receiver, &first, c_patience));
      unread_ = {first, static_cast<std::size_t>(count)};
    } while (!unread_.empty());
    throw std::runtime_error("no such delivery came");
  }
  std::string receive_text() {
    const verbcast_delivery got = receive(VERBCAST_DELIVERY_MESSAGE);
    return {static_cast<const char*>(got.payload), got.size};
  }

  verbcast_sender_options sending = sized<verbcast_sender_options>();
  verbcast_receiver_options receiving = sized<verbcast_receiver_options>();
  verbcast_sender* sender = nullptr;
  verbcast_receiver* receiver = nullptr;

 private:
  CSender owned_sender_{nullptr, verbcast_sender_close};
  CReceiver owned_receiver_{nullptr, verbcast_receiver_close};
  std::span<const verbcast_delivery> unread_;
};

TEST_F(CStream, CarriesMessagesGapsAndAConfirmation) {
  static const std::string large = pattern(20'000);
  sending.max_message = large.size();
  receiving.max_message = large.size() - 1;
  receiving.confirm_manually = true;
  open_both("any");
  EXPECT_TRUE(readable(ok(verbcast_sender_fd(sender))));
  ok(verbcast_sender_register_memory(sender, large.data(), large.size()));
  ok(verbcast_sender_send(sender, nullptr, 0));
  ok(verbcast_sender_send_in_place(sender, large.data(), large.size() - 1));
  ok(verbcast_sender_send(sender, large.data(), large.size()));
  expect_failure(verbcast_sender_send(sender, large.data(), large.size() + 1), VERBCAST_E_TOO_LARGE,
                 "20000");
  ok(verbcast_sender_push(sender));
  ok(verbcast_sender_flush(sender, c_patience));
  std::uint64_t released = 0;
  ok(verbcast_sender_released(sender, &released));
  EXPECT_EQ(released, 3U);
  ok(verbcast_sender_finish(sender));

  EXPECT_TRUE(readable(ok(verbcast_receiver_fd(receiver))));
  EXPECT_EQ(receive_text(), "");
  EXPECT_TRUE(receive_text() == large.substr(0, large.size() - 1));
  const verbcast_delivery gap = receive(VERBCAST_DELIVERY_GAP);
  EXPECT_EQ(std::tuple(gap.stream, gap.status, gap.number, gap.count),
            std::tuple(verbcast_sender_id(sender), VERBCAST_E_TOO_LARGE, 2U, 1U));
  receive(VERBCAST_DELIVERY_ENDED);
  EXPECT_EQ(verbcast_sender_wait_finished(sender, 0), VERBCAST_E_TIMED_OUT);
  ok(verbcast_receiver_confirm(receiver, gap.stream));
  ok(verbcast_receiver_flush(receiver, c_patience));
  ok(verbcast_sender_wait_finished(sender, c_patience));
  EXPECT_EQ(await(VERBCAST_SENDER_CONFIRMED).receiver, verbcast_receiver_id(receiver));

  auto counters = sized<verbcast_stream_counters>();
  ok(verbcast_sender_counters(sender, &counters));
  EXPECT_EQ(counters.message_bytes, (2 * large.size()) - 1);
  ok(verbcast_receiver_counters(receiver, &counters));
  EXPECT_EQ(counters.messages, 2U);
}

TEST_F(CStream, ReceivesIntoTheCallersMemoryAndTellsHowItArrived) {
  receiving.from_oldest = true;
  open_both("239.77.62.9");
  const std::uint64_t stream = receive(VERBCAST_DELIVERY_STARTED).stream;
  const std::string large = pattern(40'000);
  std::string memory(large.size(), '\0');
  ok(verbcast_receiver_receive_into(receiver, stream, 0, memory.data(), memory.size()));
  expect_failure(verbcast_receiver_receive_into(receiver, stream, 0, memory.data(), 1),
                 VERBCAST_E_INVALID_ARGUMENT, "has memory already");
  const std::chrono::nanoseconds before = std::chrono::steady_clock::now().time_since_epoch();
  ok(verbcast_sender_send(sender, large.data(), large.size()));
  EXPECT_EQ(receive(VERBCAST_DELIVERY_MESSAGE).payload, memory.data());
  EXPECT_TRUE(memory == large);
  auto arrival = sized<verbcast_arrival>();
  ok(verbcast_receiver_arrival(receiver, 0, &arrival));
  EXPECT_GT(arrival.time_ns, before.count());
  expect_failure(verbcast_receiver_arrival(receiver, 1, &arrival), VERBCAST_E_INVALID_ARGUMENT,
                 "index");
  expect_failure(verbcast_pin_service_thread(1U << 20), VERBCAST_E_INVALID_ARGUMENT, "CPU");
}

TEST_F(CStream, ALeavingReceiverIsNamedWithItsReason) {
  open_both("239.77.62.1");
  auto slowest = sized<verbcast_receiver_status>();
  EXPECT_EQ(verbcast_sender_slowest(sender, &slowest), 1);
  EXPECT_EQ(slowest.receiver, verbcast_receiver_id(receiver));
  EXPECT_STREQ(std::data(slowest.name), "in C");
  ok(verbcast_receiver_leave(receiver, receive(VERBCAST_DELIVERY_STARTED).stream, "had enough"));
  const verbcast_sender_event left = await(VERBCAST_SENDER_LEFT);
  EXPECT_STREQ(left.name, "in C");
  EXPECT_STREQ(left.reason, "had enough");
}

TEST_F(CStream, AnEvictedReceiverIsTold) {
  open_both("239.77.62.2");
  ok(verbcast_sender_evict(sender, await(VERBCAST_SENDER_JOINED).receiver));
  const verbcast_delivery evicted = receive(VERBCAST_DELIVERY_EVICTED);
  EXPECT_EQ(evicted.status, VERBCAST_E_CLOSED);
  const char* reason = nullptr;
  ok(verbcast_receiver_reason(receiver, evicted.stream, &reason));
  EXPECT_STREQ(reason, "the sender evicted it");
}

TEST_F(CStream, AWaitThatCanNeverEndIsNotCalledATimeout) {
  open_both("239.77.62.3");
  Child child([this](const std::function<void()>&) {
    for (const auto wait :
         {verbcast_sender_wait_writable, verbcast_sender_flush, verbcast_sender_wait_finished}) {
      EXPECT_EQ(wait(sender, VERBCAST_FOREVER), VERBCAST_E_CLOSED);
    }
    EXPECT_EQ(verbcast_receiver_flush(receiver, VERBCAST_FOREVER), VERBCAST_E_CLOSED);
  });
  EXPECT_TRUE(child.succeeded());
  ok(verbcast_sender_finish(sender));
  EXPECT_EQ(verbcast_sender_wait_writable(sender, VERBCAST_FOREVER), VERBCAST_E_CLOSED);
}

TEST_F(CStream, BadArgumentsAreNamed) {
  constexpr verbcast_status invalid = VERBCAST_E_INVALID_ARGUMENT;
  expect_failure(verbcast_sender_open(nullptr, nullptr, &sender), invalid, "group is null");
  expect_failure(verbcast_receiver_open("10.0.0.1", nullptr, &receiver), invalid, "multicast");
  expect_failure(verbcast_receiver_open("any", nullptr, nullptr), invalid, "receiver is null");
  expect_failure(verbcast_sender_finish(nullptr), invalid, "is null");
  auto bad = sending;
  bad.slow_receiver = static_cast<verbcast_slow_receiver>(3);
  expect_failure(verbcast_sender_open("any", &bad, &sender), invalid, "verbcast_slow_receiver");
  bad = sending;
  bad.deadline_ms = 1;
  expect_failure(verbcast_sender_open("any", &bad, &sender), invalid, "deadline");
  verbcast_sender_close(nullptr);
  verbcast_receiver_close(nullptr);

  open_both("239.77.62.4");
  expect_failure(verbcast_sender_send(sender, nullptr, 1), invalid, "payload is null");
  expect_failure(verbcast_receiver_receive(receiver, nullptr, 0), invalid, "deliveries is null");
  verbcast_sender_event unsized{};
  expect_failure(verbcast_sender_next_event(sender, &unsized, 0), invalid, "size");
  await(VERBCAST_SENDER_JOINED);
}

TEST_F(CStream, ABatchIsTakenUpToTheFirstMessageThatIsTooLarge) {
  sending.max_message = 5;
  open_both("239.77.9.9");
  std::string text = "abcdef";
  const std::array<iovec, 3> batch{{{text.data(), 2}, {nullptr, 0}, {text.data(), 6}}};
  EXPECT_EQ(verbcast_sender_send_batch(sender, batch.data(), 3), 2);
  EXPECT_EQ(verbcast_sender_send_batch(sender, &batch[2], 1), VERBCAST_E_TOO_LARGE);
  EXPECT_EQ(receive(VERBCAST_DELIVERY_MESSAGE).size, 2U);
  EXPECT_EQ(receive(VERBCAST_DELIVERY_MESSAGE).size, 0U);
}

TEST_F(CStream, AKeyPassesThroughTextAndReachesBothEnds) {
  verbcast_key made{};
  verbcast_key parsed{};
  std::array<char, VERBCAST_TEXT_SIZE> text{};
  ok(verbcast_key_generate(&made));
  EXPECT_EQ(verbcast_key_to_text(&made, text.data(), text.size()), 64);
  ok(verbcast_key_parse(text.data(), &parsed));
  expect_failure(verbcast_key_parse("password", &parsed), VERBCAST_E_INVALID_ARGUMENT, "not a key");
  expect_failure(verbcast_key_load("/dev/null", &parsed), VERBCAST_E_INVALID_ARGUMENT, "empty");
  sending.key = &made;
  receiving.key = &parsed;
  open_both("239.77.62.5");
  ok(verbcast_sender_send(sender, "secret", 6));
  EXPECT_EQ(receive_text(), "secret");

  const StreamReceiver keyless(group("239.77.62.5"));
  auto counters = sized<verbcast_stream_counters>();
  EXPECT_TRUE(eventually([&] {
    ok(verbcast_sender_counters(sender, &counters));
    return counters.dropped_wrong_key > 0;
  }));
}

}  // namespace
}  // namespace verbcast::test
