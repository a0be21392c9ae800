// Where real devices and their drivers differ from Soft-RoCE, and from each other.
#include <libmnl/libmnl.h>
#include <linux/if_arp.h>
#include <linux/rtnetlink.h>

#include "control/ping_packet.hpp"
#include "control/relay.hpp"
#include "endpoint/internal.hpp"
#include "unit/on_fake_device.hpp"

namespace verbcast::test {
namespace {

using testing::HasSubstr;

template <const DeviceProfile& Profile>
struct OnDevice : OnFakeDevice {
  OnDevice() : OnFakeDevice(Profile) {}
};
using Mlx5Infiniband = FakeInfiniband;
using Mlx5Roce = OnDevice<mlx5_roce>;
using Irdma = OnDevice<irdma>;
using NoMulticast = OnDevice<without_multicast>;

TEST_F(Mlx5Infiniband, OpeningReadsOnlyThePKeysThatItNeeds) {
  open();
  EXPECT_LE(pkey_queries, 2U);
  pkey_queries = 0;
  const Endpoint other = open({.interface = "mlx5_0:1:0x8001"});
  EXPECT_EQ(qps.front().attributes.pkey_index, 2);
  EXPECT_LE(pkey_queries, 6U);
}

TEST_F(Mlx5Infiniband, APortsDefaultPartitionIsOneInWhichItIsAFullMember) {
  has_ipoib = false;
  pkeys = {0x7fff, 0, 0x8002};
  EXPECT_EQ(open({.interface = "mlx5_0:1"}).interface().rdma.value().pkey, PKey{0x8002});
  pkeys = {0x7fff};
  EXPECT_EQ(open({.interface = "mlx5_0:1"}).interface().rdma.value().pkey, PKey{0x7fff});
}

TEST_F(Mlx5Infiniband, ARateAboveNdrIsKnown) {
  for (const std::uint32_t gbps : {400U, 800U}) {
    rate_gbps = gbps;
    EXPECT_EQ(open().interface().rate_mbps, 1000 * gbps);
  }
}

TEST_F(Mlx5Infiniband, ADeviceOfAnotherTransportIsNotListed) {
  EXPECT_EQ(detail::search_ports().size(), 1U);
  device.transport_type = IBV_TRANSPORT_UNSPECIFIED;
  EXPECT_TRUE(detail::search_ports().empty());
}

TEST_F(Mlx5Infiniband, ADeepQueueKeepsItsPiecesAndOneTooDeepIsNamed) {
  const Endpoint deep = open({.send_depth = 16384});
  EXPECT_EQ(qps.front().sizes.max_send_sge, 4U);
  EXPECT_THAT([this] { open({.send_depth = 16385}); },
              fails_with(Status::no_resources, "mlx5_0", "lower send_depth"));
  EXPECT_THAT([this] { open({.receive_depth = 65536}); },
              fails_with(Status::no_resources, "receive_depth is 65536", "at most 32768"));
}

TEST_F(Mlx5Infiniband, RepliesGoAtTheGroupsServiceLevel) {
  Endpoint endpoint = open();
  const Membership member = joined(endpoint, "239.1.2.3");
  EXPECT_TRUE(endpoint.reply({gid("fe80::b"), Qpn{5}, 9}, as_bytes("x")));
  EXPECT_EQ(handles.back().path.sl, 3);
}

TEST_F(Mlx5Infiniband, DatagramsThatFindNoBufferShowAsTheDevicesDrops) {
  Endpoint endpoint = open({.receive_depth = 4});
  Membership member = joined(endpoint, "239.1.2.3");
  EXPECT_EQ(detail::with_device_drops("lost", endpoint), "lost");
  member.send(std::vector<Message>(7, {as_bytes("x")}));
  EXPECT_EQ(detail::with_device_drops("lost", endpoint),
            "lost; the RDMA device of ib0 has dropped packets: out_of_buffer 3");
}

TEST_F(Mlx5Roce, AGroupUsesRoceV2WhateverTheKernelWouldChoose) {
  Endpoint endpoint = open();
  Membership member = joined(endpoint, "239.1.2.3");
  EXPECT_EQ(gids().at(handles.back().path.grh.sgid_index).gid_type, IBV_GID_TYPE_ROCE_V2);
  send_text(member, "v2");
  EXPECT_EQ(receive_one(endpoint).text, "v2");
}

TEST_F(Mlx5Roce, AnInterfaceWithASmallerMtuThanItsPortLimitsThePayload) {
  for (const auto& [of_interface, payload] :
       {std::pair(9000U, 4096U), {2200, 2048}, {1500, 1024}}) {
    netdevs.front().interface.mtu = of_interface;
    Endpoint endpoint = open();
    EXPECT_EQ(joined(endpoint, "239.1.2.3").max_payload(), payload);
  }
}

TEST_F(Mlx5Roce, RepliesFollowAPeerToItsNewMacAddress) {
  std::uint64_t mac = 1;
  std::uint64_t sent_to = 0;
  mac_of = [&](const Gid&) { return mac; };
  on_wire = [&](const Headers& headers, const std::string&) { sent_to = headers.destination_mac; };
  Endpoint endpoint = open();
  for (; mac <= 2; ++mac) {
    for (int wait = 0; wait < 1000 && sent_to != mac; ++wait) {
      EXPECT_TRUE(endpoint.reply({gid("127.2.0.2"), Qpn{5}}, as_bytes("x")));
      endpoint.next_event(10ms);
    }
    EXPECT_EQ(sent_to, mac);
  }
  EXPECT_EQ(handles.size(), 1U);
}

TEST_F(Irdma, TheDefaultReceiveQueueFitsTheDevice) {
  mtu = 1024;
  EXPECT_LE(detail::receive_capacity(open()), 4063U);
}

TEST_F(Irdma, AQueuePairThatCannotBeResetIsMadeAnew) {
  Endpoint endpoint = open();
  Membership member = joined(endpoint, "239.1.2.3");
  waiting_events(endpoint);
  deliver(qps.front(), member.mgid(), {gid("127.2.0.2"), Qpn{5}}, pattern(mtu + 1));
  EXPECT_TRUE(endpoint.receive_batch().empty());
  EXPECT_THAT(next_event(endpoint).reason, HasSubstr("irdma0 cannot start it again"));
  EXPECT_EQ(next_event(endpoint).kind, EventKind::joined);
  send_text(member, "again");
  EXPECT_EQ(receive_one(endpoint).text, "again");
}

// Each hop limit has a control channel of its own, as each process has.
struct IrdmaCrowd : Irdma {
  /// Runs all endpoints until that one has joined or failed.
  Membership& add(const std::string& name, EndpointOptions options = {}) {
    options.hop_limit = ++hop_limit;
    options.receive_depth = options.send_depth = 4;
    auto& [endpoint, member] = crowd.emplace_back(open(options), Membership{});
    member = endpoint.join(group(name));
    run_until([&] { return crowd.back().second.state() != Membership::State::joining; });
    return member;
  }
  void run_until(const std::function<bool()>& done) {
    for (int wait = 0; wait < 10'000 && !done(); ++wait) {
      for (auto& each : crowd) waiting_events(each.first);
      crowd.back().first.next_event(1ms);
    }
  }
  bool is_defended(const std::string& address) {
    const std::string reason =
        add("any", {.range = Prefix::parse(address + "/32"), .claim_time = 200ms}).reason();
    crowd.pop_back();
    return reason.find("is full") != std::string::npos;
  }

  std::list<std::pair<Endpoint, Membership>> crowd;
  std::uint8_t hop_limit = 0;
};

TEST_F(IrdmaCrowd, MoreProcessesThanFitTheControlGroupJoinAndDefendTheirGroups) {
  loops_multicast_back = false;
  for (int each = 1; each <= 12; ++each)
    ASSERT_EQ(add("239.1.3." + std::to_string(each)).reason(), "") << each;
  EXPECT_TRUE(is_defended("239.1.3.1"));
  EXPECT_TRUE(is_defended("239.1.3.12"));
  EXPECT_FALSE(is_defended("239.1.3.13"));

  while (crowd.size() > 4) crowd.pop_front();
  run_until([this] {
    return std::ranges::none_of(qps, [](const QueuePair& each) { return each.attached.empty(); });
  });
  EXPECT_TRUE(is_defended("239.1.3.12"));
}

TEST_F(IrdmaCrowd, WhereNobodyRelaysTheJoinFailsAndSaysWhy) {
  for (int each = 1; each <= 8; ++each) add("239.1.3." + std::to_string(each));
  const auto stopped = std::exchange(crowd, {});
  EXPECT_THAT(add("239.1.3.9").reason(), HasSubstr("irdma0 allows 8 on one group"));
}

TEST(Relay, WhatBothRelaysPassOnIsHeardOnceAndARepeatIsHeardAgain) {
  const Gid host = gid("10.0.0.1");
  const Peer client{host, Qpn{9}};
  const Peer far{gid("10.0.0.2"), Qpn{1}};
  const detail::Time now{};
  detail::RelayClient relays(now);
  std::array<detail::RelayServer, 2> servers;
  detail::ControlOutbox from_client;
  std::vector<Peer> heard;
  const auto serve = [&](Bytes packet, const Peer& source, std::optional<Peer> to) {
    for (std::uint32_t each = 0; each < servers.size(); ++each) {
      detail::ControlOutbox out;
      if (!to || to->qpn == Qpn{each}) servers.at(each).handle(packet, source, host, now, out);
      for (const detail::ControlPacket& sent : out) {
        if (const auto got = relays.handle(sent.bytes, {host, Qpn{each}}, now, from_client))
          heard.push_back(got->source);
      }
    }
  };
  for (relays.poll(now, from_client); !from_client.empty(); from_client.pop_front())
    serve(from_client.front().bytes, client, from_client.front().to);
  ASSERT_TRUE(relays.hears());
  for (int copy = 0; copy < 2; ++copy) serve(detail::write_ping({}), far, {});
  serve(detail::write_ping({}), client, {});
  EXPECT_EQ(heard, std::vector(2, far));
}

TEST_F(NoMulticast, ItsInterfaceTakesUdpAndRefusesVerbs) {
  EXPECT_EQ(detail::read_topology("roce0", netdevs).find("roce0").fabric, FabricKind::udp);
  EXPECT_THAT([this] { open({.fabric = FabricKind::verbs}); },
              fails_with(Status::unsupported, "bnxt_re0", "cannot multicast"));
}

TEST(Ipoib, InConnectedModeMulticastKeepsToTheBroadcastGroupsMtu) {
  const auto mtu_of = [](std::uint16_t type, const char* kind, std::uint16_t mode,
                         std::uint32_t mtu) {
    alignas(nlmsghdr) std::array<char, 256> buffer{};
    nlmsghdr* const message = mnl_nlmsg_put_header(buffer.data());
    static_cast<ifinfomsg*>(mnl_nlmsg_put_extra_header(message, sizeof(ifinfomsg)))->ifi_type =
        type;
    mnl_attr_put_u32(message, IFLA_MTU, mtu);
    nlattr* const info = mnl_attr_nest_start(message, IFLA_LINKINFO);
    mnl_attr_put_strz(message, IFLA_INFO_KIND, kind);
    nlattr* const data = mnl_attr_nest_start(message, IFLA_INFO_DATA);
    mnl_attr_put_u16(message, IFLA_IPOIB_MODE, mode);
    mnl_attr_nest_end(message, data);
    mnl_attr_nest_end(message, info);
    return detail::parse_link(*message).interface.mtu;
  };
  EXPECT_EQ(mtu_of(ARPHRD_INFINIBAND, "ipoib", IPOIB_MODE_CONNECTED, 65520), 2044U);
  EXPECT_EQ(mtu_of(ARPHRD_INFINIBAND, "ipoib", IPOIB_MODE_CONNECTED, 4000), 2044U);
  EXPECT_EQ(mtu_of(ARPHRD_INFINIBAND, "ipoib", IPOIB_MODE_DATAGRAM, 4092), 4092U);
  EXPECT_EQ(mtu_of(ARPHRD_INFINIBAND, "bond", 0, 65520), 2044U);
  EXPECT_EQ(mtu_of(ARPHRD_ETHER, "veth", 0, 9000), 9000U);
}

}  // namespace
}  // namespace verbcast::test
