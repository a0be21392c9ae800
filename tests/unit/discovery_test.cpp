#include "link/settings.hpp"
#include "support/matchers.hpp"
#include "unit/hosts.hpp"

namespace verbcast::test {
namespace {

using namespace detail;

PortTables port(const char* device, std::uint8_t number, LinkType link, std::uint32_t rate,
                std::vector<GidEntry> gids) {
  return {{.device = device,
           .port = number,
           .link = link,
           .active = true,
           .gid = gids.at(0).gid,
           .mtu = 4096,
           .rate_mbps = rate,
           .max_groups = link == LinkType::iwarp ? 0U : 1024U},
          gids,
          {default_pkey, PKey{0x8001}, PKey{0x0002}, PKey{}}};
}

Topology big_host() {
  Netdev lo = netdev("lo", 1, {"127.0.0.1/8"});
  lo.interface.loopback = true;
  Netdev roce = netdev("roce0", 3, {"10.1.0.1/24", "10.1.0.2/24", "fe80::1/64"});
  roce.aliases = {{"roce0:b", IpAddress{gid("10.1.0.2")}}};
  Netdev down = netdev("eth1", 8, {"10.8.0.1/24"});
  down.interface.up = false;
  Netdev tunnel = netdev("tun0", 10, {"10.10.0.1/24"});
  tunnel.interface.multicast = false;
  return {{lo, netdev("eth0", 2, {"10.0.0.1/24", "fe80::1/64"}), roce,
           netdev("roce0.5", 4, {"10.5.0.1/24"}),
           ipoib("ib0", 5, "10.2.0.1/24", gid("fe80::a"), 0xffff),
           ipoib("ib0.8001", 6, "10.3.0.1/24", gid("fe80::a"), 0x8001),
           netdev("iw0", 7, {"10.7.0.1/24"}), down, netdev("bare0", 9, {}), tunnel},
          {port("roce", 1, LinkType::roce_v2, 25'000,
                {{gid("10.1.0.1"), 0, 3, true},
                 {gid("10.1.0.2"), 1, 3, true},
                 {gid("10.5.0.1"), 2, 4, true}}),
           // Its interface has eth0's index, but in another network namespace.
           port("elsewhere", 1, LinkType::roce_v2, 400'000, {{gid("10.9.0.1"), 0, 2, true}}),
           port("mlx5_0", 1, LinkType::infiniband, 100'000, {{gid("fec0::a")}}),
           port("mlx5_0", 2, LinkType::infiniband, 100'000, {{gid("fec0::b")}}),
           port("cxgb4_0", 1, LinkType::iwarp, 40'000, {{gid("200:0:7::")}})}};
}

/// "NAME FABRIC DEVICE:PORT PKEY GID"
std::string summary(const Interface& interface) {
  std::ostringstream text;
  text << interface.name << ' ' << to_string(interface.fabric);
  if (const auto& rdma = interface.rdma) {
    text << ' ' << rdma->device << ':' << int{rdma->port} << ' ' << std::hex
         << static_cast<int>(rdma->pkey) << ' ' << IpAddress{rdma->gid}.to_string();
  }
  return text.str();
}

TEST(Discovery, MatchesEveryKindOfInterfaceToItsPort) {
  std::vector<std::string> listed;
  for (const Interface& each : big_host().interfaces()) listed.push_back(summary(each));
  EXPECT_THAT(listed, testing::ElementsAre(
                          "lo udp", "eth0 udp", "roce0 verbs roce:1 ffff 10.1.0.1",
                          "roce0.5 verbs roce:1 ffff 10.5.0.1", "ib0 verbs mlx5_0:1 ffff fec0::a",
                          "ib0.8001 verbs mlx5_0:1 8001 fec0::a",
                          "iw0 udp cxgb4_0:1 ffff 200:0:7::", "eth1 udp", "bare0 udp", "tun0 udp",
                          "elsewhere:1 verbs elsewhere:1 ffff 10.9.0.1",
                          "mlx5_0:2 verbs mlx5_0:2 ffff fec0::b"));
}

TEST(Discovery, FindsAnInterfaceByAnyOfItsNames) {
  const std::vector<std::pair<const char*, const char*>> names{
      {"ib0", "ib0"},           {"10.3.0.1", "ib0.8001"},        {"10.5.0.1/24", "roce0.5"},
      {"mlx5_0:1", "ib0"},      {"mlx5_0:1:0x8001", "ib0.8001"}, {"mlx5_0:1:1", "ib0.8001"},
      {"mlx5_0:2", "mlx5_0:2"}, {"FE80::1%roce0", "roce0"},      {"LOCAL", "lo"},
      {"auto", "ib0"},          {" eth0\r\n", "eth0"},           {"roce:1", "roce0"}};
  for (const auto& [given, found] : names) EXPECT_EQ(big_host().find(given).name, found) << given;
  EXPECT_EQ(big_host().find("mlx5_0:1:0x8001").addresses.at(0).to_string(), "10.3.0.1/24");
  EXPECT_EQ(summary(big_host().find("mlx5_0:1:0x8002")), "mlx5_0:1 verbs mlx5_0:1 2 fec0::a");
}

TEST(Discovery, ASecondaryAddressComesFirstAndGivesTheGid) {
  for (const char* name : {"10.1.0.2", "roce0:b"}) {
    const Interface found = big_host().find(name);
    EXPECT_EQ(found.addresses.at(0).to_string(), "10.1.0.2/24");
    EXPECT_EQ(summary(found), "roce0 verbs roce:1 ffff 10.1.0.2");
  }
}

TEST(Discovery, SaysWhyAnInterfaceCannotBeUsedAndWhichCan) {
  const auto use = [](const char* name) {
    return [name] { std::ignore = big_host().find_usable(name); };
  };
  const char* const usable =
      "usable interfaces: lo (127.0.0.1), eth0 (10.0.0.1), roce0 (10.1.0.1), roce0.5 (10.5.0.1), "
      "ib0 (10.2.0.1), ib0.8001 (10.3.0.1), iw0 (10.7.0.1), mlx5_0:2 (no IPoIB)";
  EXPECT_THAT(use("eht0"), fails_with(Status::no_such_interface, "'eht0'", usable));
  EXPECT_THAT(use("10.0.0.9"), fails_with(Status::no_such_interface, "'10.0.0.9'", usable));
  EXPECT_THAT(use("mlx5_0:3"), fails_with(Status::no_such_interface, "'mlx5_0:3'"));
  EXPECT_THAT(use("mlx5_0:1:9"), fails_with(Status::no_such_interface, "P_Key '9'"));
  EXPECT_THAT(use("mlx5_0:1:x"), fails_with(Status::no_such_interface, "P_Key 'x'"));
  EXPECT_THAT(use("elsewhere:1"), fails_with(Status::network_down, "no IP interface"));
  EXPECT_THAT(use("eth1"), fails_with(Status::network_down, "eth1 is down", usable));
  EXPECT_THAT(use("bare0"), fails_with(Status::network_down, "no IP address"));
  EXPECT_THAT(use("tun0"), fails_with(Status::network_down, "cannot multicast"));
  EXPECT_THAT(use("fe80::1"),
              fails_with(Status::invalid_argument, "fe80::1%eth0", "fe80::1%roce0"));
}

TEST(Discovery, AnInfinibandPortDoesWithoutAnIpoibInterfaceThatIsDown) {
  Netdev down = ipoib("ib0", 5, "10.2.0.1/24", gid("fe80::a"), 0xffff);
  down.interface.up = false;
  const Topology host({down}, {port("mlx5_0", 1, LinkType::infiniband, 0, {{gid("fe80::a")}})});
  EXPECT_EQ(host.find_usable("mlx5_0:1").name, "mlx5_0:1");
}

TEST(Settings, VerbsIsRefusedWhereNoDeviceCanMulticast) {
  const auto open = [](const char* name) {
    return [name] {
      open_fabric(settle({.interface = name, .fabric = FabricKind::verbs}, big_host()).fabric);
    };
  };
  EXPECT_THAT(open("eth0"), fails_with(Status::unsupported, "eth0 has none"));
  EXPECT_THAT(open("iw0"), fails_with(Status::unsupported, "iwarp", "use the udp fabric"));
}

TEST(Settings, LocalKeepsOffTheRocePort) {
  EXPECT_EQ(settle({.interface = "local"}, big_host()).fabric.udp_port, 4792);
  EXPECT_EQ(settle({.interface = "eth0"}, big_host()).fabric.udp_port, 4791);
  EXPECT_EQ(settle({.interface = "local", .fabric = FabricKind::udp, .udp_port = 7}, big_host())
                .fabric.udp_port,
            7);
}

TEST(Settings, AnyFollowsTheFamilyOfTheAddressThatNamedTheInterface) {
  EXPECT_EQ(settle({.interface = "eth0"}, big_host()).range.to_string(), "239.192.0.0/14");
  EXPECT_EQ(settle({.interface = "fe80::1%eth0"}, big_host()).range.to_string(), "ff15::/16");
}

TEST(Settings, ValuesOutOfRangeAreNamed) {
  const std::vector<std::pair<EndpointOptions, const char*>> mistakes{
      {{.range = Prefix::parse("10.0.0.0/8")}, "224.0.0.0/4"},
      {{.range = Prefix::parse("239.0.0.0/3")}, "224.0.0.0/4"},
      {{.range = Prefix::parse("ff15::/64")}, "80 random bits"},
      {{.claim_time = {}}, "claim time"},
      {{.hop_limit = 0}, "hop limit"},
      {{.service_level = 16}, "from 0 to 15"},
      {{.send_depth = 0}, "send_depth"},
      {{.receive_depth = 65537}, "65536"}};
  for (const auto& mistake : mistakes) {
    EXPECT_THAT([&] { settle(mistake.first, big_host()); },
                fails_with(Status::invalid_argument, mistake.second));
  }
}

}  // namespace
}  // namespace verbcast::test
