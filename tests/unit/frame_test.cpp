#include <netinet/udp.h>

#include <fstream>
#include <sstream>

#include <rapidcheck/gtest.h>

#include "fabric/udp/frame.hpp"
#include "fabric/udp/frame_charge.hpp"
#include "fabric/udp/icrc.hpp"
#include "fabric/udp/sender.hpp"
#include "fabric/verbs/route_header.hpp"
#include "support/matchers.hpp"

namespace verbcast::test {
namespace {

using namespace detail;
using Buffer = std::vector<std::byte>;

Buffer from_hex(const std::string& hex) {
  Buffer bytes;
  for (std::size_t i = 0; i + 1 < hex.size(); i += 2) {
    bytes.push_back(static_cast<std::byte>(std::stoi(hex.substr(i, 2), nullptr, 16)));
  }
  return bytes;
}

struct Capture {
  Buffer payload;
  std::optional<std::uint32_t> immediate;
  Buffer ip_header;
  Flow flow;
  Buffer frame;

  /// Soft-RoCE numbers its IPv4 packets as it likes.
  [[nodiscard]] bool has_our_id() const {
    return !flow.source.is_ipv4() || load<std::uint16_t>(&ip_header[4]) == 0;
  }
};

Capture parse_capture(const std::string& line) {
  std::string sender;
  std::string payload;
  std::string immediate;
  std::string hex;
  std::istringstream(line) >> sender >> payload >> immediate >> hex;
  const Buffer ethernet = from_hex(hex);
  const Bytes ip = Bytes(ethernet).subspan(14);
  const bool ipv4 = ip[0] == std::byte{0x45};
  const auto address = [&](std::size_t v4_offset, std::size_t v6_offset) {
    return ipv4 ? IpAddress::from_ipv4(load_big<std::uint32_t>(&ip[v4_offset]))
                : load<IpAddress>(&ip[v6_offset]);
  };
  const Bytes udp = ip.subspan(ipv4 ? 20 : 40);
  return {from_hex(payload),
          immediate == "-" ? std::nullopt
                           : std::optional(load_big<std::uint32_t>(from_hex(immediate).data())),
          {ip.begin(), udp.begin()},
          {address(12, 8), address(16, 24), load_big<std::uint16_t>(udp.data()), 4791},
          {udp.begin() + sizeof(udphdr), udp.end()}};
}

std::vector<Capture> captures() {
  std::vector<Capture> all;
  std::ifstream file(UNIT_DATA "/captured_frames.txt");
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with('#')) all.push_back(parse_capture(line));
  }
  EXPECT_EQ(all.size(), 9U);
  return all;
}

TEST(Frame, ReadsWhatSoftRoceSends) {
  for (const Capture& capture : captures()) {
    const frame::View view(capture.frame);
    ASSERT_EQ(view.verdict(), frame::Verdict::datagram);
    EXPECT_THAT(capture.payload, testing::ElementsAreArray(view.payload()));
    EXPECT_EQ(view.has_immediate() ? std::optional(view.immediate()) : std::nullopt,
              capture.immediate);
    EXPECT_EQ(view.addressing().qkey, default_qkey);
    EXPECT_EQ(view.addressing().destination, multicast_qpn);
  }
}

TEST(Frame, IsWrittenByteForByteAsCaptured) {
  int compared = 0;
  for (const Capture& capture : captures()) {
    if (!capture.has_our_id()) continue;
    Buffer ours(frame::size_for(capture.payload.size(), capture.immediate.has_value()),
                std::byte{0xee});
    frame::write(ours.data(), frame::View(capture.frame).addressing(),
                 load_big<std::uint32_t>(&capture.frame[8]), {},
                 {.payload = capture.payload, .immediate = capture.immediate});
    Icrc(capture.flow, ours.size()).seal(ours, 0);
    EXPECT_EQ(ours, capture.frame);
    ++compared;
  }
  EXPECT_EQ(compared, 5);
}

TEST(Icrc, CatchesAChangeInAnyBitThatItCovers) {
  for (Capture& capture : captures()) {
    if (capture.flow.source.is_ipv4()) continue;
    Icrc icrc(capture.flow, capture.frame.size());
    for (std::size_t bit = 0; bit < capture.frame.size() * 8; ++bit) {
      capture.frame[bit / 8] ^= std::byte{1} << (bit % 8);
      EXPECT_EQ(icrc.verify(capture.frame), bit / 8 == 4) << "bit " << bit;
      capture.frame[bit / 8] ^= std::byte{1} << (bit % 8);
    }
  }
}

RC_GTEST_PROP(Frame, NeverPointsOutsideArbitraryBytes,
              (std::vector<std::uint8_t> bytes, bool immediate)) {
  bytes.resize(bytes.size() / 4 * 4);
  if (!bytes.empty()) {
    bytes[0] = immediate ? frame::send_only_with_immediate : frame::send_only;
    bytes[1] &= 0xf0;
  }
  const Bytes whole = std::as_bytes(std::span(bytes));
  if (const frame::View view(whole); view.verdict() == frame::Verdict::datagram) {
    RC_ASSERT(contains(whole.subspan(20, whole.size() - 24), view.payload()));
  } else {
    RC_ASSERT(bytes.size() < 32U);
  }
}

TEST(Frame, FillsTheMtu) {
  EXPECT_EQ(udp_limits(1500, true).plain, 1448U);
  EXPECT_EQ(udp_limits(1500, true).with_immediate, 1444U);
  EXPECT_EQ(udp_limits(1500, false).plain, 1428U);
  EXPECT_EQ(udp_limits(1499, true).plain, 1444U);  // The padding must fit too.
  EXPECT_EQ(udp_limits(65536, true).plain, 65480U);
  EXPECT_EQ(udp_limits(40, true).plain, 0U);
}

TEST(RouteHeader, IsNotMisledByWhatAnEarlierPacketLeftInTheBuffer) {
  Buffer area(route_header_size);
  const std::vector<Capture> all = captures();
  for (const Capture& earlier : all) {
    for (const Capture& capture : all) {
      std::ranges::copy_backward(earlier.ip_header, area.end());
      std::ranges::copy_backward(capture.ip_header, area.end());
      const RouteHeader route = read_route_header(area.data(), true);
      EXPECT_EQ(route.source, capture.flow.source);
      EXPECT_EQ(route.destination, capture.flow.destination);
    }
  }
}

TEST(RouteHeader, TakesAnIpv6SourceThatLooksLikeAnIpv4HeaderForIpv6) {
  Buffer area = captures().back().ip_header;
  area[20] = std::byte{0x45};
  EXPECT_EQ(read_route_header(area.data(), true).destination.to_string(), "ff0e::123");
}

TEST(FrameCharge, FallsOnlyWhenAllSamplesAgreeAndRisesAtOnce) {
  FrameCharge charge(1500);
  const auto weigh = [&](unsigned bytes, std::size_t charged, int times) {
    const std::array bursts{mmsghdr{{}, bytes}};
    for (int each = 0; each < times; ++each) charge.weigh(bursts, charged);
    return charge.bytes();
  };
  EXPECT_EQ(weigh(44 * 1472, 44UL * 1520, 7), 2304U);
  EXPECT_EQ(weigh(44 * 1472, 44UL * 1520, 1), 1520U);
  EXPECT_EQ(weigh(100, 832, 8), 1520U) << "a small frame says nothing of full ones";
  EXPECT_EQ(weigh(44 * 1472, 0, 8), 1520U) << "it came after the charge was read";
  charge.note_too_many();
  EXPECT_EQ(charge.bytes(), 2304U);
  EXPECT_EQ(weigh(1472, 4352, 1), 4352U);
}

}  // namespace
}  // namespace verbcast::test
