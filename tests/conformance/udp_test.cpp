// What only the `udp` fabric does.
#include <netinet/in.h>
#include <sched.h>
#include <sys/socket.h>

#include <filesystem>
#include <thread>

#include "conformance/fixture.hpp"

namespace verbcast::test {
namespace {

/// The socket that `member` sends from. Its port is the low half of its QPN.
int socket_of(const Membership& member) {
  for (int fd = 0; fd < 256; ++fd) {
    sockaddr_in address{};
    socklen_t size = sizeof address;
    if (getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size) == 0 &&
        ntohs(address.sin_port) == static_cast<std::uint16_t>(member.source().qpn)) {
      return fd;
    }
  }
  throw std::runtime_error("no socket has that port");
}

void expect_batch_arrives(Endpoint& sender, Membership& speaking, Endpoint& receiver) {
  std::vector<std::string> texts(130);
  std::vector<Message> batch;
  batch.reserve(texts.size());
  for (std::string& text : texts) batch.push_back({as_bytes(text = pattern(20, batch.size()))});
  send_all(sender, speaking, batch);
  for (const std::string& text : texts) ASSERT_EQ(receive_one(receiver).text, text);
}

TEST(Udp, EndpointsWithAndWithoutOffloadsUnderstandEachOther) {
  Endpoint with = open({.loopback = false});
  Endpoint without = open({.loopback = false, .udp_offload = false});
  Membership first = joined(with, "239.77.50.1");
  Membership second = joined(without, "239.77.50.1");
  expect_batch_arrives(with, first, without);
  expect_batch_arrives(without, second, with);
}

TEST(Udp, FallsBackWhenTheKernelRefusesToSegment) {
  Endpoint endpoint = open();
  Membership member = joined(endpoint, "239.77.50.2");
  const int on = 1;  // The kernel does not segment for a socket that sends no checksums.
  ASSERT_EQ(setsockopt(socket_of(member), SOL_SOCKET, SO_NO_CHECK, &on, sizeof on), 0);
  expect_batch_arrives(endpoint, member, endpoint);
  expect_batch_arrives(endpoint, member, endpoint);
}

TEST(Udp, AnOverflowIsCounted) {
  Endpoint endpoint = open({.udp_offload = false, .receive_depth = 1});
  Membership member = joined(endpoint, "239.77.50.3");
  const std::string text = pattern(1000);
  send_all(endpoint, member, std::vector<Message>(100, {as_bytes(text)}));
  EXPECT_TRUE(eventually([&] {
    endpoint.receive_batch();
    const Counters counters = endpoint.counters();
    return counters.dropped_overflow > 0 && counters.received + counters.dropped_overflow == 100;
  }));
}

TEST(Udp, ABusyGroupDoesNotStarveOneOnAnotherSocket) {
  Endpoint endpoint = open();
  Membership busy = joined(endpoint, "239.77.50.4");
  send_text(busy, "flood");
  receive_one(endpoint);
  endpoint.reply(busy.source(), as_bytes("quiet"));
  int rounds = 0;
  for (bool heard = false; !heard && rounds < 1000; ++rounds) {
    send_text(busy, "flood");
    endpoint.receive([&](const Datagram& datagram) { heard = heard || datagram.is_reply(); },
                     patience);
  }
  EXPECT_LT(rounds, 40);  // Two turns of 16 reads, since epoll may name the busy one first.
}

TEST(Udp, RepliesToHostsThatAreUnpluggedCostNeitherMulticastNorOtherReplies) {
  Child child([](const auto&) {
    ASSERT_EQ(unshare(CLONE_NEWNET), 0);
    ASSERT_EQ(std::system("ip link add v0 type veth peer name v1 && ip link set v1 up && ip link "
                          "set v0 up && ip link set lo up && ip address add 10.1.0.1/24 dev v0"),
              0);
    Endpoint endpoint = open({.interface = "v0"});
    Membership member = joined(endpoint, "239.77.50.9");
    const std::string text = pattern(100);
    for (std::uint32_t round = 0; round < 2000; ++round) {
      const Peer unplugged{IpAddress::from_ipv4(0x0a010010 + (round % 3)).gid, Qpn{17}};
      ASSERT_TRUE(endpoint.reply(unplugged, as_bytes(text))) << round;
      ASSERT_TRUE(member.send(as_bytes(text))) << round;
      ASSERT_TRUE(endpoint.reply(member.source(), as_bytes(text))) << round;
      for (int copies = 0; copies < 2;) {
        copies += static_cast<int>(endpoint.receive(
            [&](const Datagram& each) { EXPECT_EQ(each.source, member.source()); }, patience));
      }
    }
  });
  EXPECT_TRUE(child.succeeded());
}

TEST(Udp, BesideAnUnpluggedHostRepliesToALiveOneStillMeetAFullQueueAndAreNotDropped) {
  Child child([](const auto&) {
    ASSERT_EQ(unshare(CLONE_NEWNET), 0);
    ASSERT_EQ(std::system("ip link add v0 type veth peer name v1 && ip link set v1 up && ip link "
                          "set v0 up && ip address add 10.1.0.1/24 dev v0 && ip neighbour add "
                          "10.1.0.2 lladdr 2:0:0:0:0:2 dev v0 && tc qdisc add dev v0 root tbf rate "
                          "8kbit burst 2k limit 4m"),
              0);
    Endpoint endpoint = open({.interface = "v0"});
    const Peer live{IpAddress::from_ipv4(0x0a010002).gid, Qpn{17}};
    const Peer unplugged{IpAddress::from_ipv4(0x0a010003).gid, Qpn{17}};
    const std::string text = pattern(1000);
    ASSERT_TRUE(endpoint.reply(unplugged, as_bytes(text)));
    std::size_t taken = 0;
    for (int round = 0; round < 20'000; ++round) {
      taken += endpoint.reply(live, as_bytes(text)).sent;
      if (round % 100 == 0) endpoint.reply(unplugged, as_bytes(text));
    }
    EXPECT_LT(taken, 2000U);
    EXPECT_LE(endpoint.counters().dropped_unsent, 200U);
  });
  EXPECT_TRUE(child.succeeded());
}

TEST(Udp, AThreadInAnotherNetworkNamespaceJoinsThere) {
  const Endpoint starts_the_service_thread_here = open();
  std::thread([] {
    ASSERT_EQ(unshare(CLONE_NEWNET), 0);
    ASSERT_EQ(std::system("ip link set lo up"), 0);
    Endpoint endpoint = open({.interface = "local", .fabric = FabricKind::udp});
    Membership member = endpoint.join(Group::any());
    // Sleeping outside the library gives the service thread its chance to do it wrong.
    ASSERT_TRUE(eventually([&] { return member.state() == Membership::State::joined; }));
    send_text(member, "here");
    EXPECT_EQ(receive_one(endpoint).text, "here");
  }).join();
}

TEST(Udp, ClaimsDoNotDependOnTheAddressOfAnEndpointThatHasGone) {
  Child child([](const auto&) {
    ASSERT_EQ(unshare(CLONE_NEWNET), 0);
    ASSERT_EQ(std::system(
                  "ip link add v0 type veth peer name v1 && ip link set v1 up && ip link set v0 up"
                  " && ip address add 10.1.0.1/24 dev v0 && ip address add 10.2.0.1/24 dev v0"),
              0);
    std::optional<Endpoint> first = open({.interface = "10.2.0.1"});
    Endpoint second = open({.interface = "10.1.0.1"});
    const std::array members{joined(*first, "239.77.50.5"), joined(second, "239.77.50.6")};
    first.reset();
    ASSERT_EQ(std::system("ip address delete 10.2.0.1/24 dev v0"), 0);
    joined(second, "any");
  });
  EXPECT_TRUE(child.succeeded());
}

TEST(Udp, AThousandIpv6GroupsNeedNoSysctlEither) {
  Endpoint endpoint = open();
  std::vector<Membership> members(1000);
  for (std::size_t i = 0; i < members.size(); ++i)
    members[i] = joined(endpoint, "ff15::78:" + std::to_string(i));
  for (Membership& member : members) {
    send_text(member, "six");
    ASSERT_EQ(receive_one(endpoint).group, member.group());
  }
}

void create_interface() {
  ASSERT_EQ(std::system("ip link add v0 type veth peer name v1 && ip link set v1 up &&"
                        " ip link set v0 up && ip address add 10.2.0.1/24 dev v0"),
            0);
  ASSERT_TRUE(eventually([] { return find_interface("v0").up; }));
}

TEST(Udp, ANewEndpointSharesTheControlGroupWithOneThatSleptThroughAnOutage) {
  Child child([](const auto& /*ready*/) {
    const auto descriptors = [] {
      return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    };
    const auto held_with_another = [&] {
      Endpoint other({.interface = "v0", .progress = Progress::manual});
      const Membership member = joined(other, "any");
      return descriptors();
    };
    ASSERT_EQ(unshare(CLONE_NEWNET), 0);
    create_interface();
    Endpoint asleep({.interface = "v0", .progress = Progress::manual});
    const Membership member = joined(asleep, "239.77.50.9");
    const auto before = held_with_another();
    ASSERT_EQ(std::system("ip link delete v0"), 0);
    create_interface();
    EXPECT_EQ(held_with_another(), before);
  });
  EXPECT_TRUE(child.succeeded());
}

TEST(Udp, AnOutageEndsForEachEndpointByItsOwnNameForTheInterface) {
  Child child([](const auto& /*ready*/) {
    ASSERT_EQ(unshare(CLONE_NEWNET), 0);
    create_interface();
    std::optional<Endpoint> by_address = open({.interface = "10.2.0.1"});
    const Membership first = joined(*by_address, "239.77.50.10");
    Endpoint by_name = open({.interface = "v0"});
    Membership second = joined(by_name, "239.77.50.11");
    StreamSender sender(group("239.77.50.12"), {.endpoint = {.interface = "v0"}});
    sender.wait_joined(patience);
    by_address.reset();

    ASSERT_EQ(std::system("ip address flush dev v0"), 0);
    ASSERT_TRUE(eventually(
        [&] { return !second.reason().empty() && !sender.membership().reason().empty(); }));
    EXPECT_THAT([&] { sender.wait_joined({}); }, fails_with(Status::timed_out, "pending"));
    ASSERT_EQ(std::system("ip address add 10.3.0.1/24 dev v0"), 0);
    sender.wait_joined(patience);
    second.wait(patience);
    joined(by_name, "any");
  });
  EXPECT_TRUE(child.succeeded());
}

}  // namespace
}  // namespace verbcast::test
