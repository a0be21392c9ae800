// A plain MPI program that runs the scenarios which its arguments name, and then prints "passed".
#include "scenarios.hpp"

#include <dlfcn.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;

std::string setting(const char* name) {
  const char* const value = secure_getenv(name);
  require(value != nullptr, name);
  return value;
}

/// The test and the ranks signal each other by files.
void signal(const std::string& name) { std::ofstream(setting("SIGNALS") + "/" + name).put('\n'); }
bool is_signalled(const std::string& name) {
  return std::filesystem::exists(setting("SIGNALS") + "/" + name);
}
void await(const std::string& name) {
  while (!is_signalled(name)) std::this_thread::sleep_for(1ms);
}

void threads() {
  std::array<MPI_Comm, 3> comms{};
  for (MPI_Comm& each : comms) MPI_Comm_dup(MPI_COMM_WORLD, &each);
  std::vector<std::jthread> running;
  running.reserve(comms.size());
  for (unsigned seed = 0; MPI_Comm & each : comms) {
    running.emplace_back([&each, own = ++seed] {
      random_mix(each, own, 12);
      MPI_Comm_free(&each);
    });
  }
}

// The root enters the broadcast only once a send is complete that rank 1 must help along.
void outstanding_messages() {
  broadcast(1);
  std::vector<char> large(1 << 20);
  const auto size = static_cast<int>(large.size());
  MPI_Request request = MPI_REQUEST_NULL;
  const int rank = rank_in(MPI_COMM_WORLD);
  if (rank == 1) MPI_Irecv(large.data(), size, MPI_CHAR, 0, 0, MPI_COMM_WORLD, &request);
  if (rank == 0) MPI_Ssend(large.data(), size, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
  broadcast(100);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

void barrier_holds() {
  const int last = size_of(MPI_COMM_WORLD) - 1;
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank_in(MPI_COMM_WORLD) == last) {
    for (int rank = 0; rank < last; ++rank) await("entering" + std::to_string(rank));
    std::this_thread::sleep_for(50ms);  // For a rank that would leave early to do so.
    signal("last");
  }
  signal("entering" + std::to_string(rank_in(MPI_COMM_WORLD)));
  MPI_Barrier(MPI_COMM_WORLD);
  require(is_signalled("last"), "a rank left the barrier early");
}

void intercommunicator() {
  const int side = rank_in(MPI_COMM_WORLD) % 2;
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm bridge = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, side, 0, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - side, 0, &bridge);
  int value = side == 0 ? 42 : 0;
  const int role = rank_in(half) == 0 ? MPI_ROOT : MPI_PROC_NULL;
  MPI_Bcast(&value, 1, MPI_INT, side == 0 ? role : 0, bridge);
  require(value == 42, "a broadcast across an intercommunicator is wrong");
  MPI_Comm_free(&bridge);
  MPI_Comm_free(&half);
}

void wrong_arguments() {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  const auto class_of = [](int code) { return MPI_Error_class(code, &code), code; };
  int value = 0;
  require(class_of(MPI_Bcast(&value, 1, MPI_INT, 999, comm)) == MPI_ERR_ROOT, "a wrong root");
  require(class_of(MPI_Bcast(&value, -1, MPI_INT, 0, comm)) == MPI_ERR_COUNT, "a wrong count");
  require(class_of(MPI_Bcast(&value, 1, MPI_DATATYPE_NULL, 0, comm)) == MPI_ERR_TYPE,
          "a wrong type");
  broadcast(10, 0, comm);
  MPI_Comm_free(&comm);
}

// One element with more bytes than an int counts; at the root it has a gap too.
void huge() {
  constexpr int words = (1 << 27) + 4096;
  const bool is_root = rank_in(MPI_COMM_WORLD) == 0;
  const std::size_t stride = words + (is_root ? 1 : 0);
  auto* const data =
      static_cast<long*>(mmap(nullptr, 2 * stride * sizeof(long), PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  constexpr std::size_t sample = 100'003;
  const auto at = [&](std::size_t i) -> long& { return data[(i / words * stride) + (i % words)]; };
  for (std::size_t i = 2UL * words; is_root && i > sample; i -= sample)
    at(i - 1) = static_cast<long>(i);
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, words, static_cast<int>(stride), MPI_LONG, &type);
  MPI_Type_commit(&type);
  MPI_Bcast(data, is_root ? 1 : 2 * words, is_root ? type : MPI_LONG, 0, MPI_COMM_WORLD);
  MPI_Type_free(&type);
  for (std::size_t i = 2UL * words; i > sample; i -= sample)
    require(at(i - 1) == static_cast<long>(i), "a huge broadcast is wrong");
}

int groups_of_this_host() {
  std::ifstream table("/proc/net/igmp");
  int count = 0;
  // 239.192.0.0/14, as the kernel prints it.
  for (std::string word; table >> word;)
    count += word.size() == 8 && word.ends_with("EF") && word[4] == 'C' ? 1 : 0;
  return count;
}

/// The ranks of MPI_COMM_WORLD but one.
MPI_Comm without(int rank) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank_in(MPI_COMM_WORLD) == rank ? MPI_UNDEFINED : 0, 0, &comm);
  return comm;
}

// With VERBCAST_MPI_GROUPS=2, on three hosts. Rank 0 is in every communicator.
void scarce_groups() {
  for (const int absent : {-1, 1, 1, 2}) {
    MPI_Comm comm = without(absent);
    if (comm == MPI_COMM_NULL) continue;
    broadcast(10, 0, comm);
    MPI_Comm_free(&comm);
  }
  require(rank_in(MPI_COMM_WORLD) != 0 || groups_of_this_host() == 2, "the cap does not hold");
}

// On four hosts with slow links. Only a call that makes all wait anyway may form the group.
void a_part_of_the_hosts() {
  MPI_Comm comm = without(3);
  if (comm == MPI_COMM_NULL) return;
  broadcast(20'000, 0, comm);
  MPI_Barrier(comm);
  require(groups_of_this_host() == 1, "a group was formed for one small call");
  for (int call = 0; call < 20; ++call) broadcast(100'000, 0, comm);
  require(groups_of_this_host() == 1, "a group was formed in a broadcast that may be eager");
  MPI_Barrier(comm);
  require(groups_of_this_host() == 2, "no group was formed in the barrier");
  broadcast(100'000, 0, comm);
  MPI_Comm_free(&comm);
}

// The test throttles multicast between "ready" and "throttled".
void multicast_slows() {
  broadcast(100'000);
  MPI_Barrier(MPI_COMM_WORLD);
  signal("ready");
  await("throttled");
  for (int call = 0; call < 40; ++call) {
    broadcast(100'000, 1);
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

// The test makes the network lose packets.
void root_computes() {
  cpu_set_t one{};
  CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
  require(sched_setaffinity(0, sizeof one, &one) == 0, "cannot bind to a core");
  broadcast(1);
  broadcast(500'000);
  signal("done" + std::to_string(rank_in(MPI_COMM_WORLD)));
  for (int rank = 1; rank_in(MPI_COMM_WORLD) == 0 && rank < size_of(MPI_COMM_WORLD); ++rank) {
    while (!is_signalled("done" + std::to_string(rank))) {
    }
  }
}

// The last rank is stopped in the middle of the broadcasts, and the test lets it go on.
void one_is_stopped() {
  broadcast(1);
  if (rank_in(MPI_COMM_WORLD) == size_of(MPI_COMM_WORLD) - 1) {
    std::ofstream(setting("SIGNALS") + "/pid") << getpid();
    signal("stopping");
    require(raise(SIGSTOP) == 0, "cannot stop");
  }
  for (int count = 0; count < 8; ++count) broadcast(1 << 20);
}

// The test drops all multicast between "ready" and "cut". It holds unicast back too, until the root
// is on its way into MPI_Recv, so nothing can have arrived while it was in the broadcast.
void multicast_stops() {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  broadcast(1, 0, comm);
  broadcast(1);
  int word = 0;
  MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  signal("ready");
  await("cut");
  broadcast(200'000);
  broadcast(1000, 0, comm);
  if (rank_in(MPI_COMM_WORLD) == 0) {
    signal("blocked");
    for (int rank = 1; rank < size_of(MPI_COMM_WORLD); ++rank)
      MPI_Recv(&word, 1, MPI_INT, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  } else {
    MPI_Send(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
  }
  random_mix(MPI_COMM_WORLD, 5, 19);
  // This root has yet to find out, and frees the communicator with its data still in the ring.
  broadcast(50'000, size_of(comm) - 1, comm);
  MPI_Comm_free(&comm);
}

void short_lived() {
  for (int round = 0; round < 40; ++round) {
    MPI_Comm comm = MPI_COMM_NULL;
    if (round % 2 == 0) MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    if (round % 2 == 1) MPI_Comm_split(MPI_COMM_WORLD, 0, -rank_in(MPI_COMM_WORLD), &comm);
    broadcast(20'000, 0, comm);
    MPI_Comm_free(&comm);
  }
  require(groups_of_this_host() == 1, "communicators of the same processes share no group");
}

void large_with_gaps() {
  constexpr int blocks = 1040;
  constexpr int block = 1 << 16;
  std::vector<char> data(std::size_t{blocks} * (block + 1),
                         static_cast<char>(rank_in(MPI_COMM_WORLD)));
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_vector(blocks, block, block + 1, MPI_CHAR, &type);
  MPI_Type_commit(&type);
  MPI_Bcast(data.data(), 1, type, 1, MPI_COMM_WORLD);
  MPI_Type_free(&type);
  require(data[data.size() - 2] == 1, "a broadcast with gaps is wrong");
}

// With no other call between them, roots are far ahead of the rest.
void running_ahead() {
  for (int call = 0; call < 600; ++call)
    broadcast(static_cast<std::size_t>(call * call % 9001), call / 250);
}

void freed_with_a_pending_request() {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  broadcast(10, 0, comm);
  const int rank = rank_in(comm);
  int word = rank;
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) MPI_Irecv(&word, 1, MPI_INT, 1, 0, comm, &request);
  if (rank == 1) MPI_Isend(&word, 1, MPI_INT, 0, 0, comm, &request);
  MPI_Comm_free(&comm);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  require(rank != 0 || word == 1, "a message on a freed communicator is lost");
}

void large_counts() {
#if MPI_VERSION >= 4
  const int rank = rank_in(MPI_COMM_WORLD);
  std::array<int, 3> all{rank, rank, rank};
  MPI_Bcast_c(all.data(), 3, MPI_INT, 2, MPI_COMM_WORLD);
  require(all == std::array{2, 2, 2}, "MPI_Bcast_c");
  MPI_Allgather_c(&rank, 1, MPI_INT, all.data(), 1, MPI_INT, MPI_COMM_WORLD);
  require(all == std::array{0, 1, 2}, "MPI_Allgather_c");
  constexpr std::array<MPI_Count, 3> counts{1, 1, 1};
  constexpr std::array<MPI_Aint, 3> places{2, 1, 0};
  MPI_Allgatherv_c(&rank, 1, MPI_INT, all.data(), counts.data(), places.data(), MPI_INT,
                   MPI_COMM_WORLD);
  require(all == std::array{2, 1, 0}, "MPI_Allgatherv_c");
#else
  require(false, "this MPI has no large counts");
#endif
}

// The child runs this same scenario, but without the library.
void spawn() {
  MPI_Comm bridge = MPI_COMM_NULL;
  MPI_Comm_get_parent(&bridge);
  const bool is_child = bridge != MPI_COMM_NULL;
  std::string scenario = "spawn";
  std::array<char*, 2> arguments{scenario.data(), nullptr};
  if (!is_child) {
    MPI_Comm_spawn(std::filesystem::read_symlink("/proc/self/exe").c_str(), arguments.data(), 1,
                   MPI_INFO_NULL, 0, MPI_COMM_WORLD, &bridge, MPI_ERRCODES_IGNORE);
  }
  MPI_Comm merged = MPI_COMM_NULL;
  MPI_Intercomm_merge(bridge, is_child ? 1 : 0, &merged);
  broadcast(10, 0, merged);
  MPI_Comm_free(&merged);
  MPI_Comm_disconnect(&bridge);
}

void gpu_runtime() {
  if (rank_in(MPI_COMM_WORLD) == 1)
    require(dlopen(setting("RUNTIME").c_str(), RTLD_NOW) != nullptr, "cannot load it");
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> names(argv + 1, argv + argc);
  int level = 0;
  MPI_Init_thread(&argc, &argv, names.at(0) == "threads" ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
                  &level);
  std::map<std::string, std::function<void()>> scenarios{
      {"mix",
       [] {
         random_mix(MPI_COMM_WORLD, static_cast<unsigned>(std::stoul(setting("SEED"))),
                    std::stoi(setting("STEPS")));
       }},
      {"broadcast", [] { broadcast(1 << 20); }},
      {"threads", threads},
      {"outstanding_messages", outstanding_messages},
      {"barrier_holds", barrier_holds},
      {"intercommunicator", intercommunicator},
      {"wrong_arguments", wrong_arguments},
      {"huge", huge},
      {"scarce_groups", scarce_groups},
      {"a_part_of_the_hosts", a_part_of_the_hosts},
      {"multicast_slows", multicast_slows},
      {"sizes",
       [] {
         for (const std::size_t size : {4U, 1000U, 20'000U, 300'000U}) broadcast(size);
       }},
      {"root_computes", root_computes},
      {"multicast_stops", multicast_stops},
      {"one_is_stopped", one_is_stopped},
      {"short_lived", short_lived},
      {"large_with_gaps", large_with_gaps},
      {"running_ahead", running_ahead},
      {"freed_with_a_pending_request", freed_with_a_pending_request},
      {"large_counts", large_counts},
      {"spawn", spawn},
      {"gpu_runtime", gpu_runtime}};
  scenarios.insert(liberties().begin(), liberties().end());
  try {
    for (const std::string& name : names) scenarios.at(name)();
  } catch (const std::exception& error) {
    std::cerr << "rank " << rank_in(MPI_COMM_WORLD) << ": " << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  const bool is_first = rank_in(MPI_COMM_WORLD) == 0;
  MPI_Finalize();
  if (is_first) std::cout << "passed\n";
}
