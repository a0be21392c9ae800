#include "tally.hpp"

#include <array>
#include <atomic>

#include <fmt/core.h>

#include "process.hpp"

namespace pmpi {
namespace {

constexpr std::array<const char*, operation_count> operation_names{"MPI_Bcast", "MPI_Allgather",
                                                                   "MPI_Allgatherv", "MPI_Barrier"};
constexpr std::array way_names{
    "multicast",
    "host MPI: multicast was not faster",
    "host MPI: the communicator was little used",
    "neither: no data",
    "host MPI: 2 GiB or more",
    "host MPI: over 64 MiB that are not contiguous",
    "host MPI: one node",
    "host MPI: an intercommunicator",
    "host MPI: processes of another job",
    "host MPI: a GPU runtime is loaded",
    "host MPI: multicast is switched off",
    "host MPI: VERBCAST_MPI_GROUPS are in use",
    "host MPI: multicast could not be set up",
    "host MPI: multicast stopped",
};
static_assert(way_names.size() == static_cast<std::size_t>(Way::multicast_stopped) + 1);

struct Total {
  std::atomic<std::uint64_t> calls;
  std::atomic<std::uint64_t> bytes;
};

std::array<std::array<Total, way_names.size()>, operation_count> totals;
std::atomic<std::int64_t> set_up_ns;

}  // namespace

void count_call(Operation operation, Way way, std::size_t bytes) {
  if (!settings().report) return;
  Total& total = totals[static_cast<std::size_t>(operation)][static_cast<std::size_t>(way)];
  ++total.calls;
  total.bytes += bytes;
}

void count_set_up(std::chrono::nanoseconds time) { set_up_ns += time.count(); }

void print_report() {
  say(fmt::format("{:<15} {:>10} {:>15}  {}", "at rank 0", "calls", "bytes", "way"));
  for (std::size_t operation = 0; operation < operation_count; ++operation) {
    for (std::size_t way = 0; way < way_names.size(); ++way) {
      const Total& total = totals[operation][way];
      if (total.calls == 0) continue;
      say(fmt::format("{:<15} {:>10} {:>15}  {}", operation_names[operation], total.calls.load(),
                      total.bytes.load(), way_names[way]));
    }
  }
  say(fmt::format("set-up and calibration took {:.3f} s", static_cast<double>(set_up_ns) / 1e9));
}

}  // namespace pmpi
