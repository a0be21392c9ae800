// The small means by which checks ask the system, and write commands for it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"

namespace cli::doctor {

/// Of a file in /proc or /sys. Empty if it cannot be read.
std::string first_line(const std::filesystem::path& file);
/// In the order of their names. Empty if it cannot be read.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);
std::string error_text(int error);

/// As one word for a shell, with no control character in it. An interface's name may hold any byte
/// but a slash, a colon or white space.
std::string shell_word(std::string_view text);

/// These two throw std::system_error.
verbcast::detail::Descriptor open_udp_socket(int family);
void set_socket_option(int socket, int level, int option, int value);

}  // namespace cli::doctor
