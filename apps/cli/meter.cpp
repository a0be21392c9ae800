#include "meter.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include <fmt/core.h>

namespace cli {

std::string in_units(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  auto value = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGTPE";
  while (value >= 1024) {
    value /= 1024;
    ++unit;
  }
  return fmt::format("{:.1f} {}iB", value, *unit);
}

Meter::Meter(std::optional<std::uint64_t> total, bool wanted)
    : total_(total), visible_(wanted && isatty(STDERR_FILENO) == 1) {}

void Meter::show(std::uint64_t done) {
  if (!visible_ || Clock::now() - last_drawn_ < std::chrono::milliseconds(100)) return;
  last_drawn_ = Clock::now();
  std::string bar;
  if (total_ > 0U) {
    constexpr std::size_t width = 25;
    const double share =
        std::min(1.0, static_cast<double>(done) / static_cast<double>(total_.value_or(1)));
    bar =
        fmt::format("[{:<{}}] {:3.0f}% ", std::string(static_cast<std::size_t>(share * width), '#'),
                    width, share * 100);
  }
  std::fputs(fmt::format("\r{}{}\x1b[K", bar, summary(done)).c_str(), stderr);
  drawn_ = true;
}

void Meter::clear() {
  if (drawn_) std::fputs("\r\x1b[K", stderr);
  drawn_ = false;
}

double Meter::seconds() const noexcept {
  return std::chrono::duration<double>(Clock::now() - start_).count();
}

std::string Meter::summary(std::uint64_t done) const {
  const double elapsed = std::max(seconds(), 1e-6);
  return fmt::format("{} in {:.2f} s ({:.1f} Mbit/s)", in_units(done), elapsed,
                     static_cast<double>(done) * 8 / elapsed / 1e6);
}

}  // namespace cli
