// What the name of an output stands for.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace verbcast::transfer {

struct OutputName {
  /// After every symbolic link, also one whose target does not exist yet.
  std::filesystem::path path{};
  /// For "-", /dev/stderr, /dev/fd/3 and whatever else leads to a process's descriptor. `path` is
  /// then the entry in /proc, and empty for "-".
  std::optional<int> descriptor{};
};

OutputName resolve_output(const std::string& name);

}  // namespace verbcast::transfer
