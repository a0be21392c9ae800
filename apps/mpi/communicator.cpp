#include "communicator.hpp"

#include <atomic>
#include <climits>
#include <list>
#include <mutex>
#include <set>

#include "process.hpp"

namespace pmpi {
namespace {

/// What the communicators of this process share. Nothing waits for another rank under the lock.
struct Shared {
  std::once_flag has_key;
  int key = MPI_KEYVAL_INVALID;
  std::atomic<bool> finalized;
  std::atomic<bool> no_team;  // So that a broken network costs one timeout, and one message.
  std::atomic<bool> said_stopped;
  std::atomic<int> groups;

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

}  // namespace

Communicator* Communicator::of(MPI_Comm comm) {
  Shared& all = shared();
  if (all.finalized) return nullptr;
  std::call_once(all.has_key, [&] {
    check(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_free, &all.key, nullptr));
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
  const long long node = hash_of_node();
  std::array maxima{static_cast<long long>(settings().mode), node, -node};
  take_maxima(maxima, comm);
  const auto [mode, greatest_node, minus_least_node] = maxima;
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
    // Programs make many communicators that they hardly use.
    constexpr std::size_t enough_calls = 32;
    constexpr std::size_t enough_bytes = std::size_t{1} << 20;
    bytes_ += bytes;
    if (!always_ && comm_ != MPI_COMM_WORLD && ++calls_ < enough_calls && bytes_ < enough_bytes)
      return Way::little_used;
    set_up();
    if (for_good_) return for_good_;
  }
  const std::optional<bool> wins = always_ ? true : calibration_.multicast_wins(operation, bytes);
  if (!wins) return std::nullopt;
  return *wins ? Way::multicast : Way::slower;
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
  } else if (const std::string trouble = relay_.emplace(comm_).trouble(); !trouble.empty()) {
    if (!all.no_team.exchange(true) && rank_in(comm_) == 0) say("using the host MPI: " + trouble);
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
  const bool wins = Calibration::race(comm_, by_host, [&] { way = multicast(by_multicast); });
  calibration_.multicast_wins(operation, bytes) = wins;
  return wins ? way : Way::slower;
}

Way Communicator::multicast(const ByRelay& call) {
  Relay& relay = relay_.value();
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
  Farewell farewell = relay_.value().drain();
  relay_.reset();
  Shared& all = shared();
  --all.groups;
  std::list<Farewell> over;  // Their communicators are freed outside the lock.
  const std::scoped_lock lock(all.mutex);
  all.with_relay.erase(this);
  all.farewells.push_back(std::move(farewell));
  for (auto each = all.farewells.begin(); each != all.farewells.end();) {
    if (const auto one = each++; one->is_complete()) over.splice(over.end(), all.farewells, one);
  }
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
  for (Communicator* const each : all.with_relay) each->relay_.value().say_farewell();
  while (!all.with_relay.empty()) (*all.with_relay.begin())->retire();
  for (Farewell& each : all.farewells) check(PMPI_Wait(&each.request, MPI_STATUS_IGNORE));
  all.farewells.clear();
}

}  // namespace pmpi
