// Reading what the kernel shows as files.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace verbcast::detail {

/// Of a file in /proc or /sys. Empty if it cannot be read.
std::string first_line(const std::filesystem::path& file);
/// In the order of their names. Empty if it cannot be read.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);

}  // namespace verbcast::detail
