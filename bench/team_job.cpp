// One rank of a team on real sockets, with default options.
//
//     team_job RANK RANKS BROADCASTS
//
// For an exchange it writes "x", the size in four bytes and its part, and reads all parts. It runs
// a broadcast of 1 MiB from each of the first BROADCASTS ranks, two allgathers and some barriers,
// and checks the data. Then it writes "=" and a line: the packets that it heard for each barrier,
// back to back and with pauses between them, and the KiB of its anonymous memory.
#include <algorithm>
#include <fstream>
#include <iostream>
#include <thread>
#include <vector>

#include <verbcast/team.hpp>

#include "transport.hpp"

namespace {

using namespace std::chrono_literals;
using bench::require;

constexpr auto patience = 120s;

void exchange(verbcast::Bytes mine, std::span<std::byte> all) {
  const auto size = static_cast<std::uint32_t>(mine.size());
  std::cout << 'x';
  std::cout.write(reinterpret_cast<const char*>(&size), sizeof size);
  std::cout.write(reinterpret_cast<const char*>(mine.data()), size).flush();
  std::cin.read(reinterpret_cast<char*>(all.data()), static_cast<std::streamsize>(all.size()));
}

std::byte mark_of(std::size_t rank) { return static_cast<std::byte>((rank % 251) + 1); }

void check_collectives(verbcast::Team& team, std::size_t broadcasts) {
  for (std::size_t root = 0; root < broadcasts; ++root) {
    std::vector data(std::size_t{1} << 20, root == team.rank() ? mark_of(root) : std::byte{});
    require(team.wait(team.broadcast(data, root), patience), "a broadcast");
    require(std::ranges::count(data, mark_of(root)) == std::ssize(data), "its data");
  }
  for (const std::size_t block : {8U, 4096U}) {
    const std::vector mine(block, mark_of(team.rank()));
    std::vector<std::byte> all(team.size() * block);
    require(team.wait(team.allgather(mine, all), patience), "an allgather");
    for (std::size_t i = 0; i < all.size(); ++i) require(all[i] == mark_of(i / block), "its data");
  }
}

double packets_per_barrier(verbcast::Team& team, std::chrono::milliseconds pause) {
  constexpr int barriers = 40;
  require(team.flush(patience) && team.wait(team.barrier(), patience), "a barrier");
  const std::uint64_t before = team.endpoint().counters().received;
  for (int i = 0; i < barriers; ++i) {
    std::this_thread::sleep_for(pause);
    require(team.wait(team.barrier(), patience), "a barrier");
  }
  return static_cast<double>(team.endpoint().counters().received - before) / barriers;
}

std::string anonymous_kib() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "RssAnon:") continue;
  status >> word;
  return word;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  verbcast::Team team(std::stoul(words.at(1)), std::stoul(words.at(2)), exchange,
                      {.endpoint = {.interface = "eth0"}});
  check_collectives(team, std::stoul(words.at(3)));
  const double back_to_back = packets_per_barrier(team, 0ms);
  const double apart = packets_per_barrier(team, 20ms);
  require(team.flush(patience) && !team.degraded_at(), "multicast");
  std::cout << '=' << back_to_back << ' ' << apart << ' ' << anonymous_kib() << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "team_job: " << error.what() << '\n';
  return 1;
}
