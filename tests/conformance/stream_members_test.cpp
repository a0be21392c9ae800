// Senders and receivers that are slow, late, many or dead.
#include <unistd.h>

#include "conformance/stream_fixture.hpp"

namespace verbcast::test::streams {
namespace {

TEST_F(Stream, TheSenderListsItsReceiversWithTheSlowestFirst) {
  sending.min_receivers = 2;
  Reader quick = open_reader();
  receiving.name = "idle";
  const Reader idle = open_reader();
  StreamSender sender = open_sender();
  for (const std::string& each : packetfuls(sender, 20)) send(sender, each);
  quick.to_message(sender.id(), 20);
  std::vector<ReceiverStatus> all;
  ASSERT_TRUE(eventually([&] {
    quick.take();
    all = sender.receivers();
    return all.at(0).packets_behind > all.at(1).packets_behind;
  }));
  EXPECT_EQ(std::pair(all[0].receiver, all[0].name),
            std::pair(idle.receiver.id(), std::string("idle")));
  EXPECT_EQ(all[1].address, quick.receiver.membership().source());
  sender.evict(idle.receiver.id());
  EXPECT_EQ(sender.receivers().size(), 1U);
}

TEST_F(Stream, ASlowReceiverIsEvictedByNameAndTold) {
  sending.deadline = least_deadline;
  Reader reader = open_reader();
  StreamSender sender = open_sender();
  const Texts messages = packetfuls(sender, 2 * least_window);
  for (const std::string& each : messages) send(sender, each);
  const SenderEvent evicted = await(sender, Told::evicted);
  EXPECT_EQ(evicted.receiver, reader.receiver.id());
  EXPECT_EQ(evicted.name, "reader");
  EXPECT_TRUE(sender.flush(patience));
  const Transcript& got = reader.to_end(sender.id());
  EXPECT_EQ(got.notices.back(), "evicted " + std::to_string(got.next));
  EXPECT_LE(got.messages.size(), least_window);
}

TEST_F(Stream, ASlowReceiverIsWaitedForAndBothEndsAreTold) {
  sending.slow_receiver = SlowReceiver::wait;
  sending.deadline = least_deadline;
  Reader reader = open_reader();
  StreamSender sender = open_sender();
  send(sender, "untaken");
  ASSERT_TRUE(sender.flush(patience));
  while (sender.next_event()) {
  }
  sender.finish();
  EXPECT_EQ(await(sender, Told::stalled).name, "reader");
  // The answer to its first report tells it, and the later ones show that this has arrived.
  const std::uint64_t reports = sender.counters().reports;
  ASSERT_TRUE(eventually([&] { return sender.counters().reports > reports + 2; }));
  EXPECT_FALSE(sender.wait_finished({}));
  EXPECT_EQ(reader.to_end(sender.id()).notices, (Texts{"started 0", "slow", "ended 1"}));
  await(sender, Told::confirmed);
}

TEST_F(Stream, ASlowReceiverIsRunAheadOfAndToldExactlyWhatItMissed) {
  sending.slow_receiver = SlowReceiver::run_ahead;
  Reader reader = open_reader();
  StreamSender sender = open_sender();
  const Texts messages = packetfuls(sender, 3 * least_window);
  for (const std::string& each : messages) send(sender, each);
  sender.finish();
  EXPECT_EQ(await(sender, Told::overrun).name, "reader");
  const Transcript& got = reader.to_end(sender.id());
  EXPECT_EQ(got.notices.back(), "ended " + std::to_string(messages.size()));
  EXPECT_LT(got.messages.size(), messages.size());
  for (const std::string& each : got.messages) ASSERT_TRUE(each == messages.at(std::stoul(each)));
}

TEST_F(Stream, TheProgramCanEvictAndASenderRefusesReceiversBeyondItsLimit) {
  sending.max_receivers = 1;
  sending.slow_receiver = SlowReceiver::wait;
  Reader first = open_reader();
  StreamSender sender = open_sender();
  await(sender, Told::joined);
  Reader second = open_reader();
  EXPECT_EQ(second.to_end(sender.id()).notices, Texts{"refused 0"});
  EXPECT_THAT(second.receiver.reason(sender.id()), testing::HasSubstr("all the receivers"));
  sender.evict(first.receiver.id());
  EXPECT_EQ(first.to_end(sender.id()).notices, (Texts{"started 0", "evicted 0"}));
  EXPECT_EQ(first.receiver.reason(sender.id()), "the sender evicted it");
}

// Each message takes a packet, and there are more of those than the window holds full ones.
TEST_F(Stream, AFeedGoesOnWhileADeadReceiverIsStillWaitedFor) {
  sending.min_receivers = 2;
  sending.deadline = 24h;
  Child dead([&](const Ready& ready) {
    const Reader reader = open_reader();
    ready();
    pause();
  });
  ASSERT_TRUE(dead.await_ready());
  Reader reader = open_reader();
  StreamSender sender = open_sender();
  send(sender, "first");
  dead.kill();
  for (std::size_t count = 1; count < 3 * least_window / 2; ++count) {
    reader.to_message(sender.id(), count);
    send(sender, "next");
    sender.push();
  }
  EXPECT_EQ(sender.receivers().size(), 2U);
}

// Whether it sees a gap depends on how much its fabric has kept for it.
TEST_F(Stream, AReceiverThatSleptThroughBothDeadlinesOfARunAheadGoesOn) {
  sending.slow_receiver = SlowReceiver::run_ahead;
  sending.deadline = receiving.deadline = patience / 10;
  receiving.endpoint.progress = Progress::manual;
  Reader sleeper = open_reader();
  StreamSender sender = open_sender();
  sleeper.until(sender.id(), [](const Transcript& got) { return !got.notices.empty(); });
  await(sender, Told::evicted);
  const Texts missed = packetfuls(sender, least_window + 1);
  for (const std::string& each : missed) send(sender, each);
  ASSERT_TRUE(sender.flush(patience));
  ASSERT_TRUE(eventually([&] {
    sleeper.take();
    return !sender.receivers().empty();
  }));
  send(sender, "fresh");
  sender.finish();
  const Transcript& got = sleeper.to_end(sender.id());
  EXPECT_EQ(got.notices.back(), "ended " + std::to_string(missed.size() + 1));
  EXPECT_EQ(got.messages.back(), "fresh");
}

TEST_F(Stream, SeveralShareAGroupAndARestartedSenderIsANewOne) {
  Reader reader = open_reader();
  StreamSender steady = open_sender();
  StreamSender restarted = open_sender();
  const StreamId before = restarted.id();
  send(steady, "one");
  send(restarted, "before");
  reader.to_message(before, 1);
  restarted = open_sender();
  send(restarted, "after");
  send(steady, "two");
  EXPECT_EQ(reader.to_message(steady.id(), 2).messages, (Texts{"one", "two"}));
  EXPECT_EQ(reader.to_message(restarted.id(), 1).messages, Texts{"after"});
  EXPECT_EQ(reader.to_end(before).notices, (Texts{"started 0", "lost 1"}));
  EXPECT_EQ(reader.streams[before].status, Status::closed);
}

TEST_F(Stream, ALateJoinerStartsAfterTheMessageThatIsUnderWay) {
  Reader early = open_reader();
  StreamSender sender = open_sender();
  const StreamId id = sender.id();
  // It cannot all leave while `early` takes nothing.
  const std::string large(packetfuls(sender, 1)[0].size() * 3 * least_window, 'x');
  send(sender, large, true);
  await(sender, Told::joined);
  Reader late = open_reader();
  await(sender, Told::joined);
  const Texts rest{"whole"};
  {
    const std::jthread sends = send_meanwhile(sender, rest);
    const std::jthread reads([&] { EXPECT_NO_THROW(early.to_end(id)); });
    late.to_end(id);
  }
  EXPECT_EQ(late.streams[id].notices, (Texts{"started 1", "ended 2"}));
  EXPECT_EQ(late.streams[id].messages, rest);
  EXPECT_TRUE(early.streams[id].messages == (Texts{large, "whole"}));
}

TEST_F(Stream, ADeadSenderIsReported) {
  Child child([this](const Ready& ready) {
    StreamSender sender = open_sender();
    ready();
    send(sender, "last words");
    pause();
  });
  ASSERT_TRUE(child.await_ready());
  receiving.deadline = std::max<std::chrono::milliseconds>(1s, 4 * claim_time());
  Reader reader = open_reader();
  ASSERT_TRUE(reader.take(patience));
  const StreamId id = reader.streams.begin()->first;
  reader.to_message(id, 1);
  child.kill();
  EXPECT_EQ(reader.to_end(id).notices, (Texts{"started 0", "lost 1"}));
  EXPECT_EQ(reader.streams[id].status, Status::timed_out);
}

TEST_F(Stream, ASenderThatWasSilentBeforeItsWelcomeIsJoinedWhenItReturns) {
  sending.endpoint.progress = Progress::manual;
  receiving.deadline = least_deadline;
  receiving.endpoint.progress = Progress::manual;
  Reader reader = open_reader();
  StreamSender sender = open_sender();
  // Each end runs only within its own calls, so the sender never hears the hello.
  ASSERT_TRUE(eventually([&] { return sender.counters().packets > 0; }));
  ASSERT_TRUE(eventually([&] { return reader.receiver.counters().packets > 0; }));
  EXPECT_FALSE(reader.take(receiving.deadline * 5 / 4));
  ASSERT_TRUE(eventually([&] {
    sender.push();
    return reader.take();
  }));
  EXPECT_EQ(reader.streams[sender.id()].notices.front(), "started 0");
}

TEST_F(Stream, TheSenderWaitsForAManualConfirmationAndHearsOfAClosedReceiver) {
  sending.min_receivers = 2;
  receiving.confirm_at_end = false;
  Reader careful = open_reader();
  std::optional<Reader> closed = open_reader();
  StreamSender sender = open_sender();
  send(sender, "only");
  sender.finish();
  careful.to_end(sender.id());
  closed->to_end(sender.id());
  closed.reset();
  EXPECT_EQ(await(sender, Told::left).reason, "the receiver was closed");
  EXPECT_FALSE(sender.wait_finished(10ms));
  careful.receiver.confirm(sender.id());
  EXPECT_EQ(await(sender, Told::confirmed).receiver, careful.receiver.id());
  EXPECT_TRUE(sender.wait_finished(patience));
}

TEST_F(Stream, AJoinThatCannotCarryAStreamFailsWithItsCause) {
  // The claim of `any` makes the join complete only after the constructor.
  address = Group::parse("any,payload=100");
  try {
    std::ignore = open_sender();
    ADD_FAILURE() << "it joined";
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), testing::HasSubstr("a stream needs datagrams of 256 bytes"));
  }
}

// With manual progress all the work is on this thread, whose allocations are counted.
void expect_no_allocation_in_the_steady_state(Stream& test) {
  test.sending.endpoint.progress = test.receiving.endpoint.progress = Progress::manual;
  StreamSender sender = test.open_sender();
  StreamReceiver receiver = test.open_reader().receiver;
  const std::string text(20'000, 'x');
  const auto deliver = [&](int rounds) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    for (int round = 0; round < rounds; ++round) {
      const Bytes message = as_bytes(text).first(round % 2 == 0 ? 100 : text.size());
      bool sent = false;
      for (bool taken = false; !taken;) {
        if (std::chrono::steady_clock::now() > deadline) return false;
        sent = sent || sender.send(message).status == Status::ok;
        sender.push();
        for (const Delivery& each : receiver.receive(100us))
          taken = taken || each.kind == Got::message;
      }
    }
    return true;
  };
  // A buffer is free again only once its block is consumed, so the warm-up fills a few blocks.
  ASSERT_TRUE(deliver(100));
  // The control group's announcements allocate now and then, and so the best of a few counts.
  std::size_t fewest = SIZE_MAX;
  for (int attempt = 0; attempt < 5 && fewest > 0; ++attempt) {
    const std::size_t before = allocations();
    const bool delivered = deliver(20);
    fewest = std::min(fewest, allocations() - before);
    ASSERT_TRUE(delivered);
  }
  EXPECT_EQ(fewest, 0U);
}

TEST_F(Stream, AllocatesNothingInItsSteadyState) {
  expect_no_allocation_in_the_steady_state(*this);
}

TEST_F(Stream, WithAKeyAllocatesNothingInItsSteadyState) {
  sending.key = receiving.key = Key::generate();
  expect_no_allocation_in_the_steady_state(*this);
}

}  // namespace
}  // namespace verbcast::test::streams
