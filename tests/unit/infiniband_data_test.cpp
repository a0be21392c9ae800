// The verbs data path where only hardware differs from Soft-RoCE: LIDs, sends that take time, and
// errors that stop a queue pair.
#include <sys/resource.h>

#include "endpoint/internal.hpp"
#include "unit/on_fake_device.hpp"

namespace verbcast::test {
namespace {

using testing::ElementsAre;

class InfinibandData : public FakeInfiniband {
 public:
  InfinibandData() { waiting_events(endpoint); }
  InfinibandData(const InfinibandData&) = delete;
  InfinibandData& operator=(const InfinibandData&) = delete;
  ~InfinibandData() override { transmit(); }

  Endpoint endpoint = open({.send_depth = 8, .receive_depth = 16});
  Membership member = joined(endpoint, "239.1.2.3");
  const Peer stranger{gid("fe80::b"), Qpn{55}, 9};
};

TEST_F(InfinibandData, ADatagramTellsItsSourceByGidLidAndQpn) {
  member.send({.payload = as_bytes("hello"), .immediate = 0xa1b2c3d4});
  const Received got = receive_one(endpoint);
  EXPECT_EQ(got.source, (Peer{gid("fe80::a"), Qpn{101}, lid}));
  EXPECT_EQ(got.source, member.source());
  EXPECT_EQ(std::tuple(got.group, got.text, got.immediate),
            std::tuple(member.group(), "hello", 0xa1b2c3d4));
}

TEST_F(InfinibandData, AProtocolThatSpinsAsksForNoInterruptUntilItSleeps) {
  const int fd = endpoint.fd();
  const std::size_t before = armings;
  for (int round = 0; round < 5; ++round) {
    send_text(member, "spin");
    EXPECT_EQ(detail::receive_unarmed(endpoint).size(), 1U);
  }
  EXPECT_EQ(armings, before);
  detail::arm_descriptor(endpoint);
  EXPECT_FALSE(readable(fd));
  send_text(member, "sleep");
  EXPECT_TRUE(readable(fd));
}

TEST_F(InfinibandData, TheReceiveQueueGrowsWithTheLinkAsFarAsLockedMemoryAllows) {
  rlimit locked{};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  Endpoint automatic = open();
  EXPECT_EQ(automatic.interface().rate_mbps, 100'000U);
  EXPECT_EQ(detail::receive_capacity(automatic),
            std::clamp<rlim_t>(locked.rlim_cur >> 15, 512, 4096));
  EXPECT_EQ(detail::receive_capacity(endpoint), 16U);
}

TEST_F(InfinibandData, OnlyOurOwnEchoIsFiltered) {
  member = joined(endpoint, "239.1.2.4", {.loopback = false});
  send_text(member, "ours");
  deliver(qps.front(), member.mgid(), {stranger.gid, member.source().qpn, stranger.lid},
          "same QPN");
  EXPECT_EQ(receive_one(endpoint).text, "same QPN");
  EXPECT_EQ(endpoint.counters().dropped_own_echo, 1U);
}

TEST_F(InfinibandData, OurEchoIsStillKnownAfterTheLidHasChanged) {
  lid = 8;
  member = joined(endpoint, "239.1.2.4", {.loopback = false});
  send_text(member, "ours");
  EXPECT_TRUE(endpoint.receive_batch().empty());
  EXPECT_EQ(member.source().lid, 8);
}

TEST_F(InfinibandData, AGroupThatSharesOurMlidIsDropped) {
  deliver(qps.front(), gid("ff12:4001:ffff::9"), stranger, "theirs");
  EXPECT_TRUE(endpoint.receive_batch().empty());
  EXPECT_EQ(endpoint.counters().dropped_not_joined, 1U);
}

TEST_F(InfinibandData, AUnicastWithNoGrhIsAnsweredByLid) {
  deliver(qps.front(), std::nullopt, stranger, "who is there?");
  const Received got = receive_one(endpoint);
  EXPECT_EQ(got.group.kind(), Group::Kind::none);
  EXPECT_EQ(got.source.to_string(), "lid:9#55");

  transmits_at_once = false;
  EXPECT_TRUE(endpoint.reply(got.source, as_bytes("me")));
  EXPECT_TRUE(endpoint.reply(got.source, as_bytes("still me")));
  EXPECT_EQ(posted.at(1).request.wr.ud.remote_qpn, 55U);
  EXPECT_EQ(handles.size(), 2U) << "the group's and the peer's";
  EXPECT_EQ(std::pair(handles.back().path.dlid, handles.back().path.is_global),
            (std::pair<std::uint16_t, std::uint8_t>(9, 0)));
}

TEST_F(InfinibandData, TheGroupsPathIsKeptUnlessTheEndpointSetsItsOwn) {
  const auto settings = [this] {
    const ibv_ah_attr& path = handles.back().path;
    return std::vector<int>{path.sl, path.grh.traffic_class, path.grh.hop_limit};
  };
  EXPECT_THAT(settings(), ElementsAre(3, 0x20, 1));
  Endpoint other = open({.hop_limit = 4, .traffic_class = 104, .service_level = 5});
  const Membership second = joined(other, "239.1.2.3");
  EXPECT_THAT(settings(), ElementsAre(5, 104, 4));
}

TEST_F(InfinibandData, ABatchIsOneChainWithOneSignalAndSmallPayloadsInline) {
  transmits_at_once = false;
  const std::string large = pattern(189);
  member.send(std::vector<Message>{{as_bytes("small")}, {as_bytes(large)}, {as_bytes(large)}});
  std::vector<unsigned> flags;
  flags.reserve(posted.size());
  for (const Posted& each : posted) flags.push_back(each.request.send_flags);
  EXPECT_EQ(doorbells, 1U);
  EXPECT_THAT(flags, ElementsAre(IBV_SEND_INLINE, 0, IBV_SEND_SIGNALED));
}

TEST_F(InfinibandData, AFullQueueSaysSoAndLaterSaysWritable) {
  transmits_at_once = false;
  const int fd = endpoint.fd();
  const SendResult result = member.send(std::vector<Message>(10, {as_bytes("x")}));
  EXPECT_EQ(std::pair(result.sent, result.status), std::pair(std::size_t{8}, Status::queue_full));
  EXPECT_FALSE(readable(fd) || endpoint.wait_writable({}) || endpoint.flush({}));

  transmit();
  while (!endpoint.receive_batch().empty()) {
  }
  EXPECT_TRUE(readable(fd));
  EXPECT_THAT(waiting_events(endpoint), ElementsAre(EventKind::writable));
  EXPECT_FALSE(readable(fd));
  EXPECT_TRUE(endpoint.flush({}));
}

TEST_F(InfinibandData, ARegionIsReadInPlaceAndCompletesOnlyWhenTheDeviceIsDone) {
  transmits_at_once = false;
  const std::string memory = pattern(1000);
  Region region = endpoint.register_memory(as_bytes(memory));
  const std::array body{as_bytes(memory).subspan(100)};
  const Message message{.payload = as_bytes("header"), .rest = body};
  ASSERT_TRUE(member.send({&message, 1}, region));
  EXPECT_EQ(posted.at(0).pieces.at(1).addr, reinterpret_cast<std::uintptr_t>(&memory[100]));
  EXPECT_FALSE(region.wait({}) || region.completed() > 0 || endpoint.next_event());

  transmit();
  const Event event = next_event(endpoint);
  EXPECT_EQ(std::tuple(event.kind, event.id, region.completed()),
            std::tuple(EventKind::completed, region.id(), 1U));
  EXPECT_EQ(receive_one(endpoint).text, "header" + memory.substr(100));
}

TEST_F(InfinibandData, ALoanIsNotLentAgainWhileTheDeviceReadsIt) {
  transmits_at_once = false;
  for (int i = 0; i < 8; ++i) {
    Loan loan = endpoint.loan();
    const auto start = reinterpret_cast<std::uintptr_t>(loan.buffer().data());
    loan.size = 200;
    ASSERT_TRUE(member.send(loan));
    EXPECT_EQ(posted.back().pieces.at(0).addr, start);
  }
  EXPECT_FALSE(endpoint.loan());
  transmit();
  EXPECT_EQ(next_event(endpoint).kind, EventKind::writable);
  EXPECT_TRUE(endpoint.loan());
}

TEST_F(InfinibandData, LeavingKeepsTheAddressHandleUntilItsSendsAreDone) {
  transmits_at_once = false;
  send_text(member, "last words");
  member.leave();
  EXPECT_EQ(handles.size(), 1U);
  transmit();
  EXPECT_TRUE(endpoint.flush({}));
  EXPECT_TRUE(handles.empty());
}

TEST_F(InfinibandData, AFrameTooLargeDoesNotStopTheReceiver) {
  for (std::size_t round = 1; round <= 200; ++round) {
    deliver(qps.front(), member.mgid(), stranger, "before");
    deliver(qps.front(), member.mgid(), stranger, pattern(mtu + 1));
    ASSERT_EQ(
        endpoint.receive([](const Datagram& got) { EXPECT_EQ(as_text(got.payload), "before"); }),
        1U);
    ASSERT_EQ(qps.front().buffers.size(), 16U) << "no buffer may leak";
    ASSERT_EQ(endpoint.counters().dropped_too_large, round);
  }
}

TEST_F(InfinibandData, AFailedSendIsCountedAndTheNextOneWorks) {
  transmits_at_once = false;
  member.send(std::vector<Message>(3, {as_bytes("doomed")}));
  transmit(IBV_WC_LOC_QP_OP_ERR);
  EXPECT_EQ(endpoint.counters().dropped_unsent, 3U);
  transmits_at_once = true;
  send_text(member, "again");
  EXPECT_EQ(receive_one(endpoint).text, "again");
}

}  // namespace
}  // namespace verbcast::test
