// Times collectives from a common start to the slowest rank. It is a plain MPI program, and all
// ranks must share one clock, as they do on the test bed.
//
//     mpi_bench ROUNDS bcast|allgather|barrier:BYTES...
//
// For each it prints the seconds of the first call; the median; and the
// median of the host MPI's own call, taken in turn with it. That is 0 unless WITH_PMPI is 1.
#include <dlfcn.h>
#include <mpi.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

long long greatest(long long value) {
  PMPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_LONG_LONG, MPI_MAX, MPI_COMM_WORLD);
  return value;
}

/// From the MPI's library itself, since a preloaded one may define PMPI's names too.
template <typename Function>
Function* host_mpis(Function* /*of_this_type*/, const char* name) {
  void* const function = dlsym(dlopen("libmpi.so.40", RTLD_LAZY | RTLD_NOLOAD), name);
  if (function == nullptr) throw std::runtime_error(std::string("Open MPI has no ") + name);
  return reinterpret_cast<Function*>(function);
}

template <typename Call>
double seconds_of(Call call) {
  const Clock::time_point start(
      Clock::duration(greatest((Clock::now() + 15ms).time_since_epoch().count())));
  std::this_thread::sleep_until(start - 1ms);
  while (Clock::now() < start) sched_yield();
  call();
  const Clock::duration own = Clock::now() - start;
  // So that the ranks that are done add no traffic to a short call that is still under way.
  for (int found = 0; Clock::now() < start + 1900us;) {
    PMPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  }
  return std::chrono::duration<double>(Clock::duration(greatest(own.count()))).count();
}

void measure(const std::string& work, int rounds) {
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int bytes = std::stoi(work.substr(work.find(':') + 1));
  std::vector<char> mine(static_cast<std::size_t>(bytes), 1);
  std::vector<char> all(mine.size() * static_cast<std::size_t>(ranks));
  const auto call = [&](auto bcast, auto barrier, auto allgather) {
    return seconds_of([&] {
      if (work.starts_with("bcast")) return bcast(mine.data(), bytes, MPI_CHAR, 0, MPI_COMM_WORLD);
      if (work.starts_with("barrier")) return barrier(MPI_COMM_WORLD);
      return allgather(mine.data(), bytes, MPI_CHAR, all.data(), bytes, MPI_CHAR, MPI_COMM_WORLD);
    });
  };
  const auto by_mpi = [&] { return call(MPI_Bcast, MPI_Barrier, MPI_Allgather); };
  const auto by_pmpi = [&] {
    return call(host_mpis(PMPI_Bcast, "PMPI_Bcast"), host_mpis(PMPI_Barrier, "PMPI_Barrier"),
                host_mpis(PMPI_Allgather, "PMPI_Allgather"));
  };
  const char* const with_pmpi = secure_getenv("WITH_PMPI");
  const double first = by_mpi();
  // Short calls vary more, and cost less to repeat.
  std::vector<double> times(static_cast<std::size_t>(by_mpi() < 0.02 ? 7 * rounds : rounds));
  std::vector<double> plain_times(times.size());
  for (std::size_t i = 0; i < times.size(); ++i) {
    times[i] = by_mpi();
    if (with_pmpi != nullptr && *with_pmpi == '1') plain_times[i] = by_pmpi();
  }
  std::ranges::sort(times);
  std::ranges::sort(plain_times);
  if (rank == 0)
    std::cout << first << ' ' << times[times.size() / 2] << ' ' << plain_times[times.size() / 2]
              << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  const std::vector<std::string> words(argv, argv + argc);
  for (std::size_t i = 2; i < words.size(); ++i) measure(words[i], std::stoi(words[1]));
  return MPI_Finalize();
} catch (const std::exception& error) {
  std::cerr << "mpi_bench: " << error.what() << '\n';
  return 1;
}
