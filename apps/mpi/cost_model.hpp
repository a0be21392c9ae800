// What a collective would cost each way, and so which way it goes.
#pragma once

#include <functional>

#include "host.hpp"
#include "report.hpp"

namespace pmpi {

/// It rests on one trial broadcast each way, and is the same at all ranks. Times that are measured
/// vary, so choices depend on them only in coarse steps.
class CostModel {
 public:
  using Broadcast = std::function<void(std::span<std::byte>)>;

  /// Collective over `comm`, which spans `nodes`. It takes a few times as long as 64 KiB do.
  static CostModel measure(Handle comm, std::size_t nodes, const Broadcast& by_multicast);

  [[nodiscard]] bool multicast_wins(std::size_t nodes) const noexcept;
  /// Below this, the fixed cost of a call by multicast is more than it saves.
  [[nodiscard]] std::size_t min_bytes() const noexcept;
  /// The least that a call must have, with `bytes` counting all blocks of an allgather.
  [[nodiscard]] std::size_t min_bytes(Operation operation, std::size_t nodes,
                                      bool shares_nodes) const noexcept;
  [[nodiscard]] Seconds host_time(std::size_t bytes, std::size_t nodes) const noexcept;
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
