// Which way a communicator's collectives go. Every choice rests on values that are equal at all
// its ranks: bytes, the number of calls, and what the ranks have told each other.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "calibration.hpp"
#include "relay.hpp"
#include "tally.hpp"

namespace pmpi {

class Communicator {
 public:
  /// Ours for an intracommunicator, until that is freed. The first call for one is collective. Null
  /// after finalize().
  static Communicator* of(MPI_Comm comm);
  /// Drains and ends them all.
  static void finalize();

  explicit Communicator(MPI_Comm comm);

  /// Before the program frees `comm`. MPICH may put off its attributes until a request completes,
  /// and no wait of ours belongs there.
  static void end(MPI_Comm comm);

  /// Carries out one collective, and returns which way it went.
  Way run(Operation operation, std::size_t bytes, auto by_host, auto by_multicast,
          auto needs_a_copy) {
    std::optional<Way> way = known_way(operation, bytes);
    if (way.value_or(Way::multicast) == Way::multicast && must_not_copy(bytes, needs_a_copy))
      way = Way::large_copy;
    if (!way) return calibrate(operation, bytes, by_host, by_multicast);
    if (way == Way::multicast) return multicast(by_multicast);
    if (way != Way::no_data) by_host();
    return *way;
  }

 private:
  using ByRelay = std::function<void(Relay&)>;

  std::optional<Way> known_way(Operation operation, std::size_t bytes);
  bool must_not_copy(std::size_t bytes, const std::function<bool(Relay&)>& needs_a_copy);
  void set_up();
  bool multicast_crawls();
  Way calibrate(Operation operation, std::size_t bytes, const std::function<void()>& by_host,
                const ByRelay& by_multicast);
  Way multicast(const ByRelay& call);
  void retire();
  static int on_free(MPI_Comm comm, int key, void* value, void* extra);

  MPI_Comm comm_;
  bool always_ = false;
  std::optional<Way> for_good_;  // Why the host MPI has every call.
  int wasted_ = 0;               // Teams that its processes have formed, and hardly used.
  std::optional<bool> crawls_;
  std::size_t calls_by_relay_ = 0;
  std::size_t calls_ = 0;
  std::size_t bytes_ = 0;
  std::unique_ptr<Relay> relay_;
  Calibration calibration_;
};

}  // namespace pmpi
