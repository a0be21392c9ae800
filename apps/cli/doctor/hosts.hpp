// `verbcast doctor --hosts`.
#pragma once

#include "../launch/launch_options.hpp"

namespace cli::doctor {

/// Examines every host and this one, and what arrives between them. Throws CutShort at a stop.
Exit examine_hosts(const CommonArguments& arguments, const launch::LaunchOptions& options);

}  // namespace cli::doctor
