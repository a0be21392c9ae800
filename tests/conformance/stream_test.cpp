// Reliable streams through their drivers. unit/stream_test.cpp has the protocol under bad networks.
#include <sys/mman.h>
#include <unistd.h>

#include <thread>

#include "conformance/stream_fixture.hpp"

namespace verbcast::test::streams {
namespace {

TEST_F(Stream, MessagesOfEverySizeReachEveryReceiverOnceAndInOrder) {
  sending.min_receivers = 2;
  Reader first = open_reader();
  Reader second = open_reader();
  StreamSender sender = open_sender();
  const std::size_t packet = std::min<std::size_t>(sender.membership().max_payload(), 9000);
  Texts messages{"", "", "x", pattern(16383), pattern(16384), ""};
  for (std::size_t size = packet - 36; size < packet - 24; ++size)
    messages.push_back(pattern(size));
  messages.push_back(pattern((least_window + 10) * packet));
  messages.emplace_back("last");
  const StreamId id = sender.id();
  {
    const std::jthread sends = send_meanwhile(sender, messages);
    const std::jthread reads([&] { EXPECT_NO_THROW(second.to_end(id)); });
    first.to_end(id);
  }
  ASSERT_TRUE(sender.wait_finished(patience));
  for (Reader* const reader : {&first, &second}) {
    EXPECT_TRUE(reader->streams[id].messages == messages);
    EXPECT_EQ(reader->streams[id].notices, (Texts{"started 0", "ended 20"}));
    EXPECT_EQ(reader->receiver.counters().message_bytes, sender.counters().message_bytes);
    EXPECT_TRUE(reader->receiver.flush(patience));
    EXPECT_EQ(await(sender, Told::confirmed).name, "reader");
  }
}

TEST_F(Stream, AnEmptyOneEndsAndASenderOnAnyTellsItsGroup) {
  address = Group::any();
  StreamSender sender(address, sending);
  EXPECT_EQ(sender.send(as_bytes("early")).status, Status::queue_full);
  sender.wait_joined(patience);
  address = sender.membership().group();
  Reader reader = open_reader();
  EXPECT_EQ(await(sender, Told::joined).receiver, reader.receiver.id());
  sender.finish();
  EXPECT_EQ(reader.to_end(sender.id()).notices, (Texts{"started 0", "ended 0"}));
  await(sender, Told::finished);
}

TEST_F(Stream, FinishedBeforeItsReceiversCameItStillWaitsForThem) {
  StreamSender sender = open_sender();
  sender.finish();
  EXPECT_FALSE(sender.wait_finished({}));
  Reader reader = open_reader();
  EXPECT_EQ(reader.to_end(sender.id()).notices, (Texts{"started 0", "ended 0"}));
  EXPECT_TRUE(sender.wait_finished(patience));
}

TEST_F(Stream, AfterFinishItIsNeverWritable) {
  StreamSender sender = open_sender();
  EXPECT_EQ(sender.send(as_bytes("early")).status, Status::queue_full);
  Reader reader = open_reader();
  await(sender, Told::joined);
  sender.finish();
  EXPECT_EQ(sender.send(as_bytes("late")).status, Status::closed);
  EXPECT_FALSE(sender.wait_writable(patience));
  EXPECT_FALSE(sender.next_event().has_value());
}

TEST_F(Stream, AReceiverThatTakesNothingHoldsTheSenderBackUntilWritable) {
  address = group("ff15::77:60");
  Reader reader = open_reader();
  StreamSender sender = open_sender();
  await(sender, Told::joined);
  const Texts messages = packetfuls(sender, 2 * least_window);
  std::size_t sent = 0;
  while (sent < least_window) send(sender, messages[sent++]);
  ASSERT_TRUE(sender.flush(patience));
  while (sender.next_event()) {
  }
  while (sender.send(as_bytes(messages.at(sent)))) ++sent;
  EXPECT_FALSE(sender.wait_writable(10ms));
  EXPECT_FALSE(sender.flush({}));

  Texts all = reader.to_message(sender.id(), sent).messages;
  EXPECT_EQ(sender.next_event(patience).value().kind, Told::writable);
  EXPECT_TRUE(sender.send(as_bytes(messages[sent])));
  EXPECT_TRUE(std::ranges::equal(all, std::span(messages).first(sent)));
}

TEST_F(Stream, WithManualProgressTheDescriptorsAloneDriveItAndThenFallQuiet) {
  sending.endpoint.progress = receiving.endpoint.progress = Progress::manual;
  Reader reader{StreamReceiver(address, receiving)};
  StreamSender sender(address, sending);
  const Texts messages(60, pattern(10'000));
  std::size_t sent = 0;
  const auto send_more = [&] {
    while (sent < messages.size() && sender.send(as_bytes(messages[sent]))) ++sent;
    if (sent == messages.size()) sender.finish();
  };
  send_more();
  std::array<pollfd, 2> fds{{{sender.fd(), POLLIN, 0}, {reader.receiver.fd(), POLLIN, 0}}};
  bool finished = false;
  ASSERT_TRUE(eventually([&] {
    const int ready = poll(fds.data(), fds.size(), 0);
    if (fds[1].revents != 0) reader.take();
    if (const auto event = fds[0].revents != 0 ? sender.next_event() : std::nullopt) {
      if (event->kind == Told::writable) send_more();
      finished = finished || event->kind == Told::finished;
    }
    return finished && ready == 0;
  }));
  EXPECT_TRUE(reader.streams[sender.id()].messages == messages);
}

// What was delivered takes up the window, and the stream's place, until the next receive().
TEST_F(Stream, TheDescriptorAsksForTheReceiveThatFreesWhatWasDelivered) {
  receiving.max_streams = 1;
  Reader reader = open_reader();
  const int fd = reader.receiver.fd();
  {
    StreamSender sender = open_sender();
    send(sender, "only");
    sender.finish();
    reader.to_end(sender.id());
    ASSERT_TRUE(reader.receiver.flush(patience));
  }
  for (int look = 0; look < 20; ++look) {
    reader.receiver.flush({});
    ASSERT_TRUE(readable(fd));
  }
  EXPECT_FALSE(reader.take());
  EXPECT_TRUE(eventually([fd] { return !readable(fd); }));
}

TEST_F(Stream, ALoneMessageLeavesWithinItsOwnCall) {
  sending.endpoint.progress = Progress::manual;
  Reader reader = open_reader();
  StreamSender sender = open_sender();
  ASSERT_TRUE(eventually([&] {
    sender.push();
    return reader.take();
  }));
  for (std::size_t count = 1; count <= 3; ++count) {
    send(sender, "lone");
    reader.to_message(sender.id(), count);
    ASSERT_TRUE(sender.flush(patience));
  }
}

TEST_F(Stream, SmallMessagesSharePacketsAndTheTailOfABurstLeavesByItself) {
  Reader reader = open_reader();
  StreamSender sender = open_sender();
  await(sender, Told::joined);
  const std::vector<Bytes> batch(2000, as_bytes("small"));
  EXPECT_EQ(sender.send(batch).sent, batch.size());
  for (int i = 0; i < 20; ++i) send(sender, "burst");
  EXPECT_EQ(reader.to_message(sender.id(), batch.size() + 20).messages.back(), "burst");
  EXPECT_LT(sender.counters().packets, batch.size() / 4);
}

TEST_F(Stream, InPlaceMessagesAreReleasedOnlyOnceTheReceiverHasThem) {
  receiving.endpoint.progress = Progress::manual;
  std::string registered = pattern(40'000);
  const std::string plain = pattern(30'000);
  const Texts expected{registered, plain, "small", pattern(40'000, 1)};
  Reader reader = open_reader();
  StreamSender sender = open_sender();
  sender.register_memory(as_bytes(registered));
  reader.until(sender.id(), [](const Transcript& got) { return !got.notices.empty(); });
  send(sender, registered, true);
  send(sender, plain, true);
  send(sender, "small", true);
  EXPECT_FALSE(sender.flush(10ms));
  EXPECT_EQ(sender.released(), 0U);
  ASSERT_TRUE(eventually([&] {
    reader.take();
    return sender.released() == 3;
  }));
  std::ranges::copy(expected[3], registered.begin());
  send(sender, registered, true);
  EXPECT_TRUE(reader.to_message(sender.id(), 4).messages == expected);
}

TEST_F(Stream, TheServiceThreadAcknowledgesAndRepairsWhileTheProgramIsAway) {
  sending.min_receivers = 2;
  Reader away = open_reader();
  receiving.endpoint = {.progress = Progress::manual, .udp_offload = false, .receive_depth = 4};
  Reader flooded = open_reader();
  StreamSender sender = open_sender();
  flooded.until(sender.id(), [](const Transcript& got) { return !got.notices.empty(); });
  ASSERT_TRUE(sender.wait_writable(patience));

  // With its queue full of these, it loses the message.
  Endpoint noisy = open({.udp_offload = false});
  Membership noise = joined(noisy, address.to_string(), send_only);
  send_all(noisy, noise, std::vector<Message>(200, {.payload = as_bytes("noise")}));
  ASSERT_TRUE(noisy.flush(patience));
  send(sender, "lost at first");
  away.to_message(sender.id(), 1);

  EXPECT_EQ(flooded.to_message(sender.id(), 1).messages, Texts{"lost at first"});
  // On shm a receiver has no queue of its own to fill.
  EXPECT_EQ(flooded.receiver.counters().retransmissions > 0,
            sender.endpoint().fabric() != FabricKind::shm);
  EXPECT_GT(away.receiver.counters().dropped_malformed, 0U);
  flooded.receiver.leave(sender.id(), "done");
  ASSERT_TRUE(flooded.receiver.flush(patience));
  send(sender, "never taken");
  EXPECT_TRUE(sender.flush(patience));
  EXPECT_EQ(await(sender, Told::left).reason, "done");
}

TEST_F(Stream, TooLargeAMessageIsRefusedByTheSenderOrAGapAtTheReceiver) {
  sending.max_message = 20'000;
  receiving.max_message = 10;
  Reader reader = open_reader();
  StreamSender sender = open_sender();
  await(sender, Told::joined);
  const std::string text = pattern(20'001);
  const Bytes bytes = as_bytes(text);
  const std::array batch{bytes.first(11), bytes.first(10), bytes.first(20'000), bytes};
  const SendResult result = sender.send(batch);
  EXPECT_EQ(std::tuple(result.sent, result.status, result.limit),
            std::tuple(3U, Status::too_large, 20'000U));
  EXPECT_EQ(sender.send_in_place(bytes).status, Status::too_large);
  sender.finish();
  const Transcript& got = reader.to_end(sender.id());
  EXPECT_EQ(got.notices, (Texts{"started 0", "gap 0+1", "gap 2+1", "ended 3"}));
  EXPECT_EQ(got.status, Status::too_large);
}

TEST_F(Stream, InAForkedChildItIsClosedAndItsEndHarmsNobody) {
  std::optional<Reader> reader = open_reader();
  std::optional<StreamSender> sender = open_sender();
  send(*sender, "before");
  Child child([&](const Ready&) {
    EXPECT_EQ(sender->send(as_bytes("from the child")).status, Status::closed);
    sender->finish();
    EXPECT_FALSE(sender->flush(patience));
    EXPECT_FALSE(sender->next_event(patience).has_value());
    EXPECT_THAT([&] { reader->take(); }, fails_with(Status::closed, "fork"));
    reader->receiver.leave(sender->id(), "forked");
    sender.reset();
    reader.reset();
  });
  EXPECT_TRUE(child.succeeded());
  send(*sender, "after");
  sender->finish();
  EXPECT_EQ(reader->to_end(sender->id()).messages, (Texts{"before", "after"}));
  await(*sender, Told::confirmed);
}

TEST_F(Stream, WantOfMemoryOnTheServiceThreadFailsTheReceiverAndNotTheProcess) {
  Child child([this](const Ready&) {
    sending.deadline = least_deadline;
    const std::vector<std::byte> message(std::size_t{1} << 20);
    StreamSender sender = open_sender();
    StreamReceiver receiver(address, receiving);
    await(sender, Told::joined);
    limit_allocations(message.size() - 1);
    ASSERT_TRUE(sender.send_in_place(message));
    await(sender, Told::evicted);
    EXPECT_THAT([&] { receiver.receive(patience); }, fails_with(Status::no_resources, "memory"));
  });
  EXPECT_TRUE(child.succeeded());
}

TEST_F(Stream, BadOptionsAreNamed) {
  const auto expect_refusal = [](const std::function<void()>& open, const char* words) {
    EXPECT_THAT(open, fails_with(Status::invalid_argument, words));
  };
  const std::initializer_list<std::pair<SenderOptions, const char*>> senders{
      {{.min_receivers = 3, .max_receivers = 2}, "min_receivers"},
      {{.max_receivers = 0}, "max_receivers"},
      {{.deadline = -1ms}, "deadline"},
      {{.window = SIZE_MAX}, "window"},
      {{.max_message = std::size_t{1} << 32}, "max_message"},
      {{.max_rate = 1}, "max_rate"}};
  for (const auto& each : senders)
    expect_refusal([&] { const StreamSender sender(address, each.first); }, each.second);
  const std::initializer_list<std::pair<ReceiverOptions, const char*>> receivers{
      {{.name = std::string(129, 'x')}, "name"},
      {{.max_streams = 0}, "max_streams"},
      {{.deadline = least_deadline - 1ms}, "deadline"},
      {{.read_delay = 1s}, "read_delay"},
      {{.window = SIZE_MAX}, "window"}};
  for (const auto& each : receivers)
    expect_refusal([&] { const StreamReceiver receiver(address, each.first); }, each.second);
  address = group("239.77.61.1,payload=100");
  expect_refusal([this] { std::ignore = open_sender(); }, "needs datagrams of 256 bytes");
  expect_refusal([this] { std::ignore = open_reader(); }, "needs datagrams of 256 bytes");
}

TEST_F(Stream, MembersAgreeOnTheSmallestPacket) {
  StreamSender sender = open_sender();
  address = group(address.to_string() + ",payload=256");
  Reader reader = open_reader();
  const Texts messages{pattern(300), pattern(20'000)};
  const StreamId id = sender.id();
  const std::jthread sends = send_meanwhile(sender, messages);
  EXPECT_TRUE(reader.to_end(id).messages == messages);
}

// system/test_conformance.py runs this one by itself, and only once.
TEST(Huge, AMessageOfOneGibibyteArrivesIntact) {
  constexpr std::size_t size = std::size_t{1} << 30;
  void* const memory =
      mmap(nullptr, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  auto* const text = static_cast<char*>(memory);
  for (std::size_t at = size - 1; at < size; at -= 1'000'003) text[at] = static_cast<char>(at | 1U);
  const std::string_view message(text, size);
  {
    StreamReceiver receiver(group("239.77.61.2"));
    StreamSender sender(group("239.77.61.2"), {.min_receivers = 1});
    EXPECT_EQ(sender.send(as_bytes({text, size + 1})).status, Status::too_large);
    send(sender, message, true);
    ASSERT_EQ(receiver.receive(patience).size(), 1U);
    const auto batch = receiver.receive(10 * patience);
    ASSERT_EQ(batch.size(), 1U);
    EXPECT_TRUE(as_text(batch[0].payload) == message);
  }
  munmap(memory, size + 1);
}

}  // namespace
}  // namespace verbcast::test::streams
