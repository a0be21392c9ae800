// What a collective would cost each way, and so which way it goes.
#pragma once

#include <functional>
#include <vector>

#include "host.hpp"
#include "report.hpp"

namespace pmpi {

/// The time of a broadcast by one path, with a buffer of its own. Its calls are collective over
/// `comm`.
class Trial {
 public:
  using Broadcast = std::function<void(std::span<std::byte>)>;

  /// Broadcasts twice or more, from 64 KiB up to a size at which the rate counts and not the
  /// latency.
  Trial(Handle comm, Broadcast broadcast);
  static Trial of_host(Handle comm);

  /// Delays only ever add, so the least time stands.
  void repeat();
  [[nodiscard]] double seconds_per_byte() const noexcept {
    return time_.count() / static_cast<double>(buffer_.size());
  }

 private:
  Handle comm_;
  Broadcast broadcast_;
  std::vector<std::byte> buffer_;
  Seconds time_ = Seconds::max();
};

/// It rests on a trial each way, and is the same at all ranks. Times that are measured vary, so
/// choices depend on them only in coarse steps.
class CostModel {
 public:
  /// Collective over the trials' communicator, which spans `nodes`.
  static CostModel compare(Trial by_host, Trial by_multicast, std::size_t nodes);

  [[nodiscard]] bool multicast_wins(std::size_t nodes) const noexcept;
  /// Below this, the fixed cost of a call by multicast is more than it saves.
  [[nodiscard]] std::size_t min_bytes() const noexcept;
  /// The least that a call must have, with `bytes` counting all blocks of an allgather.
  [[nodiscard]] std::size_t min_bytes(Operation operation, std::size_t nodes,
                                      bool shares_nodes) const noexcept;
  [[nodiscard]] Seconds host_time(Operation operation, std::size_t bytes,
                                  std::size_t nodes) const noexcept;
  [[nodiscard]] Seconds saving(Operation operation, std::size_t bytes,
                               std::size_t nodes) const noexcept;

  /// In bits a second; 0 before the trial.
  [[nodiscard]] double multicast_rate() const noexcept {
    return multicast_ > 0 ? 8 / multicast_ : 0;
  }
  [[nodiscard]] double host_rate() const noexcept { return host_ > 0 ? 8 / host_ : 0; }

 private:
  /// The host MPI's time over that of multicast.
  [[nodiscard]] double advantage(std::size_t nodes) const noexcept;

  double multicast_ = 0;  // Seconds for each byte.
  double host_ = 0;
  std::size_t nodes_ = 0;
};

}  // namespace pmpi
