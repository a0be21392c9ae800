#include "collectives.hpp"

#include "communicator.hpp"
#include "lifetime.hpp"
#include "settings.hpp"

namespace pmpi {
namespace {

/// Our own failures go to the error handler that `comm` has now.
int guarded(Handle comm, const auto& body) noexcept {
  const auto raise = [comm](int code, const char* what) {
    say(what);
    host().comm_call_errhandler(comm, code);
    return code;
  };
  try {
    return body();
  } catch (const HostError& error) {
    return error.code;
  } catch (const std::bad_alloc&) {
    return raise(host().error_no_memory, "out of memory");
  } catch (const std::exception& error) {
    return raise(host().error_other, error.what());
  }
}

/// A communicator that this thread is freeing. The program's delete callbacks may still call
/// collectives on it, while its attributes, and ours among them, are being taken apart.
struct Freeing {
  Handle comm;
  const Freeing* outer;
};
constinit thread_local const Freeing* freeing = nullptr;

bool is_being_freed(Handle comm) noexcept {
  for (const Freeing* each = freeing; each != nullptr; each = each->outer) {
    if (each->comm == comm) return true;
  }
  return false;
}

bool is_inter(Handle comm) {
  int inter = 0;
  check(host().comm_test_inter(comm, &inter));
  return inter != 0;
}

/// `measure` gives the call's bytes, or nothing if its arguments are wrong. The host MPI gets all
/// that is wrong, so that the error is its own.
int dispatch(Operation operation, Handle comm, HostCall by_host, const auto& measure,
             const auto& by_relay, const auto& needs_a_copy, int root = 0) noexcept {
  Job* const job = current_job();
  if (job == nullptr || (job->host_only && !job->reports)) return by_host();
  comm = host().clean(comm);
  if (comm == host().comm_null || comm == 0 || is_being_freed(comm)) return by_host();
  return guarded(comm, [&] {
    const auto start = job->reports ? Clock::now() : Clock::time_point{};
    const bool inter = is_inter(comm);
    const std::optional<std::size_t> bytes = inter ? 0 : measure(size_of(comm));
    if (!bytes) return by_host();
    Outcome outcome{inter ? Way::intercommunicator : job->host_only.value_or(Way::small)};
    bool done = false;
    // MPI_COMM_SELF gets no attribute, since its callbacks run in MPI_Finalize and not in a free.
    if (comm == host().comm_self && !job->host_only) outcome = {Way::one_node};
    if (!inter && !job->host_only && comm != host().comm_self &&
        (operation == Operation::barrier || *bytes >= std::max<std::size_t>(job->min_bytes, 1))) {
      outcome =
          Communicator::of(*job, comm).run({operation, *bytes, by_relay, needs_a_copy, root}, done);
    }
    const int result = done ? 0 : by_host();
    if (job->reports) count_call(operation, *bytes, Clock::now() - start, outcome);
    return result;
  });
}

bool is_in_place(const void* buffer) noexcept {
  return reinterpret_cast<std::intptr_t>(buffer) == host().in_place;
}

/// `block` gives the count and the displacement of a rank's part of `all`.
int gather_to_all(Operation operation, Buffer mine, void* all, Handle type, Handle comm,
                  const auto& block, HostCall by_host) {
  mine.type = host().clean(mine.type);
  type = host().clean(type);
  const auto measure = [&](int ranks) -> std::optional<std::size_t> {
    if (type == host().type_null || is_in_place(all) ||
        (!is_in_place(mine.start) && !mine.is_valid()))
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
    Count lower = 0;
    Count extent = 0;
    check(host().type_get_extent(type, &lower, &extent));
    std::vector<Buffer> blocks(static_cast<std::size_t>(size_of(host().clean(comm))));
    for (int rank = 0; Buffer & each : blocks) {
      const auto [count, displacement] = block(rank++);
      // As an integer, since `all` may be MPI_BOTTOM, which is null.
      const auto start = reinterpret_cast<std::intptr_t>(all) + (displacement * extent);
      each = {reinterpret_cast<void*>(start), count, type};  // NOLINT(performance-no-int-to-ptr)
    }
    return blocks;
  };
  return dispatch(
      operation, comm, by_host, measure,
      [&](Relay& relay) {
        return relay.allgather(is_in_place(mine.start) ? std::nullopt : std::optional(mine),
                               all_blocks());
      },
      [&](Relay& relay) { return relay.needs_a_copy(all_blocks()); });
}

using Block = std::pair<Count, Count>;

}  // namespace

int bcast(Buffer buffer, int root, Handle comm, HostCall by_host) noexcept {
  buffer.type = host().clean(buffer.type);
  return dispatch(
      Operation::bcast, comm, by_host,
      [&](int ranks) {
        const bool sound =
            buffer.is_valid() && !is_in_place(buffer.start) && root >= 0 && root < ranks;
        return sound ? std::optional(buffer.bytes()) : std::nullopt;
      },
      [&](Relay& relay) { return relay.broadcast(buffer, static_cast<std::size_t>(root)); },
      [&](Relay&) { return !buffer.plain(); }, root);
}

// NOLINTBEGIN(bugprone-exception-escape): the lambdas that throw run within dispatch()'s guard
int allgather(Buffer mine, Buffer all, Handle comm, HostCall by_host) noexcept {
  return gather_to_all(
      Operation::allgather, mine, all.start, all.type, comm,
      [&](int rank) { return Block(all.count, rank * all.count); }, by_host);
}

int allgatherv(Buffer mine, void* all, Numbers counts, Numbers displacements, Handle type,
               Handle comm, HostCall by_host) noexcept {
  return gather_to_all(
      Operation::allgatherv, mine, all, type, comm,
      [&](int rank) {
        return counts && displacements ? Block(counts[rank], displacements[rank]) : Block(-1, 0);
      },
      by_host);
}
// NOLINTEND(bugprone-exception-escape)

int barrier(Handle comm, HostCall by_host) noexcept {
  return dispatch(
      Operation::barrier, comm, by_host, [](int) { return std::optional<std::size_t>(0); },
      [comm](Relay& relay) {
        const auto ranks = static_cast<std::size_t>(size_of(host().clean(comm)));
        return relay.allgather(std::nullopt, std::vector(ranks, Buffer{.type = host().byte}));
      },
      [](Relay&) { return false; });
}

int create(Handle parent, const void* child, HostCall by_host) noexcept {
  const int result = by_host();
  Job* const job = current_job();
  if (result != 0 || job == nullptr || job->host_only) return result;
  parent = host().clean(parent);
  if (parent == host().comm_self || is_being_freed(parent)) return result;
  return guarded(parent, [&] {
    Communicator::note_creation(*job, parent, host().load(child));
    return 0;
  });
}

int free_communicator(const void* comm, HostCall by_host) noexcept {
  if (current_job() == nullptr || comm == nullptr) return by_host();
  const Freeing own{host().load(comm), freeing};
  freeing = &own;
  const int result = by_host();
  freeing = own.outer;
  return result;
}

}  // namespace pmpi
