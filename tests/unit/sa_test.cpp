// The subnet administrator's client at the boundary with libibumad, and endpoints that use it.
#include <sys/wait.h>
#include <verbcast/sa.h>

#include <fstream>
#include <thread>

#include "base/bytes.hpp"
#include "sa/exchange.hpp"
#include "unit/on_fake_device.hpp"

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;
using Fate = FakeSa::Fate;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Key;

class Sa : public FakeInfiniband {
 protected:
  Sa() { sa.open_error = 0; }

  static SaClient client(SaOptions options = {.timeout = 30ms, .check_interval = 24h}) {
    options.interface = "mlx5_0:1:0xffff";
    return SaClient(options);
  }
  static SaClient checking_client() { return client({.timeout = 30ms, .check_interval = 1ms}); }

  static SaMembership hold(SaClient& by, std::string_view text, const SaJoinOptions& options = {}) {
    SaMembership member = by.join(group(text), options);
    member.wait(patience);
    EXPECT_EQ(next(by).kind, EventKind::joined);
    return member;
  }

  static verbcast::Event next(SaClient& from) {
    for (auto event = from.next_event(patience); event; event = from.next_event(patience)) {
      if (event->kind != EventKind::left) return *event;
    }
    throw std::runtime_error("no event came");
  }

  static void release(SaClient& by, SaMembership& member) {
    member.leave();
    ASSERT_TRUE(by.flush(patience));
  }

  /// The next `count` requests with that method.
  void befall(int method, Fate fate, int count = 1) {
    sa.fate = [=](const umad_sa_packet& packet) mutable {
      return packet.mad_hdr.method == method && count-- > 0 ? fate : Fate::answered;
    };
  }
  void silence() {
    sa.fate = [](const auto&) { return Fate::ignored; };
  }

  const Gid named = gid("ff12:4001:ffff::f01:203");
};

TEST(SaExchange, RetriesBackOffAndASilentSaFailsTheQueueAtOnce) {
  using detail::Time;
  detail::sa::Exchange exchange(15s, 2, 1);
  int failed = 0;
  for (int i = 0; i < 100; ++i) exchange.ask({}, [&](const auto* reply) { failed += !reply; });
  const Time start = Time{} + 1h;
  std::set<detail::sa::Mad> distinct;
  std::vector<detail::Duration> times;
  Time now = start;
  for (; exchange.expire(now), failed == 0; now = exchange.deadline()) {
    for (const auto& mad : exchange.transmit(now)) {
      distinct.insert(mad);
      times.push_back(now - start);
    }
  }
  const auto between = [](auto low, auto high) {
    return testing::AllOf(testing::Ge(low), testing::Le(high));
  };
  EXPECT_THAT(times,
              ElementsAre(0s, 0s, between(750ms, 1s), between(750ms, 1s), between(2250ms, 3s),
                          between(2250ms, 3s), between(5250ms, 7s), between(5250ms, 7s)));
  EXPECT_EQ(distinct.size(), times.size()) << "the kernel refuses a transaction id twice";
  EXPECT_EQ(std::pair(failed, now), std::pair(100, start + 15s));
}

TEST_F(Sa, AJoinReturnsAtOnceAndCompletesOnTheDescriptor) {
  SaClient sa_client = client();
  const SaMembership member = sa_client.join(group("239.1.2.3"));
  EXPECT_EQ(member.state(), Membership::State::joining);
  std::optional<verbcast::Event> event;
  while (!event && readable(sa_client.fd(), patience)) event = sa_client.next_event();
  EXPECT_EQ(std::pair(event.value().kind, event.value().id),
            std::pair(EventKind::joined, member.id()));
  EXPECT_EQ(member.record().mgid, named);
  EXPECT_FALSE(readable(sa_client.fd()));
}

TEST_F(Sa, RequestsArePipelinedUpToTheWindow) {
  SaClient sa_client = client({.timeout = 10min, .check_interval = 24h, .linger = 0s, .window = 8});
  const SaMembership first = hold(sa_client, "239.1.2.3");
  silence();
  sa.sent.clear();
  std::vector<SaMembership> members(20);
  for (SaMembership& member : members) member = sa_client.join(Group::any());
  EXPECT_EQ(sa.sent.size(), 8U);
}

TEST_F(Sa, LostAndBusyRepliesAreAskedForAgain) {
  SaClient sa_client = client({.timeout = 3s});
  for (const Fate fate : {Fate::ignored, Fate::reply_lost, Fate::busy}) {
    befall(UMAD_METHOD_SET, fate);
    SaMembership member = hold(sa_client, "239.1.2.3");
    befall(UMAD_SA_METHOD_DELETE, fate);
    release(sa_client, member);
    EXPECT_TRUE(sa.groups.empty());
  }
  EXPECT_EQ(sa.count(UMAD_METHOD_SET), 6U);
}

TEST_F(Sa, AJoinThatTimedOutButTookEffectIsUndone) {
  SaClient sa_client = checking_client();
  befall(UMAD_METHOD_SET, Fate::reply_lost, 4);
  EXPECT_THAT([&] { hold(sa_client, "239.1.2.3"); },
              fails_with(Status::timed_out, "is a subnet manager running"));
  EXPECT_TRUE(sa_client.flush(patience));
  EXPECT_EQ(sa.count(UMAD_SA_METHOD_DELETE), 1U);
  EXPECT_TRUE(sa.groups.empty());
}

TEST_F(Sa, SilenceLosesNoMembershipAndFindsAManagerThatHasMoved) {
  SaClient sa_client = checking_client();
  const SaMembership member = hold(sa_client, "239.1.2.3");
  sa.sm_lid = 9;
  sa.fate = [&](const auto&) { return sa.sent.back().lid == 9 ? Fate::answered : Fate::ignored; };
  for (int i = 0; i < 20'000 && sa.sent.back().lid != 9; ++i)
    ASSERT_FALSE(sa_client.next_event(1ms));
  EXPECT_EQ(sa.sent.back().lid, 9);
  EXPECT_EQ(member.state(), Membership::State::joined);
}

TEST_F(Sa, ALostReplyToAnySaLeaksNoGroupAndSparesTheKernels) {
  const Gid kernels = gid("ff12:a01b:fe80::99");
  sa.add(kernels).states = 1;
  SaClient sa_client = client();
  for (const Fate fate : {Fate::reply_lost, Fate::ignored}) {
    befall(UMAD_METHOD_SET, fate);
    std::array members{sa_client.join(Group::any_sa()), sa_client.join(Group::any_sa())};
    ASSERT_TRUE(sa_client.flush(patience));
    EXPECT_THAT(sa.groups,
                testing::UnorderedElementsAre(Key(kernels), Key(members[0].record().mgid),
                                              Key(members[1].record().mgid)));
    for (SaMembership& member : members) release(sa_client, member);
  }
  EXPECT_EQ(sa.groups.at(kernels).states, 1);
}

TEST_F(Sa, AGroupThatASlowSaMakesAfterTheJoinFailedIsDeleted) {
  SaClient sa_client = client();
  sa.fate = [&](const auto&) {
    return sa.count(UMAD_METHOD_SET) > 0 ? Fate::ignored : Fate::answered;
  };
  EXPECT_THAT([&] { hold(sa_client, "any:sa"); }, fails_with(Status::timed_out, "not answer"));
  ASSERT_EQ(sa.count(UMAD_METHOD_SET), 1U);
  sa.carry_out(*std::ranges::find(sa.sent, UMAD_METHOD_SET,
                                  [](const auto& each) { return each.packet.mad_hdr.method; }));
  ASSERT_EQ(sa.groups.size(), 1U);
  befall(0, Fate::answered);
  EXPECT_TRUE(sa_client.flush(patience));
  EXPECT_TRUE(sa.groups.empty());
}

TEST_F(Sa, NoGroupIsDeletedOnAGuess) {
  SaClient sa_client = client();
  sa.fate = [&](const umad_sa_packet& packet) {
    if (packet.mad_hdr.method != UMAD_METHOD_SET) return Fate::answered;
    sa.add(gid("ff12:a01b:fe80::99")).states = 1;  // The kernel's, at the same moment.
    return Fate::reply_lost;
  };
  EXPECT_THAT([&] { hold(sa_client, "any:sa"); }, fails_with(Status::system, "may be left over"));
  EXPECT_TRUE(sa_client.flush(patience));
  EXPECT_EQ(sa.count(UMAD_SA_METHOD_DELETE), 0U);
}

TEST_F(Sa, AJoinMayBeCancelledAtAnyStep) {
  for (const char* const text : {"239.1.2.3", "any:sa"}) {
    for (int steps = 0; steps < 8; ++steps) {
      SaClient sa_client = client();
      SaMembership member = sa_client.join(group(text));
      for (int i = 0; i < steps; ++i) sa_client.next_event();
      release(sa_client, member);
      EXPECT_TRUE(sa.groups.empty()) << text << " after " << steps;
    }
  }
  EXPECT_FALSE(std::filesystem::exists(sa.runtime_dir / "fe80::a" / named.to_string()));
}

TEST_F(Sa, BitsThatWereSetBeforeAreNeverDeleted) {
  SaClient sa_client = client();
  for (std::uint8_t kernels = 1; kernels < 16; ++kernels) {
    for (const JoinState state : {JoinState::non_member, JoinState::send_only_full}) {
      sa.add(named).states = kernels;
      SaMembership member = hold(sa_client, "239.1.2.3", {.state = state});
      EXPECT_EQ(sa.groups.at(named).states, kernels | static_cast<int>(state));
      release(sa_client, member);
      EXPECT_EQ(sa.groups.at(named).states, kernels);
    }
  }
}

TEST_F(Sa, AGroupThatGoesWhileItsStatesAreGuessedIsNoError) {
  sa.add(named).states = 2;
  sa.fate = [&](const umad_sa_packet& packet) {
    const auto mask = detail::big_endian<std::uint64_t>(packet.comp_mask);
    if (packet.mad_hdr.method == UMAD_METHOD_GET && mask == detail::sa::by_membership) sa.restart();
    return Fate::answered;
  };
  SaClient sa_client = client();
  const SaMembership member = hold(sa_client, "239.1.2.3");
  EXPECT_EQ(sa.groups.at(named).states, 1);
}

TEST_F(Sa, ChecksThatTakeLongerThanTheirIntervalLetAFlushEnd) {
  SaClient sa_client = checking_client();
  const SaMembership member = hold(sa_client, "239.1.2.3");
  sa.fate = [](const auto&) {
    std::this_thread::sleep_for(2ms);
    return Fate::answered;
  };
  const std::size_t before = sa.sent.size();
  for (int i = 0; i < 20'000 && sa.sent.size() == before; ++i) sa_client.next_event(1ms);
  EXPECT_TRUE(sa_client.flush(patience));
}

TEST_F(Sa, ACheckMendsWhatTheKernelsLeaveBroke) {
  sa.add(named).states = 1;
  SaClient sa_client = checking_client();
  SaMembership member = hold(sa_client, "239.1.2.3");
  sa.groups.at(named).states = 0;
  EXPECT_EQ(next(sa_client).kind, EventKind::lost);
  EXPECT_EQ(next(sa_client).kind, EventKind::joined);
  EXPECT_EQ(sa.groups.at(named).states, 1);
  release(sa_client, member);
  EXPECT_EQ(sa.groups.at(named).states, 0) << "now the bit was ours";
}

TEST_F(Sa, AnAssignedMgidIsLostEvenIfThisHostHasItAgain) {
  SaClient first = checking_client();
  const SaMembership old = hold(first, "any:sa");
  ASSERT_TRUE(first.flush(patience));
  sa.restart();
  SaClient second = client();
  const SaMembership stranger = hold(second, "any:sa");
  ASSERT_EQ(stranger.group(), old.group());
  sa.groups.begin()->second.record.mlid = htons(old.record().mlid);
  EXPECT_THAT(next(first).reason, HasSubstr("not joined again"));
  EXPECT_TRUE(first.flush(patience));
  EXPECT_EQ(old.state(), Membership::State::lost);
  EXPECT_EQ(sa.groups.at(stranger.record().mgid).states, 1);
}

TEST_F(Sa, AGroupCanBeMadeAnewWithOtherParametersAtOnce) {
  SaClient sa_client = client();
  hold(sa_client, "239.1.2.3,qkey=5");
  SaMembership member = sa_client.join(group("239.1.2.3,qkey=6"));
  member.wait(patience);
  EXPECT_EQ(member.record().qkey, QKey{6});
}

TEST_F(Sa, AClientThatIsStuckInARequestIsNamedAsTheCause) {
  SaClient stuck = client();
  hold(stuck, "239.1.2.3");  // Its leave has begun, and nobody drives it on.
  SaClient other = client();
  EXPECT_THAT([&] { hold(other, "239.1.2.3"); }, fails_with(Status::timed_out, "another client"));
  EXPECT_TRUE(stuck.flush(patience));
}

TEST_F(Sa, SendOnlyFullIsRefusedWhereTheSaLacksIt) {
  sa.has_send_only_full = false;
  SaClient sa_client = client();
  EXPECT_THAT([&] { hold(sa_client, "239.1.2.3", {.state = JoinState::send_only_full}); },
              fails_with(Status::unsupported, "no send-only full members"));
  EXPECT_EQ(sa.count(UMAD_METHOD_SET), 0U);
}

TEST_F(Sa, ALongTableComesWholeOrIsCalledCut) {
  for (std::uint32_t i = 0; i < 5000; ++i) {
    Gid mgid = gid("ff12::");
    detail::store_big(&mgid.bytes[12], i);
    sa.add(mgid, i);
  }
  SaClient sa_client = client();
  EXPECT_FALSE(sa_client.list({})) << "it does not wait";
  const GroupTable table = sa_client.list(patience).value();
  EXPECT_EQ(sa.sent.size(), 1U);
  EXPECT_EQ(std::tuple(table.groups.size(), table.cut, table.groups.back().record.qkey),
            std::tuple(5000U, false, QKey{4999}));
  for (const std::size_t size : {256U, 56U + 56U * 100U}) {  // Within a record, and between two.
    sa.longest_reply = size;
    const GroupTable part = sa_client.list(patience).value();
    EXPECT_EQ(std::pair(part.groups.size(), part.cut), std::pair(size / 56 - 1, true));
  }
}

TEST_F(Sa, WhatIsWrongFromTheStartIsThrownInWords) {
  SaClient sa_client = client();
  const auto join = [&](const char* text, SaJoinOptions options) {
    return [&sa_client, text, options] { std::ignore = sa_client.join(group(text), options); };
  };
  const Status invalid = Status::invalid_argument;
  EXPECT_THAT(join("ff15::1", {.mtu = 1500}), fails_with(invalid, "MTU", "1500"));
  EXPECT_THAT(join("ff15::1", {.rate_mbps = 7}), fails_with(invalid, "rate"));
  EXPECT_THAT(join("ff15::1", {.state = JoinState{3}}), fails_with(invalid, "join state"));
  EXPECT_THAT(join("any", {.state = JoinState::non_member}), fails_with(invalid, "can create"));
  EXPECT_THAT(join("mgid:ff12::1", {.scope = 5}), fails_with(invalid, "scope 2, not 5"));
  EXPECT_THAT(join("ff15::1,pkey=7", {}), fails_with(Status::key_mismatch, "no partition"));
  EXPECT_THAT([] { client({.window = 0}); }, fails_with(invalid, "window"));

  std::ofstream(sa.runtime_dir / "fe80::a") << "in the way";
  EXPECT_THAT(join("ff15::1", {}), fails_with(Status::system, "VERBCAST_RUNTIME_DIR"));
  sa.open_error = EACCES;
  EXPECT_THAT([] { client(); }, fails_with(Status::permission_denied, "mlx5_0:1", "root"));
  sa.port_state = 2;
  EXPECT_THAT([] { client(); }, fails_with(Status::network_down, "subnet manager"));
}

TEST_F(Sa, ADeviceThatGoesEndsItsMemberships) {
  SaClient sa_client = client();
  const SaMembership member = hold(sa_client, "239.1.2.3");
  sa.receive_error = ENODEV;
  EXPECT_THAT(next(sa_client).reason, HasSubstr("No such device"));
  EXPECT_EQ(member.state(), Membership::State::lost);
}

TEST_F(Sa, AForkedChildLeavesNothing) {
  std::optional<SaClient> sa_client = client();
  SaMembership member = hold(*sa_client, "239.1.2.3");
  const std::size_t requests = sa.sent.size();
  const pid_t child = fork();
  if (child == 0) {
    const bool closed = member.state() == Membership::State::left;
    member = {};
    sa_client.reset();
    _exit(closed && sa.sent.size() == requests ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_THAT(client().prune(patience), testing::Optional(testing::IsEmpty()));
  sa_client.reset();
  EXPECT_TRUE(sa.groups.empty());
}

TEST_F(Sa, TheCApiJoinsListsAndPrunes) {
  const std::int64_t timeout = VERBCAST_MILLISECONDS(20'000);
  verbcast_sa_options options{};
  options.size = sizeof options;
  options.interface = "mlx5_0:1:0xffff";
  verbcast_sa* handle = nullptr;
  ASSERT_EQ(verbcast_sa_open(&options, &handle), VERBCAST_OK);
  verbcast_sa_join_options how{};
  how.size = sizeof how;
  how.mtu = 512;
  how.service_level = 5;
  how.has_service_level = true;
  verbcast_sa_membership* member = nullptr;
  ASSERT_EQ(verbcast_sa_join(handle, "239.1.2.3,qkey=9", &how, &member), VERBCAST_OK);
  EXPECT_TRUE(readable(verbcast_sa_fd(handle)));
  EXPECT_EQ(verbcast_sa_membership_wait(member, timeout), VERBCAST_OK);

  sa.add(gid("ff15::1"));
  const verbcast_group_table* table = nullptr;
  ASSERT_EQ(verbcast_sa_list(handle, 0, &table, timeout), 1);
  const verbcast_group_record& record = table->first->record;
  EXPECT_EQ(std::tuple(record.qkey, record.mtu, record.service_level), std::tuple(9U, 512U, 5));
  EXPECT_EQ(detail::load<Gid>(&table->first->next->record.mgid), gid("ff15::1"));
  EXPECT_EQ(table->first->next->next, nullptr);
  verbcast_group_table_free(table);
  std::size_t pruned = 1;
  EXPECT_EQ(verbcast_sa_prune(handle, &pruned, timeout), 1);
  EXPECT_EQ(pruned, 0U);
  verbcast_sa_close(handle);
  EXPECT_EQ(verbcast_sa_membership_wait(member, 0), VERBCAST_E_CLOSED);
  verbcast_sa_leave(member);
  EXPECT_FALSE(sa.groups.contains(named));
}

TEST_F(Sa, AnEndpointPrefersLibrdmacmAndUsesTheSaForAnotherQKey) {
  Endpoint usual = open();
  const Membership by_kernel = joined(usual, "239.1.2.4");
  EXPECT_TRUE(sa.sent.empty());

  Endpoint endpoint = open({.qkey = QKey{5}});
  Membership member = joined(endpoint, "239.1.2.3");
  EXPECT_EQ(joins.size(), 1U);
  EXPECT_EQ(member.group(), group("239.1.2.3,qkey=5"));
  EXPECT_EQ(ntohl(sa.groups.at(named).record.qkey), 5U);
  send_text(member, "own key");
  EXPECT_EQ(receive_one(endpoint).text, "own key");
}

TEST_F(Sa, AnEndpointWithNoIpoibAttachesWithTheGroupsMlidPathAndMtu) {
  sa.add(named, 0xb1b).record.sl_flow_hop = umad_sa_mcm_set_sl_flow_hop(3, 0x12345, 0);
  has_ipoib = false;
  EXPECT_THAT([this] { open({.interface = "mlx5_0:1", .fabric = FabricKind::udp}); },
              fails_with(Status::unsupported, "needs an IP interface"));
  {
    Endpoint endpoint = open({.interface = "mlx5_0:1"});
    const Membership member = joined(endpoint, "239.1.2.3");
    const Membership assigned = joined(endpoint, "any:sa", {.role = Role::send_only});
    EXPECT_THAT(qps.front().attached, ElementsAre(std::pair(named, 0xc000)));
    const ibv_ah_attr& path = handles.front().path;
    EXPECT_EQ(std::tuple(path.dlid, path.sl, path.grh.flow_label, path.static_rate),
              std::tuple(0xc000, 3, 0x12345U, IBV_RATE_MAX));
    EXPECT_EQ(member.max_payload(), 1024U);
    EXPECT_EQ(assigned.group(), group("mgid:ff12:a01b:fe80::1,qkey=0xb1b"));
    EXPECT_EQ(sa.groups.at(assigned.mgid()).states, 8);
    EXPECT_TRUE(joins.empty());
  }
  EXPECT_THAT(sa.groups, ElementsAre(Key(named)));
  EXPECT_EQ(sa.groups.at(named).states, 0);
}

TEST_F(Sa, AnEndpointsSenderIsAFullMemberWhereTheSaHasNoSendOnlyOnes) {
  sa.has_send_only_full = false;
  Endpoint endpoint = open();
  const Membership member = joined(endpoint, "239.1.2.3,qkey=5", {.role = Role::send_only});
  EXPECT_EQ(sa.groups.at(named).states, 1);
  EXPECT_TRUE(qps.front().attached.empty());
}

TEST_F(Sa, AfterARestartAnEndpointMovesItsQueuePairToTheNewMlid) {
  Endpoint endpoint = open({.qkey = QKey{5}});
  Membership member = joined(endpoint, "239.1.2.3");
  const Membership assigned = joined(endpoint, "any:sa");
  waiting_events(endpoint);
  sa.restart();
  const Membership trigger = endpoint.join(member.group(), {.role = Role::send_only});
  std::map<std::uint64_t, std::vector<EventKind>> seen;
  for (int i = 0; i < 4; ++i) {
    const verbcast::Event event = next_event(endpoint);
    seen[event.id].push_back(event.kind);
  }
  EXPECT_THAT(seen[member.id()], ElementsAre(EventKind::lost, EventKind::joined));
  EXPECT_THAT(seen[assigned.id()], ElementsAre(EventKind::lost));
  EXPECT_EQ(assigned.state(), Membership::State::lost);
  EXPECT_THAT(qps.front().attached, ElementsAre(std::pair(named, 0xc002)));
  send_text(member, "back");
  EXPECT_EQ(receive_one(endpoint).text, "back");
}

}  // namespace
}  // namespace verbcast::test
