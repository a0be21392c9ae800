// The small means by which checks ask the system, and write commands for it.
#pragma once

#include <string>
#include <string_view>

#include "base/descriptor.hpp"
#include "base/sysfs.hpp"

namespace cli::doctor {

using verbcast::detail::entries_of;
using verbcast::detail::first_line;

std::string error_text(int error);

/// As one word for a shell, with no control character in it. An interface's name may hold any byte
/// but a slash, a colon or white space.
std::string shell_word(std::string_view text);

/// These two throw std::system_error.
verbcast::detail::Descriptor open_udp_socket(int family);
void set_socket_option(int socket, int level, int option, int value);

}  // namespace cli::doctor
