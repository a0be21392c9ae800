// Teams that carry mail, on the simulated network.
#include "support/matchers.hpp"

#include <rapidcheck/gtest.h>

#include "unit/team_network.hpp"

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;
using detail::Mailbox;

class MailNetwork : public TeamNetwork {
 public:
  MailNetwork(const std::vector<Path>& paths, std::uint64_t seed)
      : TeamNetwork(paths, 1, seed, 1448, true) {
    EXPECT_TRUE(settle());
  }

  Mailbox::Send& send(std::size_t from, std::uint64_t context, Bytes data) {
    ranks[from].protocol.mailbox().post(sends_.emplace_back(Mailbox::Send{context, data, 7}));
    return sends_.back();
  }
  Mailbox::Receive& receive(std::size_t at, std::size_t from, std::uint64_t context, Bytes data) {
    ranks[at].protocol.mailbox().post(
        receives_.emplace_back(Mailbox::Receive{{from}, context, ranks[at].expect(data, false)}));
    return receives_.back();
  }
  bool delivers_all() {
    return run_until([this] { return std::ranges::all_of(receives_, &Mailbox::Receive::done); }) &&
           std::ranges::all_of(ranks, &Rank::is_right);
  }

 private:
  std::deque<Mailbox::Send> sends_;
  std::deque<Mailbox::Receive> receives_;
};

RC_GTEST_PROP(Mailbox, MatchesByContextInWhateverOrderRanksTakeThem, (std::uint64_t seed)) {
  constexpr std::size_t ranks = 3;
  MailNetwork network({arbitrary_path(), arbitrary_path(), arbitrary_path()}, seed);
  struct Letter {
    std::size_t from;
    Bytes data;
  };
  std::mt19937_64 random(seed);
  std::array<std::vector<Letter>, 3> by_context;
  for (std::uint64_t number = 0; number < 12; ++number) {
    const std::size_t context = random() % by_context.size();
    const Letter letter{
        random() % ranks,
        payload_of(number, random() % std::array{1U, 2000U, 200'000U}[random() % 3])};
    by_context[context].push_back(letter);
    network.send(letter.from, context, letter.data);
  }
  for (std::size_t at = 0; at < ranks; ++at) {
    std::array<std::size_t, 3> contexts{0, 1, 2};
    std::ranges::shuffle(contexts, random);
    for (const std::size_t context : contexts) {
      for (const Letter& each : by_context[context]) {
        if (each.from != at) network.receive(at, each.from, context, each.data);
      }
      network.run(1ms * (random() % 100));
    }
  }
  RC_ASSERT(network.delivers_all());
}

TEST(Mailbox, KeepsSmallLettersWithoutLimitOfAWindowButLetsLargeOnesHoldTheSender) {
  for (const std::size_t size : {Mailbox::eager_limit - 1, Mailbox::eager_limit}) {
    MailNetwork network({{}, {}}, 1);
    for (std::uint64_t number = 0; number < 49; ++number)
      network.send(0, 5, payload_of(number, size));
    const Mailbox::Send& last = network.send(0, 5, payload_of(49, size));
    network.run(1min);
    EXPECT_EQ(last.done, size < Mailbox::eager_limit);
    // To wait for a rank that is late is not the network's doing.
    EXPECT_LT(network.ranks[0].protocol.traffic().sending_time, 200ms);
    for (std::uint64_t number = 0; number < 50; ++number)
      network.receive(1, 0, 5, payload_of(number, size));
    EXPECT_TRUE(network.delivers_all());
  }
}

TEST(Mailbox, TellsTheSizeAndTheNoteOfALetterThatDoesNotFitAndGoesOn) {
  MailNetwork network({{}, {}}, 1);
  network.send(0, 1, payload_of(0, 5000));
  network.send(0, 1, payload_of(1, 10));
  std::array<std::byte, 10> room{};
  Mailbox::Receive small{{0}, 1, room};
  network.ranks[1].protocol.mailbox().post(small);
  network.receive(1, 0, 1, payload_of(1, 10));
  ASSERT_TRUE(network.delivers_all());
  EXPECT_EQ(std::tuple(small.done, small.size, small.note), std::tuple(true, 5000U, 7));
  EXPECT_THAT(room, testing::Each(std::byte{}));
}

TEST(Mailbox, GoesOnByUnicastAndSaysSoAndFailsOnlyIfARankThatLeftIsAwaited) {
  MailNetwork network({{}, {}}, 1);
  network.ranks[1].path.hears_multicast = false;
  network.send(0, 1, payload_of(0, 500'000));
  network.receive(1, 0, 1, payload_of(0, 500'000));
  ASSERT_TRUE(network.delivers_all());
  EXPECT_TRUE(network.ranks[0].protocol.traffic().by_unicast);
  network.ranks[0].protocol.close(network.now);
  network.ranks[0].running = false;
  network.run(1s);
  EXPECT_FALSE(network.ranks[1].protocol.error());
  network.receive(1, 0, 1, payload_of(1, 10));
  network.run(1s);
  EXPECT_STREQ(network.ranks[1].protocol.error().value().what(), "rank 0 has left the team");
}

}  // namespace
}  // namespace verbcast::test
