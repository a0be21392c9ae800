// What an agent does for `verbcast doctor --hosts`.
#pragma once

#include "../launch/agent.hpp"

namespace cli::doctor {

/// Sends the launcher this host's findings. Then it probes the other hosts, and sends what it has
/// heard of them.
void examine_for_launcher(const Json& order, launch::Launcher& launcher);

}  // namespace cli::doctor
