// Membership on InfiniBand, at the boundary with librdmacm.
#include <infiniband/ib.h>
#include <verbcast/verbs.h>

#include "base/bytes.hpp"
#include "c/boundary.hpp"
#include "unit/on_fake_device.hpp"

namespace verbcast::test {
namespace {

using InfinibandJoin = FakeInfiniband;
using State = Membership::State;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr JoinOptions send_only{.role = Role::send_only};

TEST_F(InfinibandJoin, ThePortIsDescribed) {
  const Endpoint endpoint = open();
  const RdmaPort port = endpoint.interface().rdma.value();
  EXPECT_EQ(endpoint.fabric(), FabricKind::verbs);
  EXPECT_EQ(port.link, LinkType::infiniband);
  EXPECT_EQ(port.rate_mbps, 100'000U);
  EXPECT_EQ(port.mtu, mtu);
  EXPECT_EQ(port.lid, lid);
}

TEST_F(InfinibandJoin, ReturnsBeforeTheAnswerAndCompletesOnTheDescriptor) {
  sa_answers_at_once = false;
  Endpoint endpoint = open();
  Membership member = endpoint.join(group("239.1.2.3"));
  EXPECT_FALSE(readable(endpoint.fd()));
  EXPECT_THAT([&] { member.wait({}); }, fails_with(Status::timed_out, "pending"));
  EXPECT_EQ(member.send(as_bytes("early")).status, Status::not_joined);

  answer_joins();
  EXPECT_TRUE(readable(endpoint.fd()));
  EXPECT_THAT(waiting_events(endpoint), ElementsAre(EventKind::joined));
  const Gid mgid = gid("ff12:4001:ffff::f01:203");
  EXPECT_THAT(qps.front().attached, ElementsAre(std::pair(mgid, sa_groups.at(mgid).mlid)));
  EXPECT_EQ(joins.size(), 1U) << "InfiniBand needs no control group";
}

TEST_F(InfinibandJoin, CanBeCancelledBeforeOrAfterTheAnswerHasCome) {
  Endpoint endpoint = open();
  for (const bool answered : {false, true}) {
    sa_answers_at_once = answered;
    endpoint.join(group("239.1.2.3")).leave();
    EXPECT_TRUE(joins.empty());
    EXPECT_THAT(waiting_events(endpoint), ElementsAre(EventKind::left));
  }
}

TEST_F(InfinibandJoin, TheIpoibPortSpaceBringsItsQKey) {
  Endpoint endpoint = open();
  const Membership member = joined(endpoint, "239.1.2.3,space=ipoib");
  EXPECT_EQ(member.mgid(), gid("ff12:401b:ffff::f01:203"));
  EXPECT_EQ(member.group(), group("239.1.2.3,qkey=0xb1b,space=ipoib"));
  EXPECT_EQ(qps.front().attributes.qkey, 0xb1bU);

  EXPECT_THAT([&] { joined(endpoint, "239.1.2.4"); },
              fails_with(Status::key_mismatch, "0x1234567", "0xb1b", "port space"));
  EXPECT_EQ(qps.front().attached.size(), 1U);
}

TEST_F(InfinibandJoin, AQKeyThatCannotBeHadIsNotKept) {
  Endpoint endpoint = open();
  EXPECT_THAT([&] { joined(endpoint, "239.1.2.3,qkey=5"); },
              fails_with(Status::key_mismatch, "0x1234567", "0x5", "no permission"));
  EXPECT_THAT([&] { joined(endpoint, "239.1.2.3,qkey=5,space=ipoib"); },
              fails_with(Status::key_mismatch, "0xb1b", "0x5"));
  EXPECT_EQ(joined(endpoint, "239.1.2.3").group(), group("239.1.2.3"));
  EXPECT_EQ(qps.front().attributes.qkey, 0x01234567U);
}

TEST_F(InfinibandJoin, ARawMgidIsJoinedAsItIsAndCountsWithItsIpForm) {
  Endpoint endpoint = open();
  const Membership raw = joined(endpoint, "mgid:ff12:401b:ffff::f01:203");
  const Membership named = joined(endpoint, "239.1.2.3,space=ipoib");
  ASSERT_EQ(joins.size(), 1U);
  EXPECT_EQ(joins.front().family, AF_IB);
  EXPECT_EQ(raw.group().qkey(), QKey{0xb1b});
  EXPECT_EQ(named.mgid(), raw.mgid());
}

TEST_F(InfinibandJoin, AChildInterfaceUsesItsPartition) {
  Endpoint child = open({.interface = "ib0.8001"});
  const Membership member = joined(child, "ff05::1:3");
  EXPECT_EQ(member.mgid(), gid("ff12:6001:8001::1:3"));
  EXPECT_EQ(member.group(), group("ff05::1:3,pkey=0x8001"));
  EXPECT_EQ(qps.front().attributes.pkey_index, 2) << "the full membership, not the limited one";

  Endpoint parent = open();
  EXPECT_THAT([&] { joined(parent, member.group().to_string()); },
              fails_with(Status::key_mismatch, "0x8001", "0xffff"));
}

TEST_F(InfinibandJoin, AnyHasEightyRandomBitsAndPeersCanJoinIt) {
  Endpoint endpoint = open({.range = Prefix::parse("239.1.2.0/24")});
  Gid ones;
  Gid zeros;
  for (int i = 0; i < 64; ++i) {
    const Gid mgid = joined(endpoint, "any").mgid();
    for (std::size_t byte = 6; byte < 16; ++byte) {
      ones.bytes[byte] |= mgid.bytes[byte];
      zeros.bytes[byte] |= static_cast<std::uint8_t>(~mgid.bytes[byte]);
    }
  }
  EXPECT_EQ(ones, gid("::ffff:ffff:ffff:ffff:ffff"));
  EXPECT_EQ(zeros, ones);

  Endpoint peer = open();
  const Membership member = joined(endpoint, "any", send_only);
  EXPECT_EQ(joined(peer, member.group().to_string()).mgid(), member.mgid());
}

TEST_F(InfinibandJoin, AnySaTakesTheAssignedMgid) {
  Endpoint endpoint = open();
  Membership first = joined(endpoint, "any:sa");
  Membership second = joined(endpoint, "any:sa");
  EXPECT_EQ(first.group(), group("mgid:ff12:a01b:fe80::1"));
  EXPECT_EQ(second.group(), group("mgid:ff12:a01b:fe80::2"));
  const Membership again = joined(endpoint, second.group().to_string());
  EXPECT_EQ(joins.size(), 2U);
  first.leave();
  send_text(second, "assigned");
  EXPECT_EQ(receive_one(endpoint).group, second.group());
}

TEST_F(InfinibandJoin, SendOnlyIsNotAttachedEvenWhereTheSaLacksThatState) {
  for (const auto& [supported, said_at_once] :
       {std::pair(true, false), {false, false}, {false, true}}) {
    sa_has_send_only = supported;
    kernel_asks_sa_first = said_at_once;
    Endpoint endpoint = open();
    const Membership member = joined(endpoint, "239.1.2.3", send_only);
    ASSERT_EQ(joins.size(), 1U);
    EXPECT_EQ(joins.front().send_only, supported);
    EXPECT_TRUE(qps.front().attached.empty());
  }
}

TEST_F(InfinibandJoin, AReceiverThatLeavesDoesNotEndItsHostsSender) {
  for (const bool sender_is_first : {true, false}) {
    Endpoint sending = open();
    Endpoint receiving = open();
    Membership sender;
    if (sender_is_first) sender = joined(sending, "239.1.2.3", send_only);
    Membership receiver = receiving.join(group("239.1.2.3"));
    for (int wait = 0; wait < 10'000 && receiver.state() == State::joining; ++wait) {
      sending.next_event();
      receiving.next_event(1ms);
    }
    if (!sender_is_first) sender = joined(sending, "239.1.2.3", send_only);
    receiver.leave();
    EXPECT_EQ(silent_losses, 0U);
    EXPECT_EQ(sender.state(), State::joined);
    EXPECT_EQ(joins.size(), 1U);
    EXPECT_TRUE(qps.front().attached.empty());
  }
}

TEST_F(InfinibandJoin, ASenderThatIsStoppedKeepsNoReceiverOut) {
  Endpoint stopped = open();
  const Membership sender = joined(stopped, "239.1.2.3", send_only);
  Endpoint receiving = open();
  EXPECT_EQ(joined(receiving, "239.1.2.3").state(), State::joined);
}

TEST_F(InfinibandJoin, AStreamsGroupAndAnyAdmitEveryPortAndRunAtThePortsRate) {
  for (const char* const name : {"any", "239.1.2.3"}) {
    own_protocol = name != std::string_view("any");
    Endpoint endpoint = open();
    Membership member = joined(endpoint, name);
    const SaGroup& made = sa_groups.at(member.mgid());
    EXPECT_EQ(std::pair(made.rate_gbps, made.mtu), std::pair(10U, 2048U));
    EXPECT_EQ(handles.back().path.static_rate, IBV_RATE_MAX);
    EXPECT_EQ(member.group().qkey(), std::nullopt);

    own_protocol = false;
    rate_gbps = 56;
    Endpoint slow = open();
    const Membership second = joined(slow, member.group().to_string());
    send_text(member, "to all");
    EXPECT_EQ(receive_one(slow).text, "to all");
    rate_gbps = 100;
  }
}

TEST_F(InfinibandJoin, TheControlGroupAdmitsEveryPort) {
  answer_pings = true;
  Endpoint endpoint = open();
  const Membership member = joined(endpoint, "239.1.2.3");
  EXPECT_EQ(sa_groups.at(gid("ff12:6001:ffff::efff:2f5b")).rate_gbps, 10U);
}

TEST_F(InfinibandJoin, ANamedGroupSuitsOtherProgramsAndASlowPortIsToldTheCure) {
  Endpoint fast = open();
  const Membership first = joined(fast, "239.1.2.3");
  EXPECT_EQ(sa_groups.at(first.mgid()).qkey, RDMA_UDP_QKEY);
  own_protocol = true;
  Endpoint of_stream = open();
  EXPECT_EQ(joined(of_stream, "239.1.2.3").mgid(), first.mgid());

  rate_gbps = 56;
  Endpoint slow = open();
  EXPECT_THAT([&] { joined(slow, "239.1.2.3"); },
              fails_with(Status::system, "this one's 56 Gbit/s", ",space=ipoib"));
}

TEST_F(InfinibandJoin, JoinedComesOnlyOnceTheSwitchesHaveHadTheirTime) {
  waits_for_switches = true;
  time_to_program_switches = 20ms;
  Endpoint endpoint = open();
  const Membership member = joined(endpoint, "239.1.2.3");
  arrive({.destination = member.mgid(),
          .destination_lid = sa_groups.at(member.mgid()).mlid,
          .destination_qp = 0xffffff,
          .source = {gid("fe80::b"), Qpn{5}, 9}},
         "the first");
  EXPECT_EQ(receive_one(endpoint).text, "the first");
}

TEST_F(InfinibandJoin, OneThatTheKernelWouldMakeOnAnotherPortIsRefused) {
  Endpoint endpoint = open();
  kernels_port = 2;
  EXPECT_THAT([&] { joined(endpoint, "239.1.2.3"); },
              fails_with(Status::network_down, "on mlx5_0:2, and not on mlx5_0:1"));
}

TEST_F(InfinibandJoin, AFailureIsAnEventInWordsForEveryJoinThatWaited) {
  sa_answers_at_once = false;
  Endpoint endpoint = open();
  const std::vector<std::pair<int, const char*>> failures{{ETIMEDOUT, "subnet manager running"},
                                                          {EINVAL, "out of multicast LIDs"}};
  for (const auto& [error, words] : failures) {
    const std::array members{endpoint.join(group("239.1.2.3")), endpoint.join(group("239.1.2.3"))};
    waiting_events(endpoint);
    for (int space = 0; space < 2 && members[0].state() == State::joining; ++space) {
      answer_joins(error);
      if (error == EINVAL && space == 0) waiting_events(endpoint);
    }
    for (const Membership& member : members) {
      const Event event = next_event(endpoint);
      EXPECT_EQ(std::tuple(event.kind, event.id, member.state()),
                std::tuple(EventKind::failed, member.id(), State::failed));
      EXPECT_THAT(event.reason, HasSubstr(words));
    }
  }
}

TEST_F(InfinibandJoin, ACallersQueuePairGetsTheMlidAndPath) {
  Endpoint lender = open();  // For a queue pair to call the caller's own.
  Endpoint endpoint = open({}, false);
  ASSERT_EQ(qps.size(), 1U);
  verbcast_membership member{joined(endpoint, "239.1.2.3,space=ipoib")};
  verbcast_verbs_group info{};
  info.size = sizeof info;
  ASSERT_EQ(verbcast_verbs_query(&member, &info), VERBCAST_OK);
  EXPECT_STREQ(info.device, "mlx5_0");
  const std::uint16_t mlid = sa_groups.at(member.membership.mgid()).mlid;
  EXPECT_EQ(detail::load<Gid>(&info.mgid), gid("ff12:401b:ffff::f01:203"));
  EXPECT_EQ(std::tuple(info.mlid, info.ah_attr.dlid, info.ah_attr.sl, info.qkey, info.max_payload),
            std::tuple(mlid, mlid, 3, 0xb1bU, mtu));

  QueuePair& qp = qps.front();
  EXPECT_EQ(verbcast_verbs_attach(&member, &qp), VERBCAST_E_KEY_MISMATCH);
  qp.attributes.qkey = info.qkey;
  EXPECT_EQ(verbcast_verbs_attach(&member, &qp), VERBCAST_OK);
  EXPECT_THAT(qp.attached, ElementsAre(std::pair(member.membership.mgid(), mlid)));
}

TEST_F(InfinibandJoin, UnreadEventsAreBoundedAndCounted) {
  sa_answers_at_once = false;
  Endpoint endpoint = open();
  const Membership reconciler = endpoint.join(group("239.1.2.3"));
  for (int i = 0; i < 65536 + 10; ++i) endpoint.join(reconciler.group()).leave();
  EXPECT_EQ(endpoint.counters().dropped_events, 10U);
  EXPECT_EQ(next_event(endpoint).id, reconciler.id() + 11);
}

}  // namespace
}  // namespace verbcast::test
