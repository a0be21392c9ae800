// Collectives among three ranks. Here they are threads; they would usually be on other hosts.
// VERBCAST_INTERFACE chooses the interface; without it nothing leaves this host.
#include <algorithm>
#include <array>
#include <barrier>
#include <iostream>
#include <syncstream>
#include <thread>
#include <vector>

#include <verbcast/verbcast.hpp>

namespace {

constexpr std::size_t ranks = 3;

void run(std::size_t rank, const verbcast::Exchange& exchange) {
  verbcast::Team team(rank, ranks, exchange);

  std::string greeting = rank == 0 ? "hello from 0" : std::string(12, ' ');
  team.broadcast(std::as_writable_bytes(std::span(greeting)), 0);  // Returns at once.
  const std::array square{rank * rank};
  std::array<std::size_t, ranks> squares{};
  // They complete in order, so one wait serves for both.
  team.wait(
      team.allgather(std::as_bytes(std::span(square)), std::as_writable_bytes(std::span(squares))));

  std::osyncstream(std::cout) << greeting << "; squares: " << squares[0] << ' ' << squares[1] << ' '
                              << squares[2] << '\n';
  team.flush(std::chrono::seconds(5));  // Another rank may yet need a repair.
}

}  // namespace

int main() {
  // Any allgather will do to form a team: MPI's, a key-value store, or files.
  std::array<verbcast::Bytes, ranks> said;
  std::barrier together(ranks);
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    threads.emplace_back(run, rank, [&, rank](verbcast::Bytes mine, std::span<std::byte> all) {
      said[rank] = mine;
      together.arrive_and_wait();
      for (auto to = all.begin(); const verbcast::Bytes each : said)
        to = std::ranges::copy(each, to).out;
      together.arrive_and_wait();
    });
  }
}
