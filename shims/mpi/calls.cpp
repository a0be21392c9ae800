// The functions that this library exports.
//
// Each has both names. We do our work in PMPI_X, so we are beneath any other tool, whichever is
// loaded first: MPI_X only hands the call to the next tool, if there is one. That also brings us
// the calls of Fortran, whose bindings go straight to PMPI_X.
#include <algorithm>
#include <climits>
#include <vector>

#include "binding.hpp"
#include "collectives.hpp"
#include "lifetime.hpp"

namespace pmpi {
namespace {

// MPI_ERR_COUNT, in every ABI.
constexpr int count_error = 2;

template <typename Function>
Function* next(const char* name, Function* /*of_this_type*/) noexcept {
  return reinterpret_cast<Function*>(next_symbol(name));
}

/// The next MPI_X, unless that is the MPI's own; then `ours`.
template <typename Function>
Function* tool_or(const char* name, Function* ours) {
  void* const found = next_symbol(name);
  const bool is_a_tool =
      found != nullptr && file_of(found) != file_of(next_symbol("PMPI_Comm_rank"));
  return is_a_tool ? reinterpret_cast<Function*>(found) : ours;
}

int initialised(int result) noexcept {
  if (result == 0) begin_job();
  return result;
}

bool fits_an_int(Count count) noexcept { return count >= INT_MIN && count <= INT_MAX; }

}  // namespace
}  // namespace pmpi

using pmpi::Count;
using pmpi::Handle;

// NOLINTBEGIN(bugprone-macro-parentheses,bugprone-reserved-identifier)
/// Defines both names. `ours` may use `host`, and `by_host`, which makes the call as it came.
#define TAKE_OVER(name, parameters, arguments, ours)                     \
  int PMPI_##name parameters {                                           \
    static const auto host = pmpi::next("PMPI_" #name, PMPI_##name);     \
    const auto by_host = [&] { return host arguments; };                 \
    return ours;                                                         \
  }                                                                      \
  int MPI_##name parameters {                                            \
    static const auto target = pmpi::tool_or("MPI_" #name, PMPI_##name); \
    return target arguments;                                             \
  }

#pragma GCC visibility push(default)
extern "C" {

TAKE_OVER(Init, (int* argc, char*** argv), (argc, argv), pmpi::initialised(by_host()))
TAKE_OVER(Init_thread, (int* argc, char*** argv, int required, int* provided),
          (argc, argv, required, provided), pmpi::initialised(by_host()))

TAKE_OVER(Bcast, (void* buffer, int count, Handle type, int root, Handle comm),
          (buffer, count, type, root, comm),
          pmpi::bcast({buffer, count, type}, root, comm, by_host))
TAKE_OVER(Allgather,
          (void* mine, int mine_count, Handle mine_type, void* all, int count, Handle type,
           Handle comm),
          (mine, mine_count, mine_type, all, count, type, comm),
          pmpi::allgather({mine, mine_count, mine_type}, {all, count, type}, comm, by_host))
TAKE_OVER(Allgatherv,
          (void* mine, int mine_count, Handle mine_type, void* all, const int* counts,
           const int* places, Handle type, Handle comm),
          (mine, mine_count, mine_type, all, counts, places, type, comm),
          pmpi::allgatherv({mine, mine_count, mine_type}, all, pmpi::Numbers(counts),
                           pmpi::Numbers(places), type, comm, by_host))
TAKE_OVER(Barrier, (Handle comm), (comm), pmpi::barrier(comm, by_host))

TAKE_OVER(Comm_dup, (Handle comm, void* made), (comm, made), pmpi::create(comm, made, by_host))
TAKE_OVER(Comm_dup_with_info, (Handle comm, Handle info, void* made), (comm, info, made),
          pmpi::create(comm, made, by_host))
TAKE_OVER(Comm_split, (Handle comm, int colour, int key, void* made), (comm, colour, key, made),
          pmpi::create(comm, made, by_host))
TAKE_OVER(Comm_create, (Handle comm, Handle group, void* made), (comm, group, made),
          pmpi::create(comm, made, by_host))
TAKE_OVER(Cart_create,
          (Handle comm, int dimensions, const int* sizes, const int* periodic, int reorder,
           void* made),
          (comm, dimensions, sizes, periodic, reorder, made), pmpi::create(comm, made, by_host))
TAKE_OVER(Comm_free, (void* comm), (comm), pmpi::free_communicator(comm, by_host))

// Programs that serve several MPIs take these names as the sign of large counts. So where the host
// MPI has none, they work as far as an int goes.

static int narrow_bcast(void* buffer, Count count, Handle type, int root, Handle comm) {
  if (!pmpi::fits_an_int(count)) return pmpi::count_error;
  return PMPI_Bcast(buffer, static_cast<int>(count), type, root, comm);
}

static int narrow_allgather(void* mine, Count mine_count, Handle mine_type, void* all, Count count,
                            Handle type, Handle comm) {
  if (!pmpi::fits_an_int(mine_count) || !pmpi::fits_an_int(count)) return pmpi::count_error;
  return PMPI_Allgather(mine, static_cast<int>(mine_count), mine_type, all, static_cast<int>(count),
                        type, comm);
}

static int narrow_allgatherv(void* mine, Count mine_count, Handle mine_type, void* all,
                             const Count* counts, const Count* places, Handle type, Handle comm) {
  int (*ask)(Handle, int*) = nullptr;
  int is_inter = 0;
  int ranks = 0;
  pmpi::bind(ask, "PMPI_Comm_test_inter");
  if (const int error = ask(comm, &is_inter); error != 0) return error;
  pmpi::bind(ask, is_inter != 0 ? "PMPI_Comm_remote_size" : "PMPI_Comm_size");
  ask(comm, &ranks);
  if (!pmpi::fits_an_int(mine_count) || !std::all_of(counts, counts + ranks, pmpi::fits_an_int) ||
      !std::all_of(places, places + ranks, pmpi::fits_an_int))
    return pmpi::count_error;
  return PMPI_Allgatherv(mine, static_cast<int>(mine_count), mine_type, all,
                         std::vector<int>(counts, counts + ranks).data(),
                         std::vector<int>(places, places + ranks).data(), type, comm);
}

TAKE_OVER(Bcast_c, (void* buffer, Count count, Handle type, int root, Handle comm),
          (buffer, count, type, root, comm),
          host == nullptr ? narrow_bcast(buffer, count, type, root, comm)
                          : pmpi::bcast({buffer, count, type}, root, comm, by_host))
TAKE_OVER(Allgather_c,
          (void* mine, Count mine_count, Handle mine_type, void* all, Count count, Handle type,
           Handle comm),
          (mine, mine_count, mine_type, all, count, type, comm),
          host == nullptr
              ? narrow_allgather(mine, mine_count, mine_type, all, count, type, comm)
              : pmpi::allgather({mine, mine_count, mine_type}, {all, count, type}, comm, by_host))
TAKE_OVER(Allgatherv_c,
          (void* mine, Count mine_count, Handle mine_type, void* all, const Count* counts,
           const Count* places, Handle type, Handle comm),
          (mine, mine_count, mine_type, all, counts, places, type, comm),
          host == nullptr
              ? narrow_allgatherv(mine, mine_count, mine_type, all, counts, places, type, comm)
              : pmpi::allgatherv({mine, mine_count, mine_type}, all, pmpi::Numbers(counts),
                                 pmpi::Numbers(places), type, comm, by_host))

// A linker drops a library of which a program names nothing, and Fortran names none of the above.

void mpi_finalize_(void* error) { pmpi::next("mpi_finalize_", mpi_finalize_)(error); }
void mpi_finalize_f08_(void* error) { pmpi::next("mpi_finalize_f08_", mpi_finalize_f08_)(error); }

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(bugprone-macro-parentheses,bugprone-reserved-identifier)
