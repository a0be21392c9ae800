// Programs that lean on what the plain MPIs do, beyond what the standard promises.
#include <algorithm>
#include <array>
#include <vector>

#include "scenarios.hpp"

namespace {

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

int errors = 0;
// NOLINTNEXTLINE(cert-dcl50-cpp,readability-non-const-parameter): MPI fixes its type
void count_error(MPI_Comm* /*comm*/, int* /*code*/, ...) { ++errors; }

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

// The send count is less than the receive count, as for a string.
void short_allgather() {
  constexpr int block = 70'000;
  const int rank = rank_in(MPI_COMM_WORLD);
  std::vector<char> all(static_cast<std::size_t>(size_of(MPI_COMM_WORLD)) * block, '.');
  const std::string name = "rank " + std::to_string(rank);
  MPI_Allgather(name.c_str(), static_cast<int>(name.size()) + 1, MPI_CHAR, all.data(), block,
                MPI_CHAR, MPI_COMM_WORLD);
  for (std::size_t other = 0; other < all.size() / block; ++other) {
    require(&all[other * block] == "rank " + std::to_string(other) &&
                all[(other * block) + block - 1] == '.',
            "a short block was not gathered");
  }
}

void callback_of_a_freed_communicator() {
  const auto communicate = [](MPI_Comm comm, int, void*, void*) {
    const int ranks = size_of(comm);
    std::vector<int> data(100'000, rank_in(comm));
    MPI_Bcast(data.data(), 100'000, MPI_INT, ranks - 1, comm);
    require(data.back() == ranks - 1, "a broadcast in a delete callback went wrong");
    return MPI_Barrier(comm);
  };
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_DUP_FN, communicate, &key, nullptr);
  std::array<MPI_Comm, 2> comms{};
  MPI_Comm_dup(MPI_COMM_WORLD, comms.data());
  MPI_Comm_set_attr(comms[0], key, nullptr);
  MPI_Comm_dup(comms[0], &comms[1]);
  for (MPI_Comm& each : comms) MPI_Comm_free(&each);
  // The handles are used again.
  MPI_Comm_dup(MPI_COMM_WORLD, comms.data());
  broadcast(300'000, 0, comms[0]);
}

void both_names() {
  std::vector<int> data(100'000, rank_in(MPI_COMM_WORLD));
  (rank_in(MPI_COMM_WORLD) % 2 == 0 ? MPI_Bcast : PMPI_Bcast)(data.data(), 100'000, MPI_INT, 1,
                                                              MPI_COMM_WORLD);
  require(data.back() == 1, "MPI_Bcast does not match PMPI_Bcast");
}

}  // namespace

void aliased_allgather(MPI_Comm comm, int count) {
  std::vector<int> all(static_cast<std::size_t>(size_of(comm) * count));
  std::fill_n(all.begin(), count, 100 + rank_in(comm));
  MPI_Allgather(all.data(), count, MPI_INT, all.data(), count, MPI_INT, comm);
  for (int place = 0; const int value : all)
    require(value == 100 + (place++ / count), "an allgather ran on its own output");
}

void crossed_idup(MPI_Comm comm, int root, std::size_t size) {
  MPI_Comm first = MPI_COMM_NULL;
  MPI_Comm second = MPI_COMM_NULL;
  MPI_Comm_dup(comm, &first);
  MPI_Request request = MPI_REQUEST_NULL;
  const bool is_root = rank_in(comm) == root;
  if (is_root) MPI_Comm_idup(comm, &second, &request);
  broadcast(size, root, first);
  if (!is_root) MPI_Comm_idup(comm, &second, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);  // NOLINT(*MPI-Checker): it does not know MPI_Comm_idup
  broadcast(size, root, second);
  MPI_Comm_free(&first);
  MPI_Comm_free(&second);
}

void later_error_handler(MPI_Comm parent, int size) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(parent, &comm);
  std::vector<char> data(static_cast<std::size_t>(size));
  broadcast(data.size(), 0, comm);
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(count_error, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  errors = 0;
  MPI_Bcast(data.data(), size, MPI_CHAR, 999, comm);
  require(errors == 1, "the new handler was not called once");
  broadcast(data.size(), 0, comm);
  MPI_Comm_free(&comm);
  MPI_Errhandler_free(&handler);
}

const std::map<std::string, std::function<void()>>& liberties() {
  static const std::map<std::string, std::function<void()>> all{
      {"aliased_allgather",
       [] {
         for (const int count : {1, 40'000}) aliased_allgather(MPI_COMM_WORLD, count);
       }},
      {"eager_broadcasts", eager_broadcasts},
      {"eager_after_a_large_one", eager_after_a_large_one},
      {"many_eager_broadcasts", many_eager_broadcasts},
      {"opposite_orders", opposite_orders},
      {"crossed_idup", [] { crossed_idup(MPI_COMM_WORLD, 0, 1 << 20); }},
      {"later_error_handler", [] { later_error_handler(MPI_COMM_WORLD, 100'000); }},
      {"callback_of_self", callback_of_self},
      {"callback_of_a_freed_communicator", callback_of_a_freed_communicator},
      {"short_allgather", short_allgather},
      {"both_names", both_names}};
  return all;
}
