#include "communicator.hpp"

#include <algorithm>
#include <atomic>
#include <climits>
#include <list>
#include <mutex>
#include <numeric>
#include <set>

#include "process.hpp"

namespace pmpi {
namespace {

/// What the communicators of this process share. No MPI call is made under the lock.
struct Shared {
  std::once_flag has_key;
  std::atomic<int> key = MPI_KEYVAL_INVALID;
  std::atomic<bool> finalized;
  std::atomic<bool> no_team;  // So that a broken network costs one timeout, and one message.
  std::atomic<bool> said_stopped;
  std::atomic<int> groups;
  std::atomic<int> wasted;

  std::mutex mutex;
  std::set<Communicator*> with_relay;
  std::list<Farewell> farewells;
};

Shared& shared() {
  static Shared& once = *new Shared();
  return once;
}

class SetUpTimer {
 public:
  SetUpTimer() = default;
  SetUpTimer(const SetUpTimer&) = delete;
  SetUpTimer& operator=(const SetUpTimer&) = delete;
  ~SetUpTimer() { count_set_up(std::chrono::steady_clock::now() - start_); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

constexpr std::size_t enough_calls = 32;

// Processes that were spawned or connected to may well run without this library.
bool has_strangers(MPI_Comm comm) {
  if (comm == MPI_COMM_WORLD) return false;
  std::vector<int> ranks(static_cast<std::size_t>(size_of(comm)));
  std::iota(ranks.begin(), ranks.end(), 0);
  std::vector<int> in_world(ranks.size());
  MPI_Group own = MPI_GROUP_NULL;
  MPI_Group world = MPI_GROUP_NULL;
  check(PMPI_Comm_group(comm, &own));
  check(PMPI_Comm_group(MPI_COMM_WORLD, &world));
  check(PMPI_Group_translate_ranks(own, size_of(comm), ranks.data(), world, in_world.data()));
  PMPI_Group_free(&own);
  PMPI_Group_free(&world);
  return std::ranges::count(in_world, MPI_UNDEFINED) > 0;
}

}  // namespace

void Communicator::end(MPI_Comm comm) {
  const int key = shared().key;
  if (key == MPI_KEYVAL_INVALID || comm == MPI_COMM_NULL) return;
  void* ours = nullptr;
  int found = 0;
  check(PMPI_Comm_get_attr(comm, key, static_cast<void*>(&ours), &found));
  if (found != 0) check(PMPI_Comm_delete_attr(comm, key));
}

Communicator* Communicator::of(MPI_Comm comm) {
  Shared& all = shared();
  int has_world = 0;
  check(PMPI_Initialized(&has_world));
  if (all.finalized || has_world == 0) return nullptr;
  std::call_once(all.has_key, [&] {
    int key = 0;
    check(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_free, &key, nullptr));
    all.key = key;
  });
  Communicator* known = nullptr;
  int found = 0;
  check(PMPI_Comm_get_attr(comm, all.key, static_cast<void*>(&known), &found));
  if (found != 0) return known;
  auto made = std::make_unique<Communicator>(comm);
  check(PMPI_Comm_set_attr(comm, all.key, made.get()));
  return made.release();
}

// A launcher may give its environment to some ranks only, so even "never" has to be agreed on.
Communicator::Communicator(MPI_Comm comm) : comm_(comm) {
  const SetUpTimer timer;
  if (has_strangers(comm)) {
    for_good_ = Way::strangers;
    return;
  }
  const long long node = hash_of_node();
  std::array maxima{static_cast<long long>(settings().mode), node, -node,
                    static_cast<long long>(shared().wasted)};
  take_maxima(maxima, comm);
  const auto [mode, greatest_node, minus_least_node, wasted] = maxima;
  wasted_ = static_cast<int>(std::min(wasted, 8LL));
  always_ = static_cast<Mode>(mode) == Mode::always;
  if (static_cast<Mode>(mode) == Mode::never) {
    for_good_ = Way::switched_off;
  } else if (greatest_node == -minus_least_node) {
    for_good_ = Way::one_node;
  }
}

std::optional<Way> Communicator::known_way(Operation operation, std::size_t bytes) {
  if (for_good_) return for_good_;
  if (bytes == 0 && operation != Operation::barrier) return Way::no_data;
  if (bytes > INT_MAX && operation != Operation::bcast) return Way::too_large;
  if (!relay_) {
    // Programs make many communicators that they hardly use. Each time we fell for one, we wait
    // longer.
    constexpr std::size_t enough_bytes = std::size_t{1} << 20;
    bytes_ += bytes;
    const bool little = ++calls_ < enough_calls << wasted_ && bytes_ < enough_bytes
                                                                           << (3 * wasted_);
    if (little && !always_ && comm_ != MPI_COMM_WORLD) return Way::little_used;
    set_up();
    if (for_good_) return for_good_;
  }
  ++calls_by_relay_;
  const std::optional<bool> wins = always_ ? true : calibration_.multicast_wins(operation, bytes);
  if (!wins) return std::nullopt;
  return *wins ? Way::multicast : Way::slower;
}

// A second buffer of that size at every rank could be the end of a job that fills its nodes.
bool Communicator::must_not_copy(std::size_t bytes,
                                 const std::function<bool(Relay&)>& needs_a_copy) {
  constexpr std::size_t most_copied = std::size_t{64} << 20;
  if (bytes <= most_copied || always_) return false;
  std::array<long long, 1> any{needs_a_copy(*relay_)};
  take_maxima(any, comm_);
  return any[0] != 0;
}

// So that a switch that throttles multicast costs a trial of 1 MiB, and not of all that is to go.
bool Communicator::multicast_crawls() {
  if (crawls_) return *crawls_;
  std::vector<char> scratch(std::size_t{1} << 20);
  const Buffer buffer{scratch.data(), 1 << 20, MPI_BYTE};
  const double ratio = Calibration::race(
      comm_, [&] { check(PMPI_Bcast(scratch.data(), 1 << 20, MPI_BYTE, 0, comm_)); },
      [&] { multicast([&](Relay& relay) { relay.broadcast(buffer, 0); }); });
  return crawls_.emplace(ratio > 4);
}

void Communicator::set_up() {
  const SetUpTimer timer;
  Shared& all = shared();
  std::array<long long, 3> objections{gpu_runtime_is_loaded(), all.no_team.load(),
                                      ++all.groups > settings().max_groups};
  take_maxima(objections, comm_);
  const auto [gpu, no_team, no_groups_left] = objections;
  if (gpu != 0) {
    for_good_ = Way::gpu;
  } else if (no_team != 0) {
    for_good_ = Way::no_team;
  } else if (no_groups_left != 0) {
    for_good_ = Way::no_groups_left;
  } else if (relay_ = std::make_unique<Relay>(comm_); !relay_->trouble().empty()) {
    if (!all.no_team.exchange(true) && rank_in(comm_) == 0)
      say("using the host MPI: " + relay_->trouble());
    for_good_ = Way::no_team;
    relay_.reset();
  }
  if (for_good_) {
    --all.groups;
    return;
  }
  const std::scoped_lock lock(all.mutex);
  all.with_relay.insert(this);
}

Way Communicator::calibrate(Operation operation, std::size_t bytes,
                            const std::function<void()>& by_host, const ByRelay& by_multicast) {
  const SetUpTimer timer;
  Way way = Way::multicast;
  constexpr std::size_t worth_a_trial = std::size_t{4} << 20;
  constexpr double clear_lead = 0.85;
  const bool hopeless = bytes > worth_a_trial && multicast_crawls();
  if (hopeless) by_host();
  const bool wins = !hopeless && Calibration::race(comm_, by_host, [&] {
                                   way = multicast(by_multicast);
                                 }) < clear_lead;
  calibration_.multicast_wins(operation, bytes) = wins;
  return wins ? way : Way::slower;
}

Way Communicator::multicast(const ByRelay& call) {
  Relay& relay = *relay_;
  if (relay.has_fallen_back()) {
    call(relay);
    return Way::multicast_stopped;
  }
  call(relay);
  if (relay.has_fallen_back() && rank_in(comm_) == 0 && !shared().said_stopped.exchange(true)) {
    say("using the host MPI: multicast has stopped arriving");
  }
  return Way::multicast;
}

void Communicator::retire() {
  Farewell farewell = relay_->drain();
  relay_.reset();
  Shared& all = shared();
  --all.groups;
  if (calls_by_relay_ < enough_calls) ++all.wasted;
  std::list<Farewell> pending;
  pending.push_back(std::move(farewell));
  std::unique_lock lock(all.mutex);
  all.with_relay.erase(this);
  pending.splice(pending.end(), all.farewells);
  lock.unlock();
  std::erase_if(pending, [](Farewell& each) { return each.is_complete(); });
  lock.lock();
  all.farewells.splice(all.farewells.end(), pending);
}

int Communicator::on_free(MPI_Comm /*comm*/, int /*key*/, void* value, void* /*extra*/) try {
  auto* const communicator = static_cast<Communicator*>(value);
  if (communicator->relay_) {
    // Another tool may have kept MPI_Finalize from us. Then the team serves until the process ends.
    int finalized = 0;
    check(PMPI_Finalized(&finalized));
    if (finalized != 0 || communicator->comm_ == MPI_COMM_WORLD) return MPI_SUCCESS;
    communicator->relay_->say_farewell();
    communicator->retire();
  }
  delete communicator;
  return MPI_SUCCESS;
} catch (const HostError& error) {
  return error.code;
} catch (const std::exception&) {
  return MPI_ERR_OTHER;
}

// Ranks hold their communicators in different orders, so all farewells come before any wait.
void Communicator::finalize() {
  Shared& all = shared();
  if (all.finalized.exchange(true)) return;
  for (Communicator* const each : all.with_relay) each->relay_->say_farewell();
  while (!all.with_relay.empty()) (*all.with_relay.begin())->retire();
  for (Farewell& each : all.farewells) check(PMPI_Wait(&each.request, MPI_STATUS_IGNORE));
  all.farewells.clear();
}

}  // namespace pmpi
