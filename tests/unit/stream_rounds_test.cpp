// What a stream does for a transfer: it carries answers, and goes on without stragglers.
#include "support/matchers.hpp"

#include "sim/stream_network.hpp"

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;

class StreamOfRounds : public testing::TestWithParam<std::size_t> {
 protected:
  /// 24 MiB, which take 2.1 s at 100 Mbit/s.
  StreamNetwork::Sender& start(const Path& path) {
    network.carries_rounds = true;
    network.sender_path.mbit = 100;
    while (network.receivers.size() < GetParam()) network.add_receiver(path);
    auto& sender = network.add_sender({}, std::vector<std::size_t>(200, 120 << 10));
    sender.protocol.set_patience(400ms);
    sender.finishes = false;
    EXPECT_TRUE(network.run_until([&] { return sender.appended > 40; }));
    return sender;
  }

  /// Returns how long all but the last receiver take to get the rest.
  Duration serve_the_others(const StreamNetwork::Sender& sender) {
    const Time from = network.now;

    EXPECT_TRUE(network.run_until([&] {
      return std::all_of(network.receivers.begin(), network.receivers.end() - 1, [&](auto& each) {
        return each.accounts[sender.id].delivered == sender.sizes.size();
      });
    }));
    return network.now - from;
  }

  /// The last receiver is still a member, has a gap, and gets what is sent now.
  void expect_its_return(StreamNetwork::Sender& sender) {
    network.run(500ms);
    const StreamNetwork::Account& account = network.receivers.back().accounts[sender.id];
    const std::uint64_t before = account.delivered;
    sender.sizes.resize(203, 120 << 10);
    EXPECT_TRUE(network.run_until([&] { return account.next == 203; }));
    EXPECT_GE(account.delivered, before + 3);
    EXPECT_GT(account.missed, 0U);
    EXPECT_EQ(sender.count(SenderEvent::Kind::evicted), 0U);
  }

  static ReceiverId id_of_last(const StreamNetwork::Sender& sender) {
    const std::string name = "receiver " + std::to_string(GetParam() - 1);
    return std::ranges::find(sender.events, name, &SenderEvent::name)->receiver;
  }

  StreamNetwork network;
};
// With 20, reports are merged on a tree.
INSTANTIATE_TEST_SUITE_P(Receivers, StreamOfRounds, testing::Values(3, 20));

TEST_P(StreamOfRounds, OneThatIsCutOffIsPassedAndComesBack) {
  auto& sender = start({.mbit = 100});
  network.receivers.back().path.cut = true;
  EXPECT_LT(serve_the_others(sender), 2500ms);
  network.receivers.back().path.cut = false;
  expect_its_return(sender);
}

TEST_P(StreamOfRounds, OneThatTakesNothingIsPassedAndComesBack) {
  auto& sender = start({.mbit = 100});
  network.receivers.back().reading = false;
  EXPECT_LT(serve_the_others(sender), 2500ms);
  network.receivers.back().reading = true;
  expect_its_return(sender);
}

TEST_P(StreamOfRounds, ASlowLinkShowsInThePacesAndCanBeSetAside) {
  auto& sender = start({.mbit = 100});
  network.receivers.back().path.mbit = 10;
  network.run(2s);
  const std::vector<detail::Pace> paces = sender.protocol.receiver_table().paces();
  const auto [slowest, fastest] = std::ranges::minmax(paces, {}, &detail::Pace::bytes_per_second);
  EXPECT_EQ(slowest.receiver, id_of_last(sender));
  EXPECT_LT(1.5 * slowest.bytes_per_second, fastest.bytes_per_second);
  sender.protocol.set_aside(slowest.receiver, true);
  EXPECT_LT(serve_the_others(sender), 3s);
  sender.protocol.set_aside(slowest.receiver, false);
  expect_its_return(sender);
}

TEST_P(StreamOfRounds, AnswersComeOnceAndInOrderThroughLoss) {
  auto& sender = start({.loss = 0.05, .mbit = 100});
  const std::vector<std::string> answers{"", "short", std::string(as_text(payload_of(1, 20'000)))};
  for (auto& each : network.receivers) {
    for (const std::string& answer : answers) each.protocol.answer(sender.id, as_bytes(answer));
  }
  ASSERT_TRUE(network.run_until([&] { return sender.count(detail::answered) == 3 * GetParam(); }));
  network.run(300ms);
  std::map<ReceiverId, std::vector<std::string>> heard;
  for (const SenderEvent& event : sender.events) {
    if (event.kind == detail::answered) heard[event.receiver].push_back(event.reason);
  }
  EXPECT_EQ(heard.size(), GetParam());
  for (const auto& [id, its] : heard) EXPECT_TRUE(its == answers);
}

}  // namespace
}  // namespace verbcast::test
