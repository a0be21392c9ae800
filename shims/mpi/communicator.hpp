// Which way a communicator's collectives go. Every choice rests on values that are equal at all
// its ranks: bytes, the calls so far, and what the ranks have told each other.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "job.hpp"
#include "relay.hpp"

namespace pmpi {

/// It needs a context, which tells its broadcasts from others on the same channel, and a route.
/// Most get both from the communicator that they were made from, with no word between the ranks.
/// The rest agree on them in a call that would make them wait for each other anyway.
class Communicator {
 public:
  /// A collective that is large enough for multicast, or a barrier.
  struct Call {
    Operation operation{};
    std::size_t bytes = 0;
    std::function<Way(Relay&)> by_relay{};
    std::function<bool(Relay&)> needs_a_copy{};
    int root = 0;
  };

  Communicator(Job& job, Handle comm) noexcept : job_(job), comm_(comm) {}

  /// Sets Job::key.
  static void create_key(Job& job);
  /// It lasts until the program frees `comm`.
  static Communicator& of(Job& job, Handle comm);
  /// After a call that is collective over `parent`. `child` may be MPI_COMM_NULL.
  static void note_creation(Job& job, Handle parent, Handle child);

  /// For MPI_COMM_WORLD, in MPI_Init: forms the job's first route, and measures it.
  Way set_up_job();
  /// Carries the call out, and sets `done`; or says why the host MPI is to.
  Outcome run(const Call& call, bool& done);

 private:
  /// False if multicast is ruled out for good.
  bool place();
  /// Way::multicast if the communicator has a route, or has just got one.
  Way reach(const Call& call);
  void set_up(bool may_form, const std::function<void()>& meanwhile = {});
  [[nodiscard]] Relay relay();
  void prime_host(const Call& call);
  void give_up(Way why);

  Job& job_;
  Handle comm_;
  std::optional<Way> host_only_;
  std::unique_ptr<const Placement> places_;
  std::uint64_t context_ = 0;  // 0 until there is one.
  std::uint64_t children_ = 0;
  std::shared_ptr<Route> route_;
  std::shared_ptr<Route> parents_route_;
  bool primed_bcast_ = false;
  bool primed_barrier_ = false;
  bool wants_route_ = false;
  bool has_looked_ = false;  // For a route that another communicator has formed.
  Seconds forgone_{};        // What multicast would have saved so far.
};

}  // namespace pmpi
