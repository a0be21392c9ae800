// Programs that lean on what the plain MPIs do, beyond what the standard promises.
#include <algorithm>
#include <array>
#include <vector>

#include "scenarios.hpp"

namespace {

// The send buffer is the start of the receive buffer, without MPI_IN_PLACE. MPICH refuses that.
void aliased_allgather() {
  for (const int count : {1, 40'000}) {
    const int ranks = size_of(MPI_COMM_WORLD);
    std::vector<int> all(static_cast<std::size_t>(ranks * count));
    std::fill_n(all.begin(), count, 100 + rank_in(MPI_COMM_WORLD));
    MPI_Allgather(all.data(), count, MPI_INT, all.data(), count, MPI_INT, MPI_COMM_WORLD);
    for (int place = 0; const int value : all)
      require(value == 100 + (place++ / count), "an allgather ran on its own output");
  }
}

/// The last rank enters the broadcasts only once the root has left them all.
void run_ahead_and_send(MPI_Comm comm, int calls, std::size_t size) {
  const int last = size_of(comm) - 1;
  int word = 0;
  if (rank_in(comm) == last) MPI_Recv(&word, 1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
  for (int call = 0; call < calls; ++call) broadcast(size, 0, comm);
  if (rank_in(comm) == 0) MPI_Send(&word, 1, MPI_INT, last, 0, comm);
}

void eager_broadcasts() {
  std::array<MPI_Comm, 4> comms{MPI_COMM_WORLD};
  MPI_Comm_dup(MPI_COMM_WORLD, &comms[1]);
  MPI_Comm_split(MPI_COMM_WORLD, rank_in(MPI_COMM_WORLD) == 1 ? 1 : 0, 0, &comms[2]);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Comm_idup(MPI_COMM_WORLD, &comms[3], &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);  // NOLINT(*MPI-Checker): it does not know MPI_Comm_idup
  for (MPI_Comm each : comms) {
#if OMPI_MAJOR_VERSION >= 5
    broadcast(4, 0, each);  // It waits for all ranks in a communicator's first broadcast.
#endif
    for (int round = 0; round < 40 && size_of(each) > 1; ++round) run_ahead_and_send(each, 1, 4);
  }
}

// Open MPI 5's wait in the first broadcast must not move to the second.
void eager_after_a_large_one() {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  broadcast(1 << 20, 0, comm);
  run_ahead_and_send(comm, 1, 4);
}

// More in all than a window holds, each below the eager limit of Open MPI over TCP.
void many_eager_broadcasts() { run_ahead_and_send(MPI_COMM_WORLD, 500, 12'000); }

void opposite_orders() {
  std::array<MPI_Comm, 2> comms{};
  for (MPI_Comm& each : comms) MPI_Comm_dup(MPI_COMM_WORLD, &each);
  for (MPI_Comm each : comms) broadcast(4, 0, each);
  const bool is_root = rank_in(MPI_COMM_WORLD) == 0;
  for (const std::size_t which : is_root ? std::array{0U, 1U} : std::array{1U, 0U}) {
    int value = is_root ? 10 + static_cast<int>(which) : 0;
    MPI_Bcast(&value, 1, MPI_INT, 0, comms[which]);
    require(value == 10 + static_cast<int>(which), "a broadcast went to another communicator");
  }
  // Freeing is collective, but programs get away with any order.
  if (!is_root) std::ranges::reverse(comms);
  for (MPI_Comm& each : comms) MPI_Comm_free(&each);
}

void crossed_idup() {
  MPI_Comm first = MPI_COMM_NULL;
  MPI_Comm second = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &first);
  MPI_Request request = MPI_REQUEST_NULL;
  const bool is_root = rank_in(MPI_COMM_WORLD) == 0;
  if (is_root) MPI_Comm_idup(MPI_COMM_WORLD, &second, &request);
  broadcast(1 << 20, 0, first);
  if (!is_root) MPI_Comm_idup(MPI_COMM_WORLD, &second, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);  // NOLINT(*MPI-Checker): it does not know MPI_Comm_idup
  broadcast(1 << 20, 0, second);
}

int errors = 0;
// NOLINTNEXTLINE(cert-dcl50-cpp,readability-non-const-parameter): MPI fixes its type
void count_error(MPI_Comm* /*comm*/, int* /*code*/, ...) { ++errors; }

void later_error_handler() {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  broadcast(100'000, 0, comm);
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(count_error, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  std::vector<char> data(100'000);
  MPI_Bcast(data.data(), 100'000, MPI_CHAR, 999, comm);
  require(errors == 1, "the new handler was not called once");
  broadcast(100'000, 0, comm);
}

void callback_of_self() {
  const auto communicate = [](MPI_Comm, int, void*, void*) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    broadcast(300'000, 1, comm);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Comm_free(&comm);
  };
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, communicate, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
}

void both_names() {
  std::vector<int> data(100'000, rank_in(MPI_COMM_WORLD));
  (rank_in(MPI_COMM_WORLD) % 2 == 0 ? MPI_Bcast : PMPI_Bcast)(data.data(), 100'000, MPI_INT, 1,
                                                              MPI_COMM_WORLD);
  require(data.back() == 1, "MPI_Bcast does not match PMPI_Bcast");
}

}  // namespace

const std::map<std::string, std::function<void()>>& liberties() {
  static const std::map<std::string, std::function<void()>> all{
      {"aliased_allgather", aliased_allgather},
      {"eager_broadcasts", eager_broadcasts},
      {"eager_after_a_large_one", eager_after_a_large_one},
      {"many_eager_broadcasts", many_eager_broadcasts},
      {"opposite_orders", opposite_orders},
      {"crossed_idup", crossed_idup},
      {"later_error_handler", later_error_handler},
      {"callback_of_self", callback_of_self},
      {"both_names", both_names}};
  return all;
}
