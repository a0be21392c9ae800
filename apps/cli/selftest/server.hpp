// The other hosts' side of a selftest.
#pragma once

#include "../command_line.hpp"

namespace cli::selftest {

/// Answers on `home` until a stop.
Exit serve(const CommonArguments& arguments, const verbcast::Group& home);

}  // namespace cli::selftest
