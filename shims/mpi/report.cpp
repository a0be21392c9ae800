#include "report.hpp"

#include <array>
#include <bit>
#include <fstream>
#include <map>
#include <mutex>
#include <system_error>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "settings.hpp"

namespace pmpi {
namespace {

constexpr std::array operation_names{"MPI_Bcast", "MPI_Allgather", "MPI_Allgatherv", "MPI_Barrier"};
constexpr std::array reasons{
    "",
    "too small to gain",
    "multicast was not faster",
    "the communicator was little used",
    "2 GiB or more",
    "over 64 MiB that are not contiguous",
    "one node",
    "an intercommunicator",
    "processes of another job",
    "a GPU runtime is loaded",
    "multicast is switched off",
    "VERBCAST_MPI_GROUPS are in use",
    "multicast could not be set up",
    "multicast stopped",
    "multicast became slower",
};
static_assert(reasons.size() == static_cast<std::size_t>(Way::multicast_slowed) + 1);

struct Row {
  Operation operation;
  std::size_t size_class;  ///< Its least size: 0, or 1 KiB times a power of 4.
  Way way;

  friend auto operator<=>(const Row&, const Row&) = default;
};
struct Total {
  std::uint64_t calls = 0;
  std::uint64_t bytes = 0;
  Seconds time{};
  Seconds saved{};
};
struct Tally {
  std::mutex mutex;
  std::map<Row, Total> rows;
  Seconds set_up{};
};

Tally& tally() {
  static Tally& once = *new Tally();
  return once;
}

std::size_t size_class_of(std::size_t bytes) noexcept {
  return bytes < 1024 ? 0 : std::size_t{1} << ((std::bit_width(bytes) - 1) / 2 * 2);
}

std::string size_text(std::size_t bytes) {
  if (bytes == 0 || bytes % 1024 != 0) return fmt::format("{} B", bytes);
  const char* unit = "KMGTPE";
  for (bytes /= 1024; bytes % 1024 == 0; bytes /= 1024) ++unit;
  return fmt::format("{} {}iB", bytes, *unit);
}

const char* name_of(const Row& row) {
  return operation_names.at(static_cast<std::size_t>(row.operation));
}
const char* reason_of(const Row& row) { return reasons.at(static_cast<std::size_t>(row.way)); }

void print(const Circumstances& job, const Tally& all, Seconds saved) {
  say(fmt::format("rank 0 of {}, on {} node{}, with {}", job.ranks, job.nodes,
                  job.nodes == 1 ? "" : "s", job.mpi));
  if (job.host_rate > 0) {
    say(fmt::format("a trial broadcast made {:.0f} Mbit/s by multicast, and {:.0f} by the host MPI",
                    job.multicast_rate / 1e6, job.host_rate / 1e6));
  }
  if (job.min_bytes) say("multicast begins at " + size_text(*job.min_bytes));
  constexpr const char* layout = "{:<14} {:>8} {:>8} {:>13} {:>8} {:>10}  {}";
  say(fmt::format(layout, "collective", "from", "calls", "bytes", "seconds", "est. saved", "way"));
  for (const auto& [row, total] : all.rows) {
    const bool ours = row.way == Way::multicast;
    say(fmt::format(layout, name_of(row), size_text(row.size_class), total.calls, total.bytes,
                    fmt::format("{:.3f}", total.time.count()),
                    ours ? fmt::format("{:.3f}", total.saved.count()) : "-",
                    ours ? "multicast" : fmt::format("host MPI: {}", reason_of(row))));
  }
  say(fmt::format("set-up took {:.3f} s, and multicast saved an estimated {:.3f} s",
                  all.set_up.count(), saved.count()));
}

void write_json(const Circumstances& job, const Tally& all, Seconds saved) {
  using Json = nlohmann::ordered_json;
  Json rows = Json::array();
  for (const auto& [row, total] : all.rows) {
    const bool ours = row.way == Way::multicast;
    rows.push_back({{"collective", name_of(row)},
                    {"from_bytes", row.size_class},
                    {"calls", total.calls},
                    {"bytes", total.bytes},
                    {"seconds", total.time.count()},
                    {"path", ours ? "multicast" : "host"},
                    {"reason", ours ? Json() : Json(reason_of(row))},
                    {"estimated_seconds_saved", total.saved.count()}});
  }
  const Json report{{"mpi", job.mpi},
                    {"ranks", job.ranks},
                    {"nodes", job.nodes},
                    {"min_bytes", job.min_bytes ? Json(*job.min_bytes) : Json()},
                    {"trial_multicast_rate", job.multicast_rate},
                    {"trial_host_rate", job.host_rate},
                    {"set_up_seconds", all.set_up.count()},
                    {"estimated_seconds_saved", saved.count()},
                    {"calls", rows}};
  std::ofstream file(settings().report_file);
  file << report.dump(-1, ' ', true, Json::error_handler_t::replace) << '\n';
  file.close();
  if (file.fail()) {
    say(fmt::format("cannot write the report to '{}': {}", settings().report_file,
                    std::generic_category().message(errno)));
  }
}

}  // namespace

void count_call(Operation operation, std::size_t bytes, Seconds time, Outcome outcome) {
  const std::scoped_lock lock(tally().mutex);
  Total& total = tally().rows[{operation, size_class_of(bytes), outcome.way}];
  ++total.calls;
  total.bytes += bytes;
  total.time += time;
  total.saved += outcome.saved;
}

void count_set_up(Seconds time) {
  const std::scoped_lock lock(tally().mutex);
  tally().set_up += time;
}

void make_report(const Circumstances& circumstances) {
  const std::scoped_lock lock(tally().mutex);
  Seconds saved{};
  for (const auto& [row, total] : tally().rows) saved += total.saved;
  if (settings().report) print(circumstances, tally(), saved);
  if (!settings().report_file.empty()) write_json(circumstances, tally(), saved);
}

}  // namespace pmpi
