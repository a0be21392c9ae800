// Streams with a key. team_test.cpp has teams with one.
#include "conformance/stream_fixture.hpp"

namespace verbcast::test::streams {
namespace {

TEST_F(Stream, WithAKeyDeliversMessagesOfEverySizeAndDropsNothing) {
  sending.key = receiving.key = Key::generate();
  StreamSender sender = open_sender();
  Reader reader = open_reader();
  const Texts messages{"", "small", pattern(sender.membership().max_payload()), pattern(200'000)};
  const auto thread = send_meanwhile(sender, messages, true);
  EXPECT_TRUE(reader.to_end(sender.id()).messages == messages);
  const StreamCounters counters = reader.receiver.counters();
  EXPECT_EQ(counters.dropped_wrong_key + counters.dropped_tampered + counters.dropped_replayed +
                counters.dropped_malformed,
            0U);
  EXPECT_EQ(reader.receiver.key_mismatch(), "");
}

TEST_F(Stream, WithAKeyServesOnlyThoseWhoHaveItAndBothEndsSayWhatTheyHeard) {
  sending.key = Key::generate();
  StreamSender sender = open_sender();
  for (const bool has_key : {true, false}) {
    receiving.key = has_key ? std::optional(Key::generate()) : std::nullopt;
    Reader stranger = open_reader();
    const std::string of_stranger = has_key ? "has another key" : "has no key";
    EXPECT_TRUE(
        eventually([&] { return sender.key_mismatch().find(of_stranger) != std::string::npos; }));
    EXPECT_THAT(sender.diagnosis(), testing::HasSubstr(of_stranger));
    EXPECT_THAT(stranger.receiver.diagnosis(),
                testing::HasSubstr(has_key ? "has another key" : "encrypts"));
    EXPECT_GT(stranger.receiver.counters().dropped_wrong_key, 0U);
    EXPECT_FALSE(stranger.take());
  }
  EXPECT_GT(sender.counters().dropped_wrong_key, 0U);
  EXPECT_THAT(sender.receivers(), testing::IsEmpty());

  receiving.key = sending.key;
  Reader member = open_reader();
  send(sender, "secret");
  EXPECT_EQ(member.to_message(sender.id(), 1).messages, Texts{"secret"});
}

TEST_F(Stream, WithAKeyTakesNothingInClear) {
  receiving.key = Key::generate();
  Reader reader = open_reader();
  const StreamSender sender = open_sender();
  EXPECT_TRUE(eventually([&] { return !sender.key_mismatch().empty(); }));
  EXPECT_THAT(reader.receiver.key_mismatch(), testing::HasSubstr("has no key"));
  EXPECT_EQ(reader.receiver.counters().packets, 0U);
}

}  // namespace
}  // namespace verbcast::test::streams
