#include "calibration.hpp"

#include <algorithm>
#include <bit>
#include <chrono>

namespace pmpi {
namespace {

using namespace std::chrono_literals;

long long nanoseconds_of(const std::function<void()>& call, MPI_Comm comm) {
  check(PMPI_Barrier(comm));
  const auto start = std::chrono::steady_clock::now();
  call();
  return std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
}

// The first round opens connections and finds the rate, so it counts only if there is no other.
long long typical(std::vector<long long> times) {
  if (times.size() > 1) times.erase(times.begin());
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

std::optional<bool>& Calibration::multicast_wins(Operation operation, std::size_t bytes) noexcept {
  const std::size_t size_class = std::bit_width(std::max<std::size_t>(bytes, 1) - 1);
  return verdicts_[static_cast<std::size_t>(operation)]
                  [std::clamp(size_class, least_class, greatest_class)];
}

double Calibration::race(MPI_Comm comm, const std::function<void()>& by_host,
                         const std::function<void()>& by_multicast) {
  constexpr std::size_t most_rounds = 16;
  std::vector<long long> host;
  std::vector<long long> multicast;
  for (std::chrono::nanoseconds spent{};
       host.size() < most_rounds && spent < (host.size() < 2 ? 1s : 100ms);) {
    std::array slowest{nanoseconds_of(by_host, comm), nanoseconds_of(by_multicast, comm)};
    take_maxima(slowest, comm);
    host.push_back(slowest[0]);
    multicast.push_back(slowest[1]);
    spent += std::chrono::nanoseconds(slowest[0] + slowest[1]);
  }
  return static_cast<double>(typical(multicast)) /
         static_cast<double>(std::max(typical(host), 1LL));
}

}  // namespace pmpi
