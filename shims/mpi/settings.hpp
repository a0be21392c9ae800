// This process's settings, from its environment, and its messages.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pmpi {

/// Where ranks differ, the later one holds.
enum class Mode : std::uint8_t { automatic, always, never };

struct Settings {
  Mode mode = Mode::automatic;
  std::optional<std::uint32_t> min_bytes;
  std::uint32_t max_groups = 16;
  std::uint32_t timeout_ms = 3000;
  std::string interface;  ///< Empty if none is named.
  std::string abi;        ///< Of an MPI that is not recognised.
  bool report = false;
  std::string report_file;
  std::vector<std::string> complaints;  ///< About values that were not understood.
};

const Settings& settings();

/// One line on standard error.
void say(std::string_view line);

}  // namespace pmpi
