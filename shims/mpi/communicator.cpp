#include "communicator.hpp"

#include <climits>

#include "base/random.hpp"
#include "settings.hpp"

namespace pmpi {
namespace {

using namespace std::chrono_literals;

// No MPI sends so much eagerly, so ranks wait for each other in such a broadcast.
constexpr std::size_t beyond_eager = std::size_t{1} << 20;
// A communicator gets a group of its own once it has lost about as much as that costs.
constexpr Seconds cost_of_a_group = 50ms;

/// The finaliser of SplitMix64.
std::uint64_t mixed(std::uint64_t value) noexcept {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

}  // namespace

void Communicator::create_key(Job& job) {
  job.key = pmpi::create_key([](Handle, int, void* value, void*) {
    delete static_cast<Communicator*>(value);
    return 0;
  });
}

Communicator& Communicator::of(Job& job, Handle comm) {
  if (void* const known = attribute_of(comm, job.key)) return *static_cast<Communicator*>(known);
  auto made = std::make_unique<Communicator>(job, comm);
  check(host().comm_set_attr(comm, job.key, made.get()));
  return *made.release();
}

// The children of one split get the same context, but have no process in common.
void Communicator::note_creation(Job& job, Handle parent, Handle child) {
  Communicator& from = of(job, parent);
  const std::uint64_t number = ++from.children_;
  if (child == host().comm_null) return;
  Communicator& made = of(job, child);
  if (from.context_ != 0) made.context_ = mixed(mixed(from.context_) + number);
  made.parents_route_ = from.route_ ? from.route_ : from.parents_route_;
  if (from.host_only_ >= Way::multicast_stopped) made.host_only_ = from.host_only_;
  if (job.always && made.place() && !made.route_) made.set_up(true);
}

Way Communicator::set_up_job() {
  context_ = 1;
  if (!place()) return host_only_.value_or(Way::no_team);
  // Between two ranks a broadcast is one copy either way.
  if (!job_.min_bytes_by_hand && places_->process.size() == 2) return Way::slower;
  // The host MPI's trial fills the time in which the group's address is claimed.
  std::optional<Trial> by_host;
  set_up(true, [&] { by_host = Trial::of_host(job_.own_comm); });
  if (!route_ || !by_host) return host_only_.value_or(Way::no_team);
  job_.world_route = route_;
  Way way = Way::multicast;
  const auto by_multicast = [&](std::span<std::byte> bytes) {
    Relay relay(job_.own_comm, *places_, route_->channel.get(), context_, job_.messenger(context_),
                nullptr);
    way = relay.broadcast({bytes.data(), static_cast<Count>(bytes.size()), host().byte}, 0);
  };
  job_.model =
      CostModel::compare(std::move(*by_host), {job_.own_comm, by_multicast}, places_->nodes());
  if (way != Way::multicast) give_up(way);
  return way == Way::multicast && !job_.min_bytes_by_hand &&
                 !job_.model.multicast_wins(places_->nodes())
             ? Way::slower
             : way;
}

bool Communicator::place() {
  if (places_ || host_only_) return !host_only_;
  int is_inter = 0;
  check(host().comm_test_inter(comm_, &is_inter));
  if (auto found = is_inter == 0 ? Placement::of(comm_, job_.node_names) : std::nullopt)
    places_ = std::make_unique<Placement>(std::move(*found));
  if (!places_) {
    // Processes that were spawned or connected to may well run without this library.
    host_only_ = is_inter != 0 ? Way::intercommunicator : Way::strangers;
  } else if (places_->nodes() == 1) {
    host_only_ = Way::one_node;
  } else if (context_ != 0) {
    for (const auto& route : {parents_route_, job_.world_route}) {
      if (route && route->leaders == places_->leaders) route_ = route;
    }
  }
  return !host_only_;
}

void Communicator::set_up(bool may_form, const std::function<void()>& meanwhile) {
  const auto start = Clock::now();
  std::array<long long, 1> id{
      static_cast<long long>((verbcast::detail::random_value<std::uint64_t>() >> 2) + 1)};
  take_maxima(id, comm_);
  if (context_ == 0) context_ = static_cast<std::uint64_t>(id[0]);
  const auto [route, way] =
      job_.routes.find(comm_, *places_, id[0], may_form, job_.messenger(context_), meanwhile);
  route_ = route;
  has_looked_ = true;
  if (way != Way::multicast && way != Way::little_used) host_only_ = way;
  if (comm_ != host().comm_world) count_set_up(Clock::now() - start);
}

Way Communicator::reach(const Call& call) {
  if (route_) return Way::multicast;
  forgone_ += job_.model.saving(call.operation, call.bytes, places_->nodes());
  // An allgatherv does not start the host MPI's lazy set-up, and our agreement on a route would.
  const bool all_wait = call.operation == Operation::allgatherv
                            ? call.bytes >= beyond_eager && !host().sets_up_lazily
                            : call.operation != Operation::bcast || call.bytes >= beyond_eager;
  const bool may_form = job_.min_bytes_by_hand || forgone_ >= cost_of_a_group;
  if (all_wait && (may_form || !has_looked_)) set_up(may_form);
  return route_ ? Way::multicast : host_only_.value_or(Way::little_used);
}

Relay Communicator::relay() {
  return {comm_,
          *places_,
          route_->channel.get(),
          context_,
          job_.messenger(context_),
          job_.min_bytes_by_hand ? nullptr : &job_.model};
}

Outcome Communicator::run(const Call& call, bool& done) {
  if (call.operation == Operation::barrier && !job_.always) {
    // It gains nothing itself, but it is the place to set up for calls that have missed out.
    if (!route_ && !host_only_ && wants_route_) reach(call);
    return {Way::small};
  }
  if (!place()) return {host_only_.value_or(Way::no_team)};
  const std::size_t nodes = places_->nodes();
  if (!job_.min_bytes_by_hand) {
    if (call.bytes < job_.model.min_bytes(call.operation, nodes, places_->shares_nodes()))
      return {Way::small};
    if (!job_.model.multicast_wins(nodes)) return {Way::slower};
  }
  if (call.bytes > INT_MAX && call.operation != Operation::bcast) return {Way::too_large};
  wants_route_ = true;
  if (const Way way = reach(call); way != Way::multicast) return {way};

  Relay by = relay();
  // A second buffer of that size at every rank could be the end of a job that fills its nodes.
  constexpr std::size_t most_copied = std::size_t{64} << 20;
  if (call.bytes > most_copied && !job_.always) {
    std::array<long long, 1> any{call.needs_a_copy(by) ? 1 : 0};
    take_maxima(any, comm_);
    if (any[0] != 0) return {Way::large_copy};
  }
  prime_host(call);
  const Way way = call.by_relay(by);
  done = true;
  if (way != Way::multicast) give_up(way);
  if (way != Way::multicast && call.operation == Operation::bcast) return {way};
  return {Way::multicast, job_.model.saving(call.operation, call.bytes, nodes)};
}

// The host MPI's own wait in a first collective must not move to a later one, in which the program
// expects none.
void Communicator::prime_host(const Call& call) {
  const bool is_bcast = call.operation == Operation::bcast;
  if (!host().sets_up_lazily || call.operation == Operation::allgatherv ||
      std::exchange(is_bcast ? primed_bcast_ : primed_barrier_, true))
    return;
  std::byte nothing{};
  check(is_bcast ? host().bcast(&nothing, 1, host().byte, call.root, comm_)
                 : host().barrier(comm_));
}

void Communicator::give_up(Way why) {
  host_only_ = why;
  if (places_->rank != 0 || job_.said_given_up.exchange(true)) return;
  say(why == Way::multicast_stopped ? "using the host MPI: multicast has stopped arriving"
                                    : "using the host MPI: multicast has become slower");
}

}  // namespace pmpi
