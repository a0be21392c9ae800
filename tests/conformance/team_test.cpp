// Teams through their driver. unit/team_test.cpp has the protocol under bad networks.
#include <barrier>
#include <future>

#include "conformance/fixture.hpp"

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;

std::span<std::byte> writable(std::string& text) { return std::as_writable_bytes(std::span(text)); }

/// Each rank on a thread of its own.
std::vector<std::future<Team>> start_forming(const std::vector<TeamOptions>& options) {
  struct Board {
    explicit Board(std::size_t size) : said(size), together(static_cast<std::ptrdiff_t>(size)) {}
    std::vector<Bytes> said;
    std::barrier<> together;
  };
  const auto board = std::make_shared<Board>(options.size());
  std::vector<std::future<Team>> ranks;
  for (TeamOptions own : options) {
    own.timeout = patience;
    ranks.push_back(std::async(std::launch::async, [board, own, rank = ranks.size()] {
      const auto exchange = [&](Bytes mine, std::span<std::byte> all) {
        board->said[rank] = mine;
        board->together.arrive_and_wait();
        for (auto to = all.begin(); const Bytes each : board->said)
          to = std::ranges::copy(each, to).out;
        board->together.arrive_and_wait();
      };
      return Team(rank, board->said.size(), exchange, own);
    }));
  }
  return ranks;
}

std::vector<Team> form(std::size_t size, const TeamOptions& options = {}) {
  std::vector<Team> teams;
  for (auto& rank : start_forming(std::vector(size, options))) teams.push_back(rank.get());
  return teams;
}

TEST(Team, CollectivesStartWithoutWaitingAndCompleteWhileTheProgramIsAway) {
  std::vector<Team> teams = form(3);
  const std::string message = pattern(30'000);
  const std::array<std::size_t, 3> sizes{0, 5000, 3};
  std::array<std::string, 3> got;
  std::array<std::string, 3> gathered;
  for (std::size_t rank = 0; Team & team : teams) {
    got[rank] = rank == 2 ? message : std::string(message.size(), '?');
    gathered[rank].resize(5003);
    EXPECT_EQ(team.broadcast(writable(got[rank]), 2), Ticket{1});
    team.allgather(as_bytes(message).subspan(rank == 2 ? 5000 : 0, sizes[rank]),
                   writable(gathered[rank]), sizes);
    EXPECT_EQ(team.wait(team.barrier(), 0s) && rank < 2, false);
    ++rank;
  }
  for (Team& team : teams) ASSERT_TRUE(team.wait(Ticket{3}, patience));
  EXPECT_THAT(got, testing::Each(message));
  EXPECT_THAT(gathered, testing::Each(message.substr(0, 5003)));
  EXPECT_EQ(teams[1].membership().group(), teams[0].membership().group());
  EXPECT_GT(teams[2].counters().sent.message_bytes, message.size());
  EXPECT_TRUE(teams[2].flush(patience));
}

TEST(Team, FormsAndRunsWithManualProgressOnItsDescriptor) {
  std::vector<Team> teams = form(2, {.endpoint = {.progress = Progress::manual}, .window = 1});
  std::array<std::string, 2> data{pattern(400'000), std::string(400'000, '?')};
  std::array<pollfd, 2> fds{};
  for (std::size_t rank = 0; rank < 2; ++rank) {
    teams[rank].broadcast(writable(data[rank]), 0);
    fds[rank] = {teams[rank].fd(), POLLIN, 0};
  }
  for (bool complete = false; !complete;) {
    ASSERT_GT(poll(fds.data(), fds.size(), 1000 * patience.count()), 0);
    if (fds[0].revents != 0) teams[0].wait(Ticket{1}, 0s);
    complete = fds[1].revents != 0 && teams[1].wait(Ticket{1}, 0s);
  }
  EXPECT_TRUE(data[0] == data[1]);
}

TEST(Team, OfOneNeedsNobody) {
  Team team = std::move(form(1).front());
  std::string all = "??";
  EXPECT_TRUE(team.wait(team.allgather(as_bytes("ab"), writable(all)), 0s));
  EXPECT_EQ(all, "ab");
}

TEST(Team, WhatFailsAtOneRankWhileFormingIsTheErrorOfAll) {
  for (auto& rank : start_forming({{}, {.endpoint = {.interface = "nonsense"}}, {}})) {
    EXPECT_THAT([&] { rank.get(); }, fails_with(Status::no_such_interface, "rank 1: ", "nonsense"));
  }
  EXPECT_THAT([] { Team(2, 2, {}); }, fails_with(Status::invalid_argument, "rank", "0 to 1"));
  EXPECT_THAT([] { Team(0, 2, [](Bytes, std::span<std::byte>) {}); },
              fails_with(Status::invalid_argument, "exchange"));
}

TEST(Team, WithAKeyGathersAndSynchronises) {
  std::vector<Team> teams = form(3, {.key = Key::generate()});
  const std::string whole = pattern(30'000);
  std::vector gathered(3, std::string(whole.size(), '?'));
  for (Team& team : teams) {
    team.allgather(as_bytes(whole).subspan(team.rank() * 10'000, 10'000),
                   writable(gathered[team.rank()]));
    team.barrier();
  }
  for (Team& team : teams) ASSERT_TRUE(team.wait(Ticket{2}, patience));
  EXPECT_THAT(gathered, testing::Each(whole));

  const StreamReceiver outsider(teams[0].membership().group());
  EXPECT_TRUE(eventually([&] {
    teams[0].broadcast(writable(gathered[0]).first(1), 0);
    return teams[0].counters().received.dropped_wrong_key > 0;
  }));
  EXPECT_THAT(outsider.key_mismatch(), testing::HasSubstr("encrypts"));
}

TEST(Team, DoesNotFormUnlessAllRanksHaveTheSameKey) {
  const TeamOptions one{.key = Key::generate()};
  const TeamOptions other{.key = Key::generate()};
  for (const auto& [options, cause] :
       {std::pair{std::vector{one, one, other}, "rank 2: it has another key"},
        {{one, {}}, "rank 1: it has no key"},
        {{{}, one}, "rank 1: it has a key"}}) {
    for (auto& rank : start_forming(options))
      EXPECT_THAT([&] { rank.get(); }, fails_with(Status::permission_denied, cause));
  }
}

TEST(Team, RefusesWhatDoesNotFitAndGoesOn) {
  std::vector<Team> teams = form(2);
  Team& team = teams[0];
  std::string all = "???";
  EXPECT_THAT([&] { team.broadcast({}, 2); }, fails_with(Status::invalid_argument, "root"));
  EXPECT_THAT([&] { team.allgather(as_bytes("ab"), writable(all)); },
              fails_with(Status::invalid_argument, "3 bytes"));
  EXPECT_THAT([&] { team.allgather({}, {}, std::vector<std::size_t>(3)); },
              fails_with(Status::invalid_argument, "sizes"));
  EXPECT_THAT([&] { team.wait(Ticket{1}); }, fails_with(Status::invalid_argument, "ticket 1"));
  teams[1].barrier();
  EXPECT_TRUE(team.wait(team.barrier(), patience));
}

TEST(Team, ARankThatLeavesFailsOnlyWhatNeedsIt) {
  std::vector<Team> teams = form(2);
  std::string word = "bye";
  teams[1].broadcast(writable(word), 1);
  ASSERT_TRUE(teams[1].flush(patience));
  teams.pop_back();
  word = "???";
  EXPECT_TRUE(teams[0].wait(teams[0].broadcast(writable(word), 1), patience));
  EXPECT_EQ(word, "bye");
  EXPECT_THAT([&] { teams[0].wait(teams[0].barrier(), patience); },
              fails_with(Status::closed, "rank 1 has left"));
}

TEST(Team, FailsAtEveryRankWhenOneHasAWrongSizeAndLivesOn) {
  std::vector<Team> teams = form(3);
  std::array<std::string, 3> data{"right", "too long", "?????"};
  teams[2].broadcast(writable(data[2]), 0);
  const Ticket barrier = teams[2].barrier();
  teams[1].broadcast(writable(data[1]), 0);
  teams[0].broadcast(writable(data[0]), 0);
  const auto names_rank_1 = fails_with(Status::invalid_argument, "rank 1 has failed", "awaits 8");
  EXPECT_THAT([&] { teams[2].wait(barrier, patience); }, names_rank_1);
  EXPECT_THAT([&] { teams[0].wait(teams[0].barrier(), patience); }, names_rank_1);
  EXPECT_THAT([&] { teams[1].barrier(); }, fails_with(Status::invalid_argument, "awaits 8"));
}

TEST(Team, FailsInFlushWhenTwoRanksNameEachOtherOrThemselvesAsRoot) {
  for (const bool themselves : {false, true}) {
    std::vector<Team> teams = form(2);
    std::array<std::string, 2> data{"zero", "one!"};
    const auto start = [&](std::size_t rank) {
      teams[rank].broadcast(writable(data[rank]), themselves ? rank : 1 - rank);
    };
    start(0);
    start(1);
    for (Team& team : teams)
      EXPECT_THAT([&] { team.flush(patience); },
                  fails_with(Status::invalid_argument, "same roots"));
  }
}

TEST(Team, NamesARankThatHasAnotherWireVersion) {
  const auto with_an_old_rank = [](Bytes mine, std::span<std::byte> all) {
    std::ranges::copy(mine, all.begin());
    all[mine.size()] = std::byte{1};
  };
  EXPECT_THAT([&] { Team(0, 2, with_an_old_rank, {.timeout = patience}); },
              fails_with(Status::unsupported, "rank 1 version 1", "upgrade"));
}

TEST(Team, IsClosedInAForkedChildAndUnharmedInItsParent) {
  std::vector<Team> teams = form(2);
  EXPECT_TRUE(Child([&](const auto&) {
                EXPECT_THAT([&] { teams[0].barrier(); }, fails_with(Status::closed));
                teams.clear();
              }).succeeded());
  teams[1].barrier();
  EXPECT_TRUE(teams[0].wait(teams[0].barrier(), patience));
}

}  // namespace
}  // namespace verbcast::test
