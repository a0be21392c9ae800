// Pinger. system/test_seeing.py has pings between hosts.
#include <unistd.h>

#include "conformance/fixture.hpp"

namespace verbcast::test {
namespace {

/// The answers to one ping. Members answer in turn, so they are all there once a later one has any.
std::vector<PingAnswer> answers_to_a_ping(Pinger& pinger) {
  const std::uint64_t asked = pinger.send();
  pinger.send();
  std::vector<PingAnswer> answers;
  while (const auto answer = pinger.next_answer(patience)) {
    if (answer->sequence > asked) break;
    if (answer->sequence == asked) answers.push_back(*answer);
  }
  return answers;
}

TEST(Pings, AreAnsweredOnceForEachEndpointAndRoleUntilItLeaves) {
  const QKey qkey = on_infiniband() ? default_qkey : QKey{9};  // There a group has only one.
  Endpoint endpoint = open({.qkey = qkey});
  Endpoint shy = open({.answer_pings = false});
  const Membership first = joined(endpoint, "239.77.70.1");
  const Membership second = joined(endpoint, "239.77.70.1");
  const Membership hidden = joined(shy, "239.77.70.1");
  Endpoint other = open();
  Membership sender = joined(other, "239.77.70.1", send_only);
  Pinger pinger(group("239.77.70.1"));
  pinger.wait_ready(patience);
  ASSERT_TRUE(eventually([&] { return answers_to_a_ping(pinger).size() == 2; }));

  sender.leave();
  const std::vector<PingAnswer> answers = answers_to_a_ping(pinger);
  ASSERT_EQ(answers.size(), 1U);
  EXPECT_EQ(std::tuple(answers[0].source, answers[0].role, answers[0].qkey, answers[0].pid),
            std::tuple(first.source(), Role::full, qkey, static_cast<std::uint32_t>(getpid())));
  EXPECT_EQ(answers[0].max_payload, first.max_payload());
  EXPECT_EQ(first.counters().received, 0U);
}

TEST(Pings, NeedAnAddress) {
  EXPECT_THAT([] { const Pinger pinger(Group::any()); },
              fails_with(Status::invalid_argument, "needs a group's address"));
}

}  // namespace
}  // namespace verbcast::test
