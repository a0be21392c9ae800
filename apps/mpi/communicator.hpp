// Which way a communicator's collectives go. Every choice rests on values that are equal at all
// its ranks: bytes, the number of calls, and what the ranks have told each other.
#pragma once

#include <functional>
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

  /// Carries out one collective, and returns which way it went.
  template <typename ByHost, typename ByMulticast>
  Way run(Operation operation, std::size_t bytes, ByHost by_host, ByMulticast by_multicast) {
    std::optional<Way> way = known_way(operation, bytes);
    if (!way) return calibrate(operation, bytes, by_host, by_multicast);
    if (way != Way::multicast) {
      if (way != Way::no_data) by_host();
      return *way;
    }
    return multicast(by_multicast);
  }

 private:
  using ByRelay = std::function<void(Relay&)>;

  std::optional<Way> known_way(Operation operation, std::size_t bytes);
  void set_up();
  Way calibrate(Operation operation, std::size_t bytes, const std::function<void()>& by_host,
                const ByRelay& by_multicast);
  Way multicast(const ByRelay& call);
  void retire();
  static int on_free(MPI_Comm comm, int key, void* value, void* extra);

  MPI_Comm comm_;
  bool always_ = false;
  std::optional<Way> for_good_;  // Why the host MPI has every call.
  std::size_t calls_ = 0;
  std::size_t bytes_ = 0;
  std::optional<Relay> relay_;
  Calibration calibration_;
};

}  // namespace pmpi
