// What only InfiniBand can lose, and how it comes back.
#include <verbcast/verbs.h>

#include "c/boundary.hpp"
#include "control/ping_packet.hpp"
#include "unit/on_fake_device.hpp"

namespace verbcast::test {
namespace {

using InfinibandRecovery = FakeInfiniband;
using testing::ElementsAre;
using testing::HasSubstr;

TEST_F(InfinibandRecovery, AfterAPortResetOnlyAnAssignedGroupStaysLost) {
  Endpoint endpoint = open();
  Membership named = joined(endpoint, "239.1.2.3");
  Membership assigned = joined(endpoint, "any:sa");
  Endpoint peer = open();
  const Membership by_name = joined(peer, assigned.group().to_string());
  waiting_events(endpoint);
  reset_port();
  EXPECT_THAT(waiting_events(endpoint), ElementsAre(EventKind::lost, EventKind::lost));
  EXPECT_THAT(named.reason(), HasSubstr("subnet manager restarted"));
  EXPECT_EQ(named.send(as_bytes("late")).status, Status::not_joined);

  const Event event = next_event(endpoint);
  EXPECT_EQ(std::pair(event.kind, event.id), std::pair(EventKind::joined, named.id()));
  EXPECT_EQ(named.reason(), "");
  send_text(named, "back");
  EXPECT_EQ(receive_one(endpoint).text, "back");
  waiting_events(peer);
  EXPECT_EQ(assigned.state(), Membership::State::lost);
  EXPECT_EQ(by_name.state(), Membership::State::lost);
  EXPECT_EQ(joins.size(), 1U);
  EXPECT_EQ(endpoint.counters().losses, 2U);
}

TEST_F(InfinibandRecovery, AJoinIsTriedAgainUntilTheSubnetManagerIsBack) {
  Endpoint endpoint = open();
  Membership member = joined(endpoint, "239.1.2.3");
  waiting_events(endpoint);
  sa_answers_at_once = false;
  reset_port();
  EXPECT_THAT(waiting_events(endpoint), ElementsAre(EventKind::lost));
  for (const int answer : {ETIMEDOUT, EINVAL, 0}) {
    for (int wait = 0; wait < 10'000 && joins.empty(); ++wait)
      EXPECT_FALSE(endpoint.next_event(1ms));
    answer_joins(answer);
    EXPECT_EQ(waiting_events(endpoint).size(), answer == 0 ? 1U : 0U);
  }
  EXPECT_EQ(member.state(), Membership::State::joined);
}

TEST_F(InfinibandRecovery, ABondsFailoverAndAFatalEventEachOpenTheDeviceAgain) {
  Endpoint endpoint = open();
  Membership member = joined(endpoint, "239.1.2.3");
  const std::vector<std::pair<std::function<void()>, const char*>> causes{
      {[this] { tell_ids(RDMA_CM_EVENT_ADDR_CHANGE); }, "ib0 has failed over"},
      {[this] { raise(IBV_EVENT_QP_FATAL); }, "has given up a queue pair"},
      {[this] { raise(IBV_EVENT_CQ_ERR); }, "has given up a completion queue"}};
  for (const auto& [cause, words] : causes) {
    waiting_events(endpoint);
    cause();
    EXPECT_THAT(next_event(endpoint).reason, HasSubstr(words));
    EXPECT_EQ(next_event(endpoint).kind, EventKind::joined);
    send_text(member, words);
    EXPECT_EQ(receive_one(endpoint).text, words);
  }
}

TEST_F(InfinibandRecovery, ACallersQueuePairIsDetachedAndLearnsTheNewAddress) {
  const Endpoint lender = open();
  Endpoint endpoint = open({}, false);
  verbcast_membership member{joined(endpoint, "239.1.2.3")};
  QueuePair& qp = qps.front();
  ASSERT_EQ(verbcast_verbs_attach(&member, &qp), VERBCAST_OK);
  waiting_events(endpoint);
  lid = 9;
  reset_port();
  EXPECT_THAT(waiting_events(endpoint), ElementsAre(EventKind::lost));
  EXPECT_TRUE(qp.attached.empty());
  EXPECT_EQ(verbcast_verbs_attach(&member, &qp), VERBCAST_E_NOT_JOINED);
  EXPECT_EQ(next_event(endpoint).kind, EventKind::joined);
  EXPECT_EQ(member.membership.source().lid, 9);
  EXPECT_EQ(verbcast_verbs_attach(&member, &qp), VERBCAST_OK);
}

TEST_F(InfinibandRecovery, ARemovedDeviceIsLetGoAndEveryHandleOutlivesIt) {
  Endpoint endpoint = open({.qkey = QKey{0xb1b}});
  Membership member = joined(endpoint, "239.1.2.3,space=ipoib");
  const std::string memory(500, 'm');
  Region region = endpoint.register_memory(as_bytes(memory));
  Loan loan = endpoint.loan();
  send_text(member, "before");
  const Datagram held = endpoint.receive_batch(1s).front();
  transmits_at_once = false;
  const Message message{.payload = as_bytes(memory)};
  ASSERT_TRUE(member.send({&message, 1}, region));
  posted.clear();
  waiting_events(endpoint);

  remove_device();
  EXPECT_THAT(waiting_events(endpoint), ElementsAre(EventKind::lost, EventKind::completed));
  EXPECT_TRUE(contexts.empty());
  EXPECT_EQ(as_text(held.payload), "before");
  EXPECT_EQ(endpoint.counters().dropped_unsent, 1U);
  EXPECT_THAT([&] { joined(endpoint, "239.1.2.4"); }, fails_with(Status::network_down, "mlx5_0"));

  has_device = transmits_at_once = true;
  EXPECT_EQ(next_event(endpoint).kind, EventKind::joined);
  loan.size = 300;
  ASSERT_TRUE(member.send({&message, 1}, region));
  ASSERT_TRUE(member.send(loan));
  EXPECT_EQ(receive_one(endpoint).text, memory);
  EXPECT_EQ(receive_one(endpoint).text.size(), 300U);
  EXPECT_EQ(member.counters().received, 3U);
}

TEST_F(InfinibandRecovery, PingsAreAnsweredOnAControlGroupThatComesBackToo) {
  answer_pings = true;
  Endpoint endpoint = open();
  const Membership member = joined(endpoint, "239.1.2.3");
  const Gid control = gid("ff12:6001:ffff::efff:2f5b");
  transmits_at_once = false;
  for (int round = 0; round < 2; ++round) {
    const auto is_ready = [&] {
      return member.state() == Membership::State::joined && !qps.back().attached.empty() &&
             joins.size() == 2;
    };
    for (int wait = 0; wait < 10'000 && !is_ready(); ++wait) endpoint.next_event(1ms);
    EXPECT_EQ(qps.back().attached.begin()->first, control);
    const auto ping = detail::write_ping({5, member.mgid()});
    deliver(qps.back(), control, {gid("fe80::b"), Qpn{44}, 3}, std::string(as_text(ping)));
    waiting_events(endpoint);
    ASSERT_EQ(posted.size(), 1U);
    EXPECT_EQ(posted.front().request.wr.ud.remote_qpn, 44U);
    transmit();
    reset_port();
    waiting_events(endpoint);
  }
}

}  // namespace
}  // namespace verbcast::test
