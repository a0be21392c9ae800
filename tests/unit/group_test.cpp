#include <infiniband/ib.h>

#include <rapidcheck/gtest.h>

#include "base/mgid.hpp"
#include "base/socket_address.hpp"
#include "support/matchers.hpp"

namespace verbcast::test {
namespace {

TEST(Group, ReadsEveryFormInAnyLetterCaseAndPrintsOneForm) {
  const std::vector<std::pair<std::string, std::string>> forms{
      {"239.1.2.3", "239.1.2.3"},
      {"FF15:0::1", "ff15::1"},
      {"MGID:FF12:401B:FFFF::1", "mgid:ff12:401b:ffff::1"},
      {"mgid:::ffff:239.1.2.3", "mgid:::ffff:239.1.2.3"},
      {"::ffff:239.1.2.3", "239.1.2.3"},
      {"Any", "any"},
      {"ANY:SA", "any:sa"},
      {"239.1.2.3,QKEY=0XB1B", "239.1.2.3,qkey=0xb1b"},
      {"239.1.2.3,qkey=0", "239.1.2.3,qkey=0x0"},
      {"239.1.2.3,payload=0100,space=udp", "239.1.2.3,payload=100"},
      {"any,payload=1024,space=IPoIB,pkey=32769,qkey=7",
       "any,qkey=0x7,pkey=0x8001,space=ipoib,payload=1024"},
      {"\xef\xbb\xbf 239.1.2.3 , qkey = 5\r\n", "239.1.2.3,qkey=0x5"},
      {"232.1.2.3,source=10.0.0.1, VIA = Node-7.lab:4794",
       "232.1.2.3,via=node-7.lab,source=10.0.0.1"},
      {"239.1.2.3,via=10.0.0.1:0x10", "239.1.2.3,via=10.0.0.1:16"},
      {"ff15::1,via=[FD00:0::7]:5000,source=FD00::7", "ff15::1,via=[fd00::7]:5000,source=fd00::7"},
      {"ff15::1,via=[fd00::7]", "ff15::1,via=fd00::7"},
      {"any,via=fd00::7:5000", "any,via=fd00::7:5000"},
  };
  for (const auto& [given, printed] : forms) EXPECT_EQ(group(given).to_string(), printed);
}

TEST(Group, RefusesBadTextAndNamesTheCause) {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"10.0.0.1", "10.0.0.1 is not a multicast address"},
      {"240.0.0.1", "224.0.0.0/4"},
      {"fd00::1", "ff00::/8"},
      {"mgid:fe80::1", "not a multicast"},
      {"239.1.2", "'239.1.2' is not a group"},
      {"239.1.2.256", "is not a group"},
      {"239.01.2.3", "is not a group"},
      {"239.1.2.3:4791", "with no port"},
      {std::string("239.1.2.3\0x", 11), "239.1.2.3\\x00x"},
      {"\x1b[2J", "'\\x1b[2j'"},
      {"", "is not a group"},
      {"anny", "'anny' is not a group"},
      {"239.1.2.3,", "not a setting"},
      {"239.1.2.3,239.1.2.4", "'239.1.2.4' after a comma"},
      {"239.1.2.3,ttl=1", "'ttl' is not a setting"},
      {"239.1.2.3,qkey=b1b", "not 'b1b'"},
      {"239.1.2.3,qkey=-1", "qkey must be a number"},
      {"239.1.2.3,qkey=0x100000000", "0xffffffff"},
      {"239.1.2.3,qkey=", "qkey must be a number"},
      {"239.1.2.3,qkey=1,qkey=2", "sets qkey twice"},
      {"239.1.2.3,pkey=0x10000", "65535"},
      {"239.1.2.3,payload=0", "from 1"},
      {"239.1.2.3,via=", "via must be"},
      {"239.1.2.3,via=:5000", "via must be"},
      {"239.1.2.3,via=node:", "not 'node:'"},
      {"239.1.2.3,via=node:0", "not 'node:0'"},
      {"239.1.2.3,via=node:65536", "via must be"},
      {"239.1.2.3,via=10.0.0.256", "via must be"},
      {"239.1.2.3,via=239.1.2.3", "via must be"},
      {"239.1.2.3,via=0.0.0.0", "via must be"},
      {"239.1.2.3,via=me@node", "via must be"},
      {"239.1.2.3,via=" + std::string(81, 'n'), "up to 80 characters"},
      {"239.1.2.3,source=node7", "source must be an IP address"},
      {"239.1.2.3,source=239.1.2.3", "the address of one host"},
      {"239.1.2.3,space=tcp", "udp or ipoib"},
      {std::string(1'000'000, '2'), "longer than 255 bytes"},
  };
  for (const auto& mistake : mistakes) {
    EXPECT_THAT([&] { group(mistake.first); },
                fails_with(Status::invalid_argument, mistake.second));
  }
}

RC_GTEST_PROP(Group, SurvivesItsOwnText,
              (std::array<std::uint8_t, 16> bytes, std::uint32_t qkey, std::uint16_t number,
               std::uint8_t choices)) {
  bytes[0] = 0xff;
  const auto has = [choices](int bit) { return (choices >> bit & 1) != 0; };
  const IpAddress address =
      has(0) ? IpAddress{{bytes}} : IpAddress::from_ipv4(0xe0000000 | qkey >> 4);
  Group made = has(1) ? Group(address) : Group::from_mgid(address.gid);
  const auto nonzero = std::max<std::uint16_t>(number, 1);
  if (has(2)) made = made.with_qkey(QKey{qkey});
  if (has(3)) made = made.with_pkey(PKey{nonzero});
  if (has(4)) made = made.with_payload_limit(nonzero);
  if (has(5)) made = made.with_port_space(PortSpace::ipoib);
  if (has(6)) made = made.with_via(std::string(80, 'n') + ":65535");
  if (has(7)) made = made.with_source(IpAddress::parse("fd00:1111:2222:3333:4444:5555:6666:7777"));
  RC_ASSERT(group(made.to_string()) == made);
}

TEST(Group, ComesFromASockaddr) {
  const auto from = [](const char* text, std::size_t missing = 0) {
    const detail::SocketAddress address(IpAddress::parse(text).value(), 5000, 0);
    return Group::from_sockaddr(address.get(), address.size() - missing).to_string();
  };
  EXPECT_EQ(from("239.1.2.3"), "239.1.2.3");
  EXPECT_EQ(from("ff15::1"), "ff15::1");
  EXPECT_EQ(from("0.0.0.0"), "any");
  EXPECT_EQ(from("::"), "any");
  EXPECT_THAT([&] { from("10.0.0.1"); }, fails_with(Status::invalid_argument, "not a multicast"));
  EXPECT_THAT([&] { from("ff15::1", 1); }, fails_with(Status::invalid_argument, "27 bytes"));
  EXPECT_THAT([] { Group::from_sockaddr(nullptr, 16); },
              fails_with(Status::invalid_argument, "whole"));

  sockaddr_ib ib{};
  ib.sib_family = AF_IB;
  ib.sib_addr = std::bit_cast<ib_addr>(group("ff12::7").address());
  EXPECT_EQ(Group::from_sockaddr(reinterpret_cast<sockaddr*>(&ib), sizeof ib),
            group("mgid:ff12::7"));
}

TEST(Prefix, ReadsCidrAndNothingElse) {
  EXPECT_EQ(Prefix::parse("239.192.0.0/14").to_string(), "239.192.0.0/14");
  EXPECT_EQ(Prefix::parse(" FF15::/16\n").to_string(), "ff15::/16");
  for (const char* text : {"239.1.2.0", "239.1.2.0/33", "239.1.2.0/", "ff15::/129", "/8", "x/8"}) {
    EXPECT_THAT([&] { Prefix::parse(text); }, fails_with(Status::invalid_argument, text));
  }
}

TEST(Mgid, IsMappedAsTheKernelMapsIt) {
  const auto mgid = [](const RdmaPort& port, const char* text) {
    return detail::mgid_on(port, group(text)).to_string();
  };
  const RdmaPort infiniband;
  EXPECT_EQ(mgid(infiniband, "239.1.2.3"), "ff12:4001:ffff::f01:203");
  EXPECT_EQ(mgid(infiniband, "239.1.2.3,space=ipoib"), "ff12:401b:ffff::f01:203");
  EXPECT_EQ(mgid(infiniband, "ff05::1:3"), "ff12:6001:ffff::1:3");
  EXPECT_EQ(mgid(infiniband, "ff05::1:3,space=ipoib"), "ff12:601b:ffff::1:3");
  EXPECT_EQ(mgid(infiniband, "ff15:1:2:3:4:5:6:7"), "ff12:6001:ffff:3:4:5:6:7");
  EXPECT_EQ(mgid(infiniband, "ff12:a01b:fe80::1"), "ff12:a01b:fe80::1");
  EXPECT_EQ(mgid(infiniband, "mgid:ff05::1:3"), "ff05::1:3");
  EXPECT_EQ(mgid({.pkey = PKey{0x0002}, .scope = 5}, "239.1.2.3"), "ff15:4001:8002::f01:203");
  EXPECT_EQ(mgid({.link = LinkType::roce_v1}, "239.1.2.3"), "ff0e::ffff:ef01:203");
  EXPECT_EQ(mgid({.link = LinkType::roce_v2}, "239.1.2.3"), "::ffff:239.1.2.3");
  EXPECT_EQ(mgid({.link = LinkType::roce_v2}, "ff05::1:3"), "ff05::1:3");
}

}  // namespace
}  // namespace verbcast::test
