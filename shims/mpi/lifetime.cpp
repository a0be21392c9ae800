#include "lifetime.hpp"

#include <algorithm>
#include <set>

#include "base/environment.hpp"
#include "communicator.hpp"
#include "settings.hpp"

namespace pmpi {
namespace {

constinit std::atomic<Job*> the_job = nullptr;

/// What each process tells the others. A launcher may give its environment to some ranks only.
struct Introduction {
  std::uint64_t node_name = 0;
  std::int64_t min_bytes = -1;
  Mode mode = Mode::automatic;
  bool gpu = false;
};

// Without knowing the MPI, only its launcher can tell.
bool seems_rank_0() noexcept {
  return std::ranges::all_of(
      std::array{"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID"}, [](auto name) {
        const std::string_view rank = verbcast::detail::environment::text(name);
        return rank.empty() || rank == "0";
      });
}

void agree_on_settings(Job& job) {
  const Host& mpi = host();
  std::array<char, 1024> name{};
  int length = 0;
  check(mpi.get_processor_name(name.data(), &length));
  const Introduction own{std::hash<std::string_view>{}(name.data()),
                         settings().min_bytes ? std::int64_t{settings().min_bytes.value_or(0)} : -1,
                         settings().mode, may_use_a_gpu()};
  std::vector<Introduction> all(static_cast<std::size_t>(size_of(mpi.comm_world)));
  check(
      mpi.allgather(&own, sizeof own, mpi.byte, all.data(), sizeof own, mpi.byte, mpi.comm_world));

  for (const Introduction& each : all) job.node_names.push_back(each.node_name);
  const Mode mode = std::ranges::max(all, {}, &Introduction::mode).mode;
  const std::int64_t min_bytes = std::ranges::max(all, {}, &Introduction::min_bytes).min_bytes;
  job.always = mode == Mode::always;
  if (job.always || min_bytes >= 0)
    job.min_bytes_by_hand = static_cast<std::size_t>(std::max<std::int64_t>(min_bytes, 0));
  if (mode == Mode::never) {
    job.host_only = Way::switched_off;
  } else if (std::ranges::count(job.node_names, own.node_name) == std::ssize(all)) {
    job.host_only = Way::one_node;
  } else if (std::ranges::any_of(all, &Introduction::gpu)) {
    job.host_only = Way::gpu;
  }
}

void set_up(Job& job) {
  const Host& mpi = host();
  check(mpi.comm_dup(mpi.comm_world, &job.own_comm));
  job.own_comm = mpi.clean(job.own_comm);
  check(mpi.comm_set_errhandler(job.own_comm, mpi.errors_return));
  job.largest_tag = *static_cast<int*>(attribute_of(mpi.comm_world, mpi.tag_ub_key));
  Communicator::create_key(job);
  if (const Way way = Communicator::of(job, mpi.comm_world).set_up_job(); way != Way::multicast) {
    job.host_only = way;
    job.routes.close_all();
  }
  job.min_bytes = job.min_bytes_by_hand.value_or(job.model.min_bytes());
}

struct Ending {
  Job* job;
  std::string mpi;
};

// MPI_Finalize deletes the attributes of MPI_COMM_SELF first, the latest first, and this is the
// earliest. So the program's own callbacks have run, and no other tool can keep the call from us.
int end_job(Handle /*comm*/, int /*key*/, void* value, void* /*extra*/) try {
  const std::unique_ptr<Ending> ending(static_cast<Ending*>(value));
  Job& job = *ending->job;
  the_job = nullptr;
  // Once all are here, nobody needs a repair.
  if (!job.host_only) host().barrier(job.own_comm);
  const auto all_here = Clock::now();
  job.routes.close_all();
  if (job.own_comm != 0) host().comm_free(&job.own_comm);
  count_set_up(Clock::now() - all_here);
  if (!job.reports) return 0;
  make_report({ending->mpi, job.node_names.size(),
               std::set(job.node_names.begin(), job.node_names.end()).size(),
               job.host_only ? std::nullopt : std::optional(job.min_bytes), job.model.host_rate(),
               job.model.multicast_rate()});
  return 0;
} catch (const std::exception& error) {
  say(error.what());
  return 0;
}

}  // namespace

void begin_job() noexcept try {
  const auto start = Clock::now();
  std::string name;
  if (const auto abi = identify_mpi(name); !abi || !bind_host(*abi)) {
    if (seems_rank_0()) say("this MPI is not known, and runs untouched: " + name + "; see --mpi");
    return;
  }
  const bool is_first = rank_in(host().comm_world) == 0;
  if (is_first) std::ranges::for_each(settings().complaints, say);
  // Never destroyed: communicators refer to it until the host MPI has ended.
  Job& job = *new Job();
  job.reports = is_first && (settings().report || !settings().report_file.empty());
  agree_on_settings(job);
  if (!job.host_only) set_up(job);
  check(host().comm_set_attr(host().comm_self, create_key(end_job), new Ending{&job, name}));
  count_set_up(Clock::now() - start);
  the_job = &job;
} catch (const HostError& error) {
  say("cannot set up: the host MPI gave the error " + std::to_string(error.code));
  host().comm_call_errhandler(host().comm_world, error.code);
} catch (const std::exception& error) {
  say(std::string("cannot set up: ") + error.what());
  host().comm_call_errhandler(host().comm_world, host().error_other);
}

Job* current_job() noexcept { return the_job; }

}  // namespace pmpi
