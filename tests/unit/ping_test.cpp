// Pings on the wire, and who answers them.
#include <gmock/gmock.h>

#include "control/claim_packet.hpp"
#include "control/ping_responder.hpp"
#include "stat/snapshot.hpp"
#include "unit/hosts.hpp"

namespace verbcast::test {
namespace {

using detail::Ping;
using detail::PingResponder;
using detail::Pong;
using detail::Presence;

Presence presence_in(const char* group) {
  return {gid(group), {gid("10.0.0.2"), Qpn{0x123456}, 7}, Role::send_only, QKey{0xb1b}, 1024};
}

TEST(Ping, PacketsSurviveTheWireAndWhatALaterVersionAppends) {
  const Ping ping{0x0102030405060708, gid("239.1.2.3")};
  const Pong pong{9, presence_in("ff15::1"), 4321, std::string(64, 'h'), "program"};
  auto asked = detail::write_ping(ping);
  auto answered = detail::write_pong(pong);
  EXPECT_EQ(as_text(asked).substr(0, 10), std::string_view("VCST\1\2\0\0\1\2", 10));
  EXPECT_FALSE(detail::read_pong(asked));
  EXPECT_FALSE(detail::read_ping(answered));
  EXPECT_EQ(detail::read_pong(Bytes(answered).first(160)).value().presence.max_payload, 0U);
  EXPECT_FALSE(detail::read_pong(Bytes(answered).first(159)));
  std::vector<detail::ClaimRecord> claims;
  EXPECT_TRUE(detail::read_claims(answered, claims) && claims.empty());
  asked.resize(300);
  answered.resize(300);
  EXPECT_EQ(detail::read_ping(asked), ping);
  EXPECT_EQ(detail::read_pong(answered), pong);
}

TEST(Ping, EachEndpointInTheGroupAnswersButAFloodIsNotMultiplied) {
  PingResponder responder({.pid = 1});
  const std::array<int, 3> keys{};
  responder.show(&keys.at(0), presence_in("239.1.2.3"));
  responder.show(&keys.at(1), presence_in("239.1.2.3"));
  responder.show(&keys.at(2), presence_in("239.1.2.4"));
  const Ping ping{1, gid("239.1.2.3")};
  std::size_t answers = 0;
  for (int i = 0; i < 5000; ++i) answers += responder.answer(ping, {}).size();
  EXPECT_EQ(answers, PingResponder::most_answers_a_second);

  const detail::Time later = detail::Time{} + std::chrono::seconds(1);
  EXPECT_EQ(responder.answer(ping, later).size(), 2U);
  responder.withdraw(ping.mgid, &keys.at(0));
  EXPECT_EQ(responder.answer(ping, later).size(), 1U);
  EXPECT_EQ(responder.answer({1, gid("239.1.2.2")}, later).size(), 0U);
}

TEST(Snapshot, AnyBytesStayText) {
  EXPECT_THAT(to_json(detail::EndpointSnapshot{.interface = "\"\\\n\xff"}, 7),
              testing::HasSubstr(R"("endpoint":7,"interface":"\"\\\\x0a\\xff",)"));
}

}  // namespace
}  // namespace verbcast::test
