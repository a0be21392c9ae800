// The MPI functions that we take over.
#include <stdexcept>

#include "communicator.hpp"
#include "process.hpp"

namespace pmpi {
namespace {

template <typename Body>
int guarded(MPI_Comm comm, Body body) noexcept {
  const auto raise = [comm](int code, const char* what) {
    say(what);
    PMPI_Comm_call_errhandler(comm, code);
    return code;
  };
  try {
    body();
    return MPI_SUCCESS;
  } catch (const HostError& error) {
    return error.code;
  } catch (const std::bad_alloc&) {
    return raise(MPI_ERR_NO_MEM, "out of memory");
  } catch (const std::exception& error) {
    return raise(MPI_ERR_OTHER, error.what());
  }
}

/// `measure` gives the call's bytes, or nothing if its arguments are wrong. The host MPI gets all
/// that is wrong, so that the error is its own.
int dispatch(Operation operation, MPI_Comm comm, auto measure, auto by_host, auto by_multicast,
             auto needs_a_copy) noexcept {
  int is_inter = 0;
  if (comm == MPI_COMM_NULL) return by_host();
  return guarded(comm, [&] {
    check(PMPI_Comm_test_inter(comm, &is_inter));
    if (is_inter != 0) count_call(operation, Way::intercommunicator, 0);
    const std::optional<std::size_t> bytes = is_inter == 0 ? measure(size_of(comm)) : std::nullopt;
    Communicator* const ours = bytes ? Communicator::of(comm) : nullptr;
    if (ours == nullptr || !bytes) return check(by_host());
    count_call(operation,
               ours->run(
                   operation, *bytes, [&] { check(by_host()); }, by_multicast, needs_a_copy),
               *bytes);
  });
}

int bcast(auto host_call, void* start, auto count, MPI_Datatype type, int root,
          MPI_Comm comm) noexcept {
  const Buffer buffer{start, count, type};
  return dispatch(
      Operation::bcast, comm,
      [&](int ranks) {
        return buffer.is_valid() && root >= 0 && root < ranks ? std::optional(buffer.bytes())
                                                              : std::nullopt;
      },
      [&] { return host_call(start, count, type, root, comm); },
      [&](Relay& relay) { relay.broadcast(buffer, root); },
      [&](Relay&) { return !buffer.plain(); });
}

/// `block` gives the count and the displacement of a rank's part of `all`.
int gather_to_all(Operation operation, const Buffer& mine, void* all, MPI_Datatype type,
                  MPI_Comm comm, auto block, auto by_host) {
  const bool in_place = mine.start == MPI_IN_PLACE;
  const auto measure = [&](int ranks) -> std::optional<std::size_t> {
    if (type == MPI_DATATYPE_NULL || all == MPI_IN_PLACE || (!in_place && !mine.is_valid()))
      return std::nullopt;
    const int distinct = operation == Operation::allgather ? 1 : ranks;
    std::size_t elements = 0;
    for (int rank = 0; rank < distinct; ++rank) {
      if (block(rank).first < 0) return std::nullopt;
      elements += static_cast<std::size_t>(block(rank).first);
    }
    return Buffer{all, ranks / distinct, type}.bytes() * elements;
  };
  const auto all_blocks = [&] {
    MPI_Aint lower = 0;
    MPI_Aint extent = 0;
    check(PMPI_Type_get_extent(type, &lower, &extent));
    std::vector<Buffer> blocks(static_cast<std::size_t>(size_of(comm)));
    for (int rank = 0; Buffer & each : blocks) {
      const auto [count, displacement] = block(rank++);
      // As an integer, since `all` may be MPI_BOTTOM, which is null.
      const auto start = reinterpret_cast<MPI_Aint>(all) + (displacement * extent);
      each = {reinterpret_cast<void*>(start), count, type};  // NOLINT(performance-no-int-to-ptr)
    }
    return blocks;
  };
  return dispatch(
      operation, comm, measure, by_host,
      [&](Relay& relay) {
        relay.allgather(in_place ? std::nullopt : std::optional(mine), all_blocks());
      },
      [&](Relay& relay) { return relay.needs_a_copy(all_blocks()); });
}

int allgather(auto host_call, const void* mine, auto mine_count, MPI_Datatype mine_type, void* all,
              auto count, MPI_Datatype type, MPI_Comm comm) {
  return gather_to_all(
      Operation::allgather, {const_cast<void*>(mine), mine_count, mine_type}, all, type, comm,
      [=](int rank) { return std::pair<Count, MPI_Aint>(count, MPI_Aint{rank} * count); },
      [&] { return host_call(mine, mine_count, mine_type, all, count, type, comm); });
}

int allgatherv(auto host_call, const void* mine, auto mine_count, MPI_Datatype mine_type, void* all,
               const auto* counts, const auto* displacements, MPI_Datatype type, MPI_Comm comm) {
  using Block = std::pair<Count, MPI_Aint>;
  return gather_to_all(
      Operation::allgatherv, {const_cast<void*>(mine), mine_count, mine_type}, all, type, comm,
      [=](int rank) {
        return counts != nullptr && displacements != nullptr
                   ? Block(counts[rank], displacements[rank])
                   : Block(-1, 0);
      },
      [&] {
        return host_call(mine, mine_count, mine_type, all, counts, displacements, type, comm);
      });
}

}  // namespace
}  // namespace pmpi

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): each MPI has its own names
#pragma GCC visibility push(default)
extern "C" {

int MPI_Bcast(void* buffer, int count, MPI_Datatype type, int root, MPI_Comm comm) {
  return pmpi::bcast(PMPI_Bcast, buffer, count, type, root, comm);
}

int MPI_Allgather(const void* mine, int mine_count, MPI_Datatype mine_type, void* all, int count,
                  MPI_Datatype type, MPI_Comm comm) {
  return pmpi::allgather(PMPI_Allgather, mine, mine_count, mine_type, all, count, type, comm);
}

int MPI_Allgatherv(const void* mine, int mine_count, MPI_Datatype mine_type, void* all,
                   const int counts[], const int displacements[], MPI_Datatype type,
                   MPI_Comm comm) {
  return pmpi::allgatherv(PMPI_Allgatherv, mine, mine_count, mine_type, all, counts, displacements,
                          type, comm);
}

#if MPI_VERSION >= 4
int MPI_Bcast_c(void* buffer, MPI_Count count, MPI_Datatype type, int root, MPI_Comm comm) {
  return pmpi::bcast(PMPI_Bcast_c, buffer, count, type, root, comm);
}

int MPI_Allgather_c(const void* mine, MPI_Count mine_count, MPI_Datatype mine_type, void* all,
                    MPI_Count count, MPI_Datatype type, MPI_Comm comm) {
  return pmpi::allgather(PMPI_Allgather_c, mine, mine_count, mine_type, all, count, type, comm);
}

int MPI_Allgatherv_c(const void* mine, MPI_Count mine_count, MPI_Datatype mine_type, void* all,
                     const MPI_Count counts[], const MPI_Aint displacements[], MPI_Datatype type,
                     MPI_Comm comm) {
  return pmpi::allgatherv(PMPI_Allgatherv_c, mine, mine_count, mine_type, all, counts,
                          displacements, type, comm);
}
#endif

int MPI_Barrier(MPI_Comm comm) {
  return pmpi::dispatch(
      pmpi::Operation::barrier, comm, [](int /*ranks*/) { return std::optional<std::size_t>(0); },
      [comm] { return PMPI_Barrier(comm); }, [](pmpi::Relay& relay) { relay.barrier(); },
      [](pmpi::Relay&) { return false; });
}

int MPI_Comm_free(MPI_Comm* comm) {
  if (comm != nullptr) pmpi::guarded(*comm, [comm] { pmpi::Communicator::end(*comm); });
  return PMPI_Comm_free(comm);
}

int MPI_Finalize() {
  pmpi::guarded(MPI_COMM_WORLD, [] {
    pmpi::Communicator::finalize();
    if (pmpi::settings().report && pmpi::rank_in(MPI_COMM_WORLD) == 0) pmpi::print_report();
  });
  return PMPI_Finalize();
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
