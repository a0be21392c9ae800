// Whether multicast wins, found by trying both ways on this very network.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <optional>

#include "host.hpp"
#include "tally.hpp"

namespace pmpi {

/// One verdict for each operation and power of two of bytes. All ranks hold the same.
class Calibration {
 public:
  [[nodiscard]] std::optional<bool>& multicast_wins(Operation operation,
                                                    std::size_t bytes) noexcept;

  /// Collective. Runs the program's own call both ways, several times, which leaves the same result
  /// as once. Returns the time by multicast over that by the host MPI.
  static double race(MPI_Comm comm, const std::function<void()>& by_host,
                     const std::function<void()>& by_multicast);

 private:
  // Up to 64 bytes only latency counts, and from 16 MiB only bandwidth.
  static constexpr std::size_t least_class = 6;
  static constexpr std::size_t greatest_class = 24;

  std::array<std::array<std::optional<bool>, greatest_class + 1>, operation_count> verdicts_{};
};

}  // namespace pmpi
