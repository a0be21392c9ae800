// What holds for this whole process: its settings, and what it has loaded.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace pmpi {

/// Where ranks differ, the later one holds.
enum class Mode : std::uint8_t { automatic, always, never };

struct Settings {
  Mode mode = Mode::automatic;
  bool report = false;
  int max_groups = 16;
  int timeout_ms = 3000;
  std::string interface;  ///< Empty if none is named.
};

/// From the environment. A value that cannot be read is said so, and turns multicast off.
const Settings& settings();

/// Of its name. It is not negative.
long long hash_of_node();

/// If so, any buffer may be a device's.
bool gpu_runtime_is_loaded() noexcept;

/// One line on standard error.
void say(std::string_view line);

}  // namespace pmpi
