#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace cli {

/// "64.0 MiB"
std::string in_units(std::uint64_t bytes);

/// A progress bar on standard error, if that is a terminal; and the time taken.
class Meter {
 public:
  Meter(std::optional<std::uint64_t> total, bool wanted);
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter() { clear(); }

  void show(std::uint64_t done);
  /// For a total that changes.
  void show(std::uint64_t done, std::optional<std::uint64_t> total) {
    total_ = total;
    show(done);
  }
  /// Before anything else is written there.
  void clear();
  [[nodiscard]] double seconds() const noexcept;
  /// "64.0 MiB in 5.81 s (92.4 Mbit/s)"
  [[nodiscard]] std::string summary(std::uint64_t done) const;

 private:
  using Clock = std::chrono::steady_clock;

  std::optional<std::uint64_t> total_;
  bool visible_;
  bool drawn_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_drawn_{};
};

}  // namespace cli
