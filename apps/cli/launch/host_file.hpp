// Host files, as they are written for MPI, for batch systems, and by hand.
#pragma once

#include <string>

#include "host_list.hpp"

namespace cli::launch {

/// Throws Error (invalid_argument), which names the file and the line; also if it has no host.
void read_host_file(const std::string& path, HostList& hosts);

}  // namespace cli::launch
