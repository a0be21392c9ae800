#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>
#include <random>
#include <vector>

#include "scenarios.hpp"

namespace {

using Ints = std::vector<int>;

/// Some way to lay out four ints. Ranks choose their own, so only the signatures agree.
class Layout {
 public:
  explicit Layout(std::mt19937& own) {
    constexpr std::array backwards{3, 2, 1, 0};
    MPI_Datatype inner = MPI_DATATYPE_NULL;
    switch (own() % 7) {
      case 0: MPI_Type_contiguous(4, MPI_INT, &type); break;
      case 1: MPI_Type_vector(2, 2, 3, MPI_INT, &type); break;
      case 2: MPI_Type_create_indexed_block(4, 1, backwards.data(), MPI_INT, &type); break;
      case 3:
        MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &inner);
        MPI_Type_contiguous(4, inner, &type);
        MPI_Type_free(&inner);
        break;
      case 4: MPI_Type_contiguous(2, MPI_2INT, &type); break;
      default: per_unit = 4; return;
    }
    MPI_Type_commit(&type);
  }
  Layout(const Layout&) = delete;
  Layout& operator=(const Layout&) = delete;
  ~Layout() {
    if (type != MPI_INT) MPI_Type_free(&type);
  }

  MPI_Datatype type = MPI_INT;
  int per_unit = 1;  // Elements of `type` in four ints.
};

// Both MPIs fail on some collectives whose ranks lay the same data out differently. So layouts
// differ only where the calls are sure to be ours, and the plain MPI is given nothing but ints.
bool calls_are_ours(MPI_Comm comm) {
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  const bool spans_nodes = size_of(node) < size_of(comm);
  MPI_Comm_free(&node);
  return spans_nodes && secure_getenv("SAME_LAYOUTS") == nullptr;
}

bool is_main_thread() {
  int is_main = 0;
  MPI_Is_thread_main(&is_main);
  return is_main != 0;
}

void copy(const void* from, int from_count, MPI_Datatype from_type, void* to, int count,
          MPI_Datatype type) {
  const std::size_t room = 16 * static_cast<std::size_t>(from_count) + 1;
  std::vector<char> packed(room);
  int written = 0;
  int read = 0;
  MPI_Pack(from, from_count, from_type, packed.data(), static_cast<int>(room), &written,
           MPI_COMM_SELF);
  MPI_Unpack(packed.data(), written, &read, to, count, type, MPI_COMM_SELF);
}

class Mix {
 public:
  Mix(MPI_Comm comm, unsigned seed)
      : comm_(comm),
        common_(seed),
        own_(seed + 1 + static_cast<unsigned>(rank_in(comm))),
        ours_(calls_are_ours(comm)),
        layouts_(ours_ ? own_() : seed) {
    broadcast(1, 0, comm);  // Open MPI 5 waits for all ranks in a communicator's first.
  }

  void step() {
    switch (common_() % 11) {
      case 0: return require(MPI_Barrier(comm_) == MPI_SUCCESS, "a barrier failed");
      case 1:
      case 2: return allgather(false);
      case 3:
      case 4: return allgather(true);
      // MPICH's own broadcasts within a node do wait, now and then.
      case 5: return ours_ ? eager_then_send() : bcast();
      case 6: return ours_ ? crossed() : bcast();
      // Plain Open MPI 5 deadlocks if several threads take these at once.
      case 7: return is_main_thread() ? take_a_liberty() : bcast();
      default: return bcast();
    }
  }

 private:
  int units() {
    return static_cast<int>(common_() %
                            std::array{1U, 3U, 100U, 100U, 1000U, 12'000U}[common_() % 6]);
  }

  /// With room for that many units in any layout.
  Ints noise(int units) {
    Ints values((8 * static_cast<std::size_t>(units)) + 8);
    std::iota(values.begin(), values.end(), static_cast<int>(own_() >> 2));
    return values;
  }

  /// A call that is not taken over.
  void plain_bcast(Ints& values, int count, int root) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Ibcast(values.data(), count, MPI_INT, root, comm_, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }

  // Some rank enters eager broadcasts only once their root has left them.
  void eager_then_send() {
    const int root = static_cast<int>(common_() >> 1) % size_of(comm_);
    const int late = static_cast<int>(common_() >> 1) % size_of(comm_);
    int word = 0;
    if (rank_in(comm_) == late && late != root)
      MPI_Recv(&word, 1, MPI_INT, root, 0, comm_, MPI_STATUS_IGNORE);
    for (auto calls = 1 + (common_() % 4); calls > 0; --calls)
      broadcast(1 + (common_() % 100), root, comm_);
    if (rank_in(comm_) == root && late != root) MPI_Send(&word, 1, MPI_INT, late, 0, comm_);
  }

  // Eager broadcasts on two communicators, which the root alone takes in the other order, and
  // frees in an order of each rank's own.
  void crossed() {
    const int root = static_cast<int>(common_() >> 1) % size_of(comm_);
    std::array<MPI_Comm, 2> comms{};
    for (MPI_Comm& each : comms) MPI_Comm_dup(comm_, &each);
    for (MPI_Comm each : comms) broadcast(1, root, each);
    for (const std::size_t which : rank_in(comm_) == root ? std::array{0U, 1U} : std::array{1U, 0U})
      broadcast(10 + which, root, comms[which]);
    if (own_() % 2 == 0) std::ranges::reverse(comms);
    for (MPI_Comm& each : comms) MPI_Comm_free(&each);
  }

  void take_a_liberty() {
    const int count = 1 + (4 * units());
    const int root = static_cast<int>(common_() >> 1) % size_of(comm_);
    switch (common_() % 3) {
#ifdef OPEN_MPI
      // Its own algorithm for two ranks gets this wrong.
      case 0: return size_of(comm_) != 2 ? aliased_allgather(comm_, count) : bcast();
#endif
      case 1: return crossed_idup(comm_, root, static_cast<std::size_t>(count));
      default: return later_error_handler(comm_, count);
    }
  }

  void bcast() {
    const int count = 4 * units();
    const int root = static_cast<int>(common_() >> 1) % size_of(comm_);
    const Layout layout(layouts_);
    Ints ours = noise(count);
    Ints theirs = ours;
    Ints flat = noise(count);
    copy(ours.data(), count * layout.per_unit, layout.type, flat.data(), 4 * count, MPI_INT);
    plain_bcast(flat, 4 * count, root);
    copy(flat.data(), 4 * count, MPI_INT, theirs.data(), count * layout.per_unit, layout.type);
    // A call with no data is the host MPI's, where one element and none do not match.
    if (layouts_() % 4 == 0 && count > 0) {
      MPI_Aint address = 0;
      MPI_Get_address(ours.data(), &address);
      MPI_Datatype absolute = MPI_DATATYPE_NULL;
      MPI_Type_create_hindexed_block(1, count * layout.per_unit, &address, layout.type, &absolute);
      MPI_Type_commit(&absolute);
      MPI_Bcast(MPI_BOTTOM, 1, absolute, root, comm_);
      MPI_Type_free(&absolute);
    } else {
      MPI_Bcast(ours.data(), count * layout.per_unit, layout.type, root, comm_);
    }
    require(ours == theirs, "a broadcast differs");
  }

  void allgather(bool varying) {
    const Layout sent(layouts_);
    const Layout received(layouts_);
    const bool in_place = common_() % 3 == 0;
    Ints counts(static_cast<std::size_t>(size_of(comm_)), units());
    if (varying) std::ranges::generate(counts, [this] { return units(); });
    const int own_units = counts[static_cast<std::size_t>(rank_in(comm_))];

    std::vector<std::size_t> order(counts.size());
    std::iota(order.begin(), order.end(), 0);
    const bool scattered = own_() % 2 == 0;
    if (scattered) std::ranges::shuffle(order, own_);
    Ints places(counts.size());
    int end = 0;
    for (const std::size_t rank : order) {
      places[rank] = end * received.per_unit;
      end += counts[rank] + (scattered ? 1 : 0);
      counts[rank] *= received.per_unit;
    }

    Ints mine = noise(own_units);
    Ints ours = noise(end);
    Ints theirs = ours;
    MPI_Aint lower = 0;
    MPI_Aint extent = 0;
    MPI_Type_get_extent(received.type, &lower, &extent);
    for (std::size_t rank = 0; rank < counts.size(); ++rank) {
      const int place = varying ? places[rank] : static_cast<int>(rank) * counts[0];
      char* const block = reinterpret_cast<char*>(theirs.data()) + (place * extent);
      const int ints = 4 * counts[rank] / received.per_unit;
      Ints flat = noise(ints);
      if (static_cast<int>(rank) == rank_in(comm_)) {
        copy(in_place ? static_cast<void*>(block) : mine.data(),
             in_place ? counts[rank] : own_units * sent.per_unit,
             in_place ? received.type : sent.type, flat.data(), ints, MPI_INT);
      }
      plain_bcast(flat, ints, static_cast<int>(rank));
      copy(flat.data(), ints, MPI_INT, block, counts[rank], received.type);
    }

    void* const from = in_place ? MPI_IN_PLACE : mine.data();
    const int count = in_place ? 0 : own_units * sent.per_unit;
    MPI_Datatype type = in_place ? MPI_DATATYPE_NULL : sent.type;
    if (varying) {
      MPI_Allgatherv(from, count, type, ours.data(), counts.data(), places.data(), received.type,
                     comm_);
    } else {
      MPI_Allgather(from, count, type, ours.data(), counts[0], received.type, comm_);
    }
    require(ours == theirs, "an allgather differs");
  }

  MPI_Comm comm_;
  std::mt19937 common_;
  std::mt19937 own_;
  bool ours_;
  std::mt19937 layouts_;
};

}  // namespace

void random_mix(MPI_Comm comm, unsigned seed, int steps) {
  std::mt19937 common(seed);
  Mix mix(comm, seed);
  for (int step = 0; step < steps; ++step) {
    mix.step();
    if (steps < 20 || common() % 16 != 0) continue;
    const auto child_seed = static_cast<unsigned>(common());
    MPI_Comm child = MPI_COMM_NULL;
    if (child_seed % 3 == 0) {
      MPI_Comm_dup(comm, &child);
    } else {
      std::mt19937 own(child_seed + static_cast<unsigned>(rank_in(comm)));
      const int colour = own() % 4 == 0 ? 1 : 0;
      MPI_Comm_split(comm, colour, static_cast<int>(own() % 100), &child);
    }
    random_mix(child, child_seed, 8);
    MPI_Comm_free(&child);
  }
}
