// What an agent does for `verbcast copy`.
#pragma once

#include "../launch/agent.hpp"

namespace cli::copy {

/// Receives the transfer that `order` describes, and tells the launcher what it has changed. Throws
/// the reason if this host will not have everything.
void receive_copy(const Json& order, launch::Launcher& launcher);

}  // namespace cli::copy
