#include "conformance/fixture.hpp"

namespace verbcast::test {
namespace {

using testing::ElementsAre;

/// A send-only endpoint and a receiver, in each address family.
class Datagrams : public testing::TestWithParam<const char*> {
 public:
  Endpoint sender = open();
  Endpoint receiver = open();
  Membership speaking = joined(sender, GetParam(), send_only);
  Membership listening = joined(receiver, GetParam());
};
INSTANTIATE_TEST_SUITE_P(, Datagrams,
                         testing::Values("239.77.10.1", "ff15::77:10", "mgid:ff12:401b:ffff::1"));

TEST_P(Datagrams, ArriveWithTheirGroupSourceAndImmediate) {
  const std::vector<Message> batch{
      {as_bytes("plain")}, {as_bytes("marked"), {}, 0xa1b2c3d4}, {{}, {}, 0}, {}};
  send_all(sender, speaking, batch);
  for (const Message& message : batch) {
    const Received got = receive_one(receiver);
    EXPECT_EQ(std::tuple(got.group, got.source, got.text, got.immediate),
              std::tuple(group(GetParam()).with_qkey(listening.group().qkey()), speaking.source(),
                         as_text(message.payload), message.immediate));
  }
  EXPECT_EQ(std::pair(sender.counters().sent, sender.counters().sent_bytes), std::pair(4UL, 11UL));
  EXPECT_EQ(std::pair(receiver.counters().received, receiver.counters().received_bytes),
            std::pair(4UL, 11UL));
}

TEST_P(Datagrams, OfOtherSourcesAreNotTakenByAMemberThatNamesOne) {
  const IpAddress own{speaking.source().gid};
  IpAddress other = own;
  other.gid.bytes.back() ^= 0x40;
  const auto from = [](const IpAddress& source) {
    return group(GetParam()).with_source(source).to_string();
  };
  Endpoint choosy = open();
  const Membership of_other = joined(choosy, from(other));
  send_all(sender, speaking, std::array{Message{as_bytes("unwanted")}});
  EXPECT_EQ(receive_one(receiver).text, "unwanted");
  EXPECT_TRUE(choosy.receive_batch(std::chrono::milliseconds(1)).empty());

  const Membership of_own = joined(choosy, from(own));
  send_all(sender, speaking, std::array{Message{as_bytes("wanted")}});
  EXPECT_EQ(receive_one(choosy).group.source(), own);
  EXPECT_EQ(std::pair(of_own.counters().received, of_other.counters().received),
            std::pair(1UL, 0UL));
  const IpAddress of_another_kind =
      IpAddress::parse(own.is_ipv4() ? "fd00::1" : "10.0.0.1").value();
  EXPECT_THAT([&] { joined(choosy, from(of_another_kind)); },
              fails_with(Status::invalid_argument, "can come from"));
}

TEST_P(Datagrams, OfEverySizeArriveWholeAndInOrder) {
  // Runs of equal sizes, and steps up and down, as these are where a batch is cut.
  std::vector<std::string> texts;
  texts.reserve(425);
  for (std::size_t size = 0; size < 70; ++size) texts.push_back(pattern(size));
  for (std::size_t size = 260; size > 180; --size) texts.push_back(pattern(size));
  for (std::size_t i = 0; i < 200; ++i) texts.push_back(pattern(33, i));
  for (std::size_t i = 0; i < 70; ++i) texts.push_back(pattern(1000, i));
  for (std::size_t i = 0; i < 5; ++i) texts.push_back(pattern(speaking.max_payload() - i));
  for (std::span rest(texts); !rest.empty();) {
    const auto part = rest.first(std::min<std::size_t>(rest.size(), 140));
    rest = rest.subspan(part.size());
    std::vector<Message> batch;
    for (const std::string& text : part) batch.push_back({as_bytes(text)});
    send_all(sender, speaking, batch);
    for (const std::string& text : part) ASSERT_EQ(receive_one(receiver).text, text);
  }
}

TEST_P(Datagrams, AreGatheredFromPieces) {
  const std::string body = pattern(500);
  const std::array rest{as_bytes(""), as_bytes(body), as_bytes("-tail")};
  speaking.send({.payload = as_bytes("head-"), .rest = rest});
  speaking.send({.payload = {}, .rest = std::span(rest).last(1)});
  EXPECT_EQ(receive_one(receiver).text, "head-" + body + "-tail");
  EXPECT_EQ(receive_one(receiver).text, "-tail");
}

TEST_P(Datagrams, AboveTheLimitAreRefusedWithTheLimit) {
  const std::string fits = pattern(speaking.max_payload_with_immediate());
  const std::string large = pattern(speaking.max_payload() + 1);
  const SendResult result = speaking.send(
      std::vector<Message>{{as_bytes(fits), {}, 1}, {as_bytes(large)}, {as_bytes("after")}});
  EXPECT_EQ(std::pair(result.sent, result.status), std::pair(1UL, Status::too_large));
  EXPECT_THAT(result.message(), testing::HasSubstr(std::to_string(speaking.max_payload())));
  EXPECT_EQ(speaking.send({as_bytes(large).first(fits.size() + 1), {}, 1}).limit, fits.size());
  EXPECT_EQ(receive_one(receiver).text, fits);

  Membership limited = joined(sender, std::string(GetParam()) + ",payload=10", send_only);
  EXPECT_EQ(limited.send(as_bytes("eleven byte")).limit, 10U);
  EXPECT_TRUE(limited.send({as_bytes("just right"), {}, 1}));
  EXPECT_EQ(receive_one(receiver).text, "just right");
}

TEST_P(Datagrams, AReplyReachesOnlyTheSenderEvenASendOnlyOne) {
  Endpoint bystander = open();
  const Membership standing_by = joined(bystander, GetParam());
  send_text(speaking, "question");
  const Peer asker = receive_one(receiver).source;
  EXPECT_TRUE(
      receiver.reply(asker, std::vector<Message>{{as_bytes("one"), {}, 7}, {as_bytes("two")}}));

  const Received got = receive_one(sender);
  EXPECT_EQ(std::tuple(got.group, got.source, got.text, got.immediate),
            std::tuple(Group(), listening.source(), "one", 7U));
  EXPECT_EQ(receive_one(sender).text, "two");
  EXPECT_EQ(receive_one(bystander).text, "question");
  EXPECT_TRUE(bystander.receive_batch().empty());
  EXPECT_EQ(receiver.reply({}, as_bytes("nobody")).status, Status::invalid_argument);
  EXPECT_EQ(receiver.reply({listening.mgid(), asker.qpn}, as_bytes("all")).status,
            Status::invalid_argument);
}

TEST_P(Datagrams, KeepTheDescriptorReadableUntilAllAreTaken) {
  const int fd = receiver.fd();
  waiting_events(receiver);
  for (int round = 0; round < 3; ++round) {
    send_all(sender, speaking, std::vector<Message>(100, {as_bytes("x")}));
    std::size_t count = 0;
    while (count < 100 && readable(fd, patience)) count += receiver.receive_batch({}, 7).size();
    ASSERT_EQ(count, 100U);
    EXPECT_TRUE(eventually([&] { return receiver.receive_batch().empty() && !readable(fd); }));
  }
}

TEST(Datagram, AReplyToAPeerThatHasGoneHarmsNothing) {
  Endpoint endpoint = open();
  Membership member = joined(endpoint, "239.77.11.1");
  const Peer gone = [] {
    Endpoint brief = open();
    return joined(brief, "239.77.11.2").source();
  }();
  for (int i = 0; i < 3; ++i) {
    EXPECT_TRUE(endpoint.reply(gone, as_bytes("anyone?")));
    send_text(member, "still here");
    EXPECT_EQ(receive_one(endpoint).text, "still here");
  }
  waiting_events(endpoint);
  EXPECT_TRUE(
      eventually([&] { return endpoint.receive_batch().empty() && !readable(endpoint.fd()); }));
}

TEST(Datagram, QueuesOfOneStillWork) {
  Endpoint endpoint = open({.send_depth = 1, .receive_depth = 1});
  Membership member = joined(endpoint, "239.77.11.3");
  for (std::size_t i = 0; i < 20; ++i) {
    const std::string text = pattern(300, i);
    EXPECT_TRUE(endpoint.receive_batch().empty());
    send_all(endpoint, member, std::array{Message{as_bytes(text)}});
    ASSERT_EQ(receive_one(endpoint).text, text);
  }
}

TEST(Datagram, AHandlerMaySendAndLeave) {
  Endpoint endpoint = open();
  Membership first = joined(endpoint, "239.77.11.4");
  Membership second = joined(endpoint, "239.77.11.5");
  send_text(first, "relay");
  endpoint.receive(
      [&](const Datagram& datagram) {
        first.leave();
        second.send(datagram.payload);
      },
      patience);
  EXPECT_THAT(heard_from(endpoint, endpoint), ElementsAre("relay"));
}

TEST(Datagram, TheDataPathAllocatesNothing) {
  Endpoint endpoint = open();
  Membership member = joined(endpoint, "239.77.11.6");
  const std::string memory = pattern(500);
  Region region = endpoint.register_memory(as_bytes(memory));
  const std::vector<Message> batch(5, {as_bytes(memory)});
  const auto round = [&] {
    Loan loan = endpoint.loan();
    std::size_t expected = member.send(batch).sent + member.send(batch, region).sent +
                           member.send(loan).sent + endpoint.reply(member.source(), batch).sent;
    const auto keep = [&](const Datagram& datagram) {
      if (!datagram.payload.empty()) std::ignore = endpoint.retain(datagram);
      --expected;
    };
    while (expected > 0 && endpoint.receive(keep, patience) > 0) {
    }
    return expected == 0;
  };
  ASSERT_TRUE(round());
  const std::size_t before = allocations();
  EXPECT_GT(before, 0U);
  for (int i = 0; i < 50; ++i) ASSERT_TRUE(round());
  EXPECT_EQ(allocations(), before);
}

class OtherHost : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, OtherHost, testing::Values("239.77.0.1", "ff15::77:1"));

TEST_P(OtherHost, HearsUsAndAnswersTheGroupAndUsAlone) {
  Endpoint endpoint = open({.loopback = false});
  Membership member = joined(endpoint, GetParam());
  for (const std::size_t size : {0UL, 1UL, 64UL, 555UL, member.max_payload_with_immediate()}) {
    const std::string text = pattern(size);
    ASSERT_TRUE(member.send({as_bytes(text), {}, 77}));
    const std::array answers{receive_one(endpoint), receive_one(endpoint)};
    EXPECT_THAT((std::array{answers[0].group, answers[1].group}),
                testing::UnorderedElementsAre(member.group(), Group()));
    for (const Received& got : answers) {
      EXPECT_EQ(std::tuple(got.text, got.immediate, got.source),
                std::tuple(text, 77U, answers[0].source));
      EXPECT_NE(got.source, member.source());
    }
    ASSERT_TRUE(endpoint.reply(answers[0].source, as_bytes("you alone")));
    EXPECT_EQ(receive_one(endpoint).text, "you alone");
  }
}

TEST(OtherHostsGroup, IsNotGivenByAny) { EXPECT_FALSE(is_free("239.77.0.1")); }

}  // namespace
}  // namespace verbcast::test
