// sa_bench pipelined|serial COUNT: the seconds that it takes to join that many new groups.
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include <verbcast/verbcast.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds patience{60};
  const bool serial = std::string(argv[1]) == "serial";
  verbcast::SaClient client({.linger = patience});
  std::vector<verbcast::SaMembership> members(std::stoul(argv[2]));

  const Clock::time_point start = Clock::now();
  for (verbcast::SaMembership& member : members) {
    member = client.join(verbcast::Group::any());
    if (serial) member.wait(patience);
  }
  for (verbcast::SaMembership& member : members) member.wait(patience);
  std::printf("%f\n", std::chrono::duration<double>(Clock::now() - start).count());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
