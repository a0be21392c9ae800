// Which way each call went, and why, for VERBCAST_MPI_REPORT.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace pmpi {

enum class Operation : std::uint8_t { bcast, allgather, allgatherv, barrier };
inline constexpr std::size_t operation_count = 4;

/// Multicast, or the reason for the host MPI.
enum class Way : std::uint8_t {
  multicast,
  slower,
  little_used,
  no_data,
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
};

/// These may be called on any thread.
void count_call(Operation operation, Way way, std::size_t bytes);
void count_set_up(std::chrono::nanoseconds time);

void print_report();

}  // namespace pmpi
