#include <set>

#include "conformance/fixture.hpp"

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;
using State = Membership::State;
using testing::ElementsAre;
using testing::IsEmpty;

TEST(Membership, JoinAndLeaveCompleteAsEventsOnTheDescriptor) {
  Endpoint endpoint = open();
  const int fd = endpoint.fd();
  EXPECT_FALSE(readable(fd));
  Membership member = endpoint.join(Group::any());
  std::optional<Event> event;
  while (!event && readable(fd, patience)) event = endpoint.next_event();
  EXPECT_EQ(std::tuple(event.value().kind, event.value().id, event.value().group),
            std::tuple(EventKind::joined, member.id(), member.group()));
  EXPECT_EQ(member.state(), State::joined);

  member.leave();
  EXPECT_TRUE(readable(fd));
  EXPECT_THAT(waiting_events(endpoint), ElementsAre(EventKind::left));
  EXPECT_FALSE(readable(fd));
  EXPECT_EQ(member.send(as_bytes("late")).status, Status::not_joined);
  EXPECT_THAT([&] { member.wait({}); }, fails_with(Status::not_joined, "was left"));
}

TEST(Membership, APendingJoinReturnsAtOnceAndCanBeCancelled) {
  Endpoint endpoint = open({.range = Prefix::parse("239.77.1.1/32"), .claim_time = 60s});
  Membership member = endpoint.join(Group::any());
  EXPECT_THAT([&] { member.wait(1ms); }, fails_with(Status::timed_out, "pending"));
  EXPECT_EQ(member.state(), State::joining);
  member.leave();
  EXPECT_THAT(waiting_events(endpoint), ElementsAre(EventKind::left));
  EXPECT_TRUE(is_free("239.77.1.1"));
}

TEST(Membership, AJoinCompletesWhileTheProgramIsAway) {
  Endpoint away = open({.range = Prefix::parse("239.77.1.2/32")});
  const Membership pending = away.join(Group::any());
  EXPECT_TRUE(eventually([] { return kernel_has_joined("239.77.1.2") == joins_in_the_kernel(); }));
  EXPECT_TRUE(eventually([&] { return pending.state() == State::joined; }));
}

TEST(Membership, AnyGivesDifferentAddressesUntilTheRangeIsFull) {
  Endpoint endpoint = open({.range = Prefix::parse("239.77.2.0/30")});
  std::vector<Membership> members;
  members.reserve(4);
  for (int i = 0; i < 4; ++i) members.push_back(endpoint.join(Group::any(), send_only));
  std::set<std::string> addresses;
  for (Membership& member : members) {
    member.wait(patience);
    addresses.insert(member.group().to_string());
  }
  EXPECT_THAT(addresses, ElementsAre("239.77.2.0", "239.77.2.1", "239.77.2.2", "239.77.2.3"));
  EXPECT_THAT([&] { joined(endpoint, "any"); },
              fails_with(Status::range_full, "239.77.2.0/30", "full"));

  const Group freed = members.back().group();
  members.pop_back();
  EXPECT_EQ(joined(endpoint, "any").group(), freed);
}

TEST(Membership, AnyOnIpv6IsRandomWithinTheRangeAndKeepsItsSettings) {
  Endpoint endpoint = open({.range = Prefix::parse("ff15:77::/32")});
  Endpoint peer = open();
  Membership member = joined(endpoint, "any,payload=100,qkey=9");
  EXPECT_THAT(member.group().to_string(), testing::MatchesRegex("ff15:77:.*,qkey=0x9,payload=100"));
  EXPECT_NE(joined(endpoint, "any").mgid(), member.mgid());

  const Membership other = joined(peer, member.group().to_string());
  send_text(member, "six");
  EXPECT_EQ(receive_one(peer).group, member.group());
}

TEST(Membership, ASendOnlyMemberGetsNothingAndIsNotInTheKernelsGroup) {
  Endpoint sender = open();
  Endpoint receiver = open();
  Membership speaking = joined(sender, "239.77.3.1", send_only);
  EXPECT_FALSE(kernel_has_joined("239.77.3.1"));
  Membership listening = joined(receiver, "239.77.3.1");
  EXPECT_EQ(kernel_has_joined("239.77.3.1"), joins_in_the_kernel());

  send_text(speaking, "out");
  EXPECT_EQ(receive_one(receiver).text, "out");
  send_text(listening, "back");
  EXPECT_THAT(heard_from(receiver, sender), IsEmpty());
  EXPECT_EQ(sender.counters().dropped_not_joined, 0U);
  listening.leave();
  EXPECT_FALSE(kernel_has_joined("239.77.3.1"));
}

TEST(Membership, LoopbackOffAffectsOnlyThatEndpointAndThatGroup) {
  Endpoint quiet = open();
  Endpoint other = open({.loopback = false});
  Membership muted = joined(quiet, "239.77.4.1", {.loopback = false});
  Membership loud = joined(quiet, "239.77.4.2");
  Membership neighbour = joined(other, "239.77.4.1");

  send_text(muted, "muted");
  send_text(loud, "loud");
  EXPECT_THAT(heard_from(quiet, quiet), ElementsAre("loud"));
  EXPECT_EQ(quiet.counters().dropped_own_echo, 1U);
  EXPECT_THAT(heard_from(quiet, other), ElementsAre("muted"));

  send_text(neighbour, "neighbour");
  EXPECT_THAT(heard_from(other, quiet), ElementsAre("neighbour"));
  EXPECT_THAT(heard_from(other, other), IsEmpty());
}

TEST(Membership, LoopbackOffHoldsOnIpv6) {
  Endpoint quiet = open({.loopback = false});
  Endpoint other = open();
  Membership muted = joined(quiet, "ff15::77:4");
  Membership neighbour = joined(other, "ff15::77:4");
  send_text(muted, "muted");
  EXPECT_EQ(receive_one(other).text, "muted");
  send_text(neighbour, "neighbour");
  EXPECT_EQ(receive_one(quiet).text, "neighbour");
}

TEST(Membership, JoinsAreCounted) {
  Endpoint endpoint = open();
  Endpoint other = open();
  Membership outside = joined(other, "239.77.5.1", send_only);
  Membership speaking = joined(endpoint, "239.77.5.1", {Role::send_only, true});
  Membership echoing = joined(endpoint, "239.77.5.1", {.loopback = true});
  Membership muted = joined(endpoint, "mgid:::ffff:239.77.5.1", {.loopback = false});
  const auto both_send = [&] {
    send_text(muted.state() == State::joined ? muted : speaking, "own");
    std::vector<std::string> texts = heard_from(endpoint, endpoint);
    send_text(outside, "other");
    for (const std::string& text : heard_from(other, endpoint)) texts.push_back(text);
    return texts;
  };
  EXPECT_THAT(both_send(), ElementsAre("own", "other"));
  echoing.leave();
  EXPECT_THAT(both_send(), ElementsAre("other"));
  muted.leave();
  EXPECT_THAT(both_send(), IsEmpty());
  echoing = joined(endpoint, "239.77.5.1");
  EXPECT_THAT(both_send(), ElementsAre("own", "other"));
}

TEST(Membership, WhatWasQueuedForAGroupIsNotDeliveredAfterLeaving) {
  Endpoint endpoint = open();
  Endpoint witness = open();
  const Membership staying = joined(endpoint, "239.77.5.3");
  const Membership watching = joined(witness, "239.77.5.2");
  Membership member = joined(endpoint, "239.77.5.2");
  send_text(member, "stale");
  receive_one(witness);
  member.leave();
  EXPECT_THAT(heard_from(endpoint, endpoint), IsEmpty());
  EXPECT_EQ(endpoint.counters().dropped_not_joined, 1U);
}

TEST(Membership, TheQKeyIsAdoptedFromTheFirstGroupOrGiven) {
  Endpoint adopting = open();
  EXPECT_EQ(adopting.qkey(), std::nullopt);
  Membership first = joined(adopting, "239.77.6.1,qkey=0xb1b");
  EXPECT_EQ(adopting.qkey(), QKey{0xb1b});
  EXPECT_EQ(joined(adopting, "239.77.6.2").group(), group("239.77.6.2,qkey=0xb1b"));
  EXPECT_THAT([&] { joined(adopting, "239.77.6.3,qkey=0xc0c"); },
              fails_with(Status::key_mismatch, "0xb1b", "0xc0c"));

  Endpoint given = open({.qkey = QKey{0xb1b}});
  const Membership second = joined(given, "239.77.6.1");
  send_text(first, "keyed");
  EXPECT_EQ(receive_one(given).text, "keyed");

  Endpoint plain = open();
  const Membership third = joined(plain, "239.77.6.1");
  EXPECT_THAT([&] { joined(plain, "239.77.6.1,qkey=0xb1b"); },
              fails_with(Status::key_mismatch, "0xb1b", "0x1234567"));
}

TEST(Membership, AnotherQKeyIsNotHeard) {
  Endpoint keyed = open({.qkey = QKey{5}});
  Endpoint plain = open();
  Membership speaking = joined(keyed, "239.77.6.4");
  Membership listening = joined(plain, "239.77.6.4");
  send_text(speaking, "secret");
  receive_one(keyed);
  EXPECT_THAT(heard_from(plain, plain), IsEmpty());
  EXPECT_EQ(plain.counters().dropped_wrong_qkey, plain.fabric() == FabricKind::verbs ? 0U : 1U);
}

TEST(Membership, WhatThisNetworkCannotJoinIsRefusedAtOnce) {
  Endpoint endpoint = open();
  const auto join = [&](const Group& which) {
    return [&endpoint, which] { std::ignore = endpoint.join(which); };
  };
  EXPECT_THAT(join(Group()), fails_with(Status::invalid_argument, "no group"));
  EXPECT_THAT(join(Group::any_sa()), fails_with(Status::unsupported, "subnet administrator"));
  EXPECT_THAT(join(group("239.255.47.91")), fails_with(Status::invalid_argument, "for itself"));
  EXPECT_THAT(join(group("239.1.2.3,pkey=0x8001")),
              fails_with(Status::key_mismatch, "0x8001", "0xffff"));
  EXPECT_THAT(waiting_events(endpoint), IsEmpty());
  EXPECT_EQ(endpoint.qkey(), std::nullopt);
}

TEST(Membership, OneEndpointHoldsAThousandGroupsAndGetsNoOthers) {
  const auto name = [](std::size_t i) {
    return "239.78." + std::to_string(i / 256) + "." + std::to_string(i % 256);
  };
  Endpoint receiver = open();
  Endpoint sender = open();
  std::vector<Membership> members;
  members.reserve(1000);
  for (std::size_t i = 0; i < 1000; ++i) members.push_back(receiver.join(group(name(i))));
  for (Membership& member : members) member.wait(patience);

  Membership foreign = joined(sender, name(1000));
  for (std::size_t i = 0; i < 1000; ++i) {
    Membership speaking = joined(sender, name(i), send_only);
    if (i % 100 == 0) send_text(foreign, "foreign");
    send_text(speaking, name(i));
    const Received got = receive_one(receiver);
    ASSERT_EQ(std::tuple(got.text, got.group, got.source),
              std::tuple(name(i), members[i].group(), speaking.source()));
  }
  EXPECT_EQ(receiver.counters().dropped_not_joined, 0U);
}

TEST(Membership, OutlivesItsEndpointHarmlessly) {
  std::optional<Endpoint> endpoint = open();
  Membership member = joined(*endpoint, "239.77.7.1");
  Membership pending = endpoint->join(Group::any());
  endpoint.reset();
  EXPECT_FALSE(kernel_has_joined("239.77.7.1"));
  EXPECT_EQ(std::tuple(member.state(), pending.state(), member.group()),
            std::tuple(State::left, State::left, group("239.77.7.1")));
  EXPECT_EQ(member.send(as_bytes("late")).status, Status::closed);
  EXPECT_THAT([&] { pending.wait(1s); }, fails_with(Status::closed, "closed"));
}

}  // namespace
}  // namespace verbcast::test
