// Which way each call went, why, and whether that helped.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace pmpi {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

enum class Operation : std::uint8_t { bcast, allgather, allgatherv, barrier };

/// Multicast, or the reason for the host MPI.
enum class Way : std::uint8_t {
  multicast,
  small,
  slower,
  little_used,
  too_large,
  large_copy,
  one_node,
  intercommunicator,
  strangers,
  gpu,
  switched_off,
  no_groups_left,
  no_team,
  multicast_stopped,
  multicast_slowed,
};

struct Outcome {
  Way way = Way::multicast;
  Seconds saved{};  ///< By the cost model's estimate.
};

/// What the report says ahead of the calls.
struct Circumstances {
  std::string mpi{};
  std::size_t ranks = 0;
  std::size_t nodes = 0;
  std::optional<std::size_t> min_bytes{};  ///< None if no call uses multicast.
  double host_rate = 0;                    ///< Of the trial, in bits a second; 0 if there was none.
  double multicast_rate = 0;
};

/// These may be called on any thread.
void count_call(Operation operation, std::size_t bytes, Seconds time, Outcome outcome);
void count_set_up(Seconds time);

/// To standard error, to the file, or both, as the settings say.
void make_report(const Circumstances& circumstances);

}  // namespace pmpi
