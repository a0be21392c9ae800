#include "sim/fault_schedule.hpp"

#include <cmath>

#include <fmt/core.h>

#include "sim/stream_network.hpp"
#include "sim/team_rank.hpp"

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;

class Schedule {
 public:
  Schedule(std::uint64_t seed, std::size_t most, std::size_t least)
      : seed_(seed),
        random_(seed),
        members_(static_cast<std::size_t>(std::lround(
            std::exp(std::uniform_real_distribution(std::log(least), std::log(most))(random_))))),
        fan_(one_of<detail::Position>({2, 3, 4, 16})),
        path_{.loss = one_of({0.0, 0.0, 0.01, 0.05}),
              .duplication = one_of({0.0, 0.02}),
              .jitter = one_of<Duration>({0us, 0us, 300us}),
              .mbit = one_of({100.0, 10'000.0})} {}

  void run_stream() {
    StreamNetwork network(seed_);
    network.fan = fan_;
    while (network.receivers.size() < members_)
      network.add_receiver(path_, {.window = 1}, packet_size);
    const bool is_feed = one_of({false, true});
    auto& sender =
        network.add_sender({.deadline = 1s, .window = 1},
                           std::vector<std::size_t>(16, is_feed ? 100 : 6000), packet_size);
    sender.pace = is_feed ? 4ms : 0ms;
    require(network.run_until([&] { return sender.appended > 0; }), "the stream does not start");
    std::vector<StreamNetwork::Receiver*> by_position;
    for (const SenderEvent& each : sender.events) {
      if (each.kind == SenderEvent::Kind::joined)
        by_position.push_back(&network.receivers.at(static_cast<std::size_t>(each.address.qpn)));
    }

    for (int fault = 0; fault < 3; ++fault) {
      network.run(1us * (random_() % (is_feed ? 20'000 : 2000)));
      StreamNetwork::Receiver& victim = *by_position[likely_parent()];
      switch (random_() % 5) {
        case 0: victim.running = false; break;
        case 1:
          victim.protocol.close(network.now);
          victim.running = false;
          break;
        case 2:
          victim.reading = false;
          network.run(pause());
          victim.reading = true;
          break;
        default: interrupt(network, victim);
      }
    }
    require(network.run_to_end(sender), "the stream hangs");
    network.run(1s);
    for (auto& each : network.receivers)
      require(!each.running || got_all(each, sender), "a receiver lacks data");
    for (const SenderEvent& each : sender.events) {
      require(each.kind != SenderEvent::Kind::evicted ||
                  !network.receivers.at(static_cast<std::size_t>(each.address.qpn)).running,
              "a healthy receiver was evicted");
    }
  }

  void run_team() {
    Network network(seed_);
    const detail::TeamTerms terms{network.random(), packet_size, 1};
    std::deque<TeamRank> ranks;
    while (ranks.size() < members_)
      ranks.emplace_back(network, detail::RankInfo{ranks.size(), members_, fan_}, path_, terms);
    const auto run_until_all = [&](auto done) {
      auto next = ranks.begin();
      return network.run_until([&] {
        while (next != ranks.end() && (!next->running || done(*next))) ++next;
        return next == ranks.end();
      });
    };
    const auto is_flushed = [](const TeamRank& each) { return each.protocol.flushed(); };
    require(run_until_all(is_flushed), "the team does not form");

    for (int step = 0; step < 3; ++step) {
      const auto kind = random_() % 3;
      const std::size_t root = random_() % members_;
      // With large blocks every rank is a root, and the simulation's work grows with their square.
      const std::vector blocks(members_, one_of<std::size_t>({4, members_ <= 24 ? 1500U : 4U}));
      for (TeamRank& each : ranks) {
        if (kind == 0) each.broadcast(root, 20'000);
        if (kind == 1) each.allgather(blocks);
        if (kind == 2) each.barrier();
      }
      network.run(1us * (random_() % 500));
      interrupt(network, ranks[ranks[0].self.rank_at(likely_parent(), kind == 0 ? root : 0)]);
    }
    if (random_() % 4 != 0) {
      require(run_until_all(is_flushed), "the team hangs");
      return require(std::ranges::all_of(ranks, &TeamRank::is_right), "a rank has wrong data");
    }
    const std::size_t dead = ranks[0].self.rank_at(likely_parent(), 0);
    kill(ranks, dead);
    for (TeamRank& each : ranks) each.barrier();
    const std::string words = fmt::format("rank {} has died", dead);
    require(run_until_all([&](const TeamRank& each) {
              const std::optional<Error>& error = each.protocol.error();
              return error && std::string_view(error->what()).find(words) != std::string_view::npos;
            }),
            "a death goes unnoticed");
  }

 private:
  static constexpr std::size_t packet_size =
      320;  // Small, so that a short stream fills its window.

  template <typename T>
  T one_of(std::initializer_list<T> values) {
    return values.begin()[random_() % values.size()];
  }
  /// Three of them in a row stay below the stream's deadline.
  Duration pause() { return one_of<Duration>({1ms, 20ms, 20ms, 250ms}); }
  detail::Position likely_parent() {
    const detail::TreeShape tree(members_ - 1, fan_);
    const auto level = static_cast<unsigned>(random_() % (tree.levels() + 1));
    return tree.group_of(static_cast<detail::Position>(random_() % tree.size()), level).first;
  }
  /// Stops the host for a while, or cuts its link.
  void interrupt(Network& network, Host& host) {
    host.path.cut = one_of({false, true});
    if (!host.path.cut) host.stop();
    network.run(pause());
    host.path.cut = false;
    host.resume();
  }
  void require(bool holds, const char* fault) const {
    if (!holds)
      throw std::logic_error(
          fmt::format("seed {}, {} members, fan {}: {}", seed_, members_, fan_, fault));
  }

  std::uint64_t seed_;
  std::mt19937_64 random_;
  std::size_t members_;
  detail::Position fan_;
  Path path_;
};

}  // namespace

void run_fault_schedule(std::uint64_t seed, std::size_t most_members, std::size_t least_members) {
  Schedule schedule(seed, most_members, least_members);
  seed % 2 == 0 ? schedule.run_stream() : schedule.run_team();
}

}  // namespace verbcast::test
