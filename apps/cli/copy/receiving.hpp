// What an agent does for `verbcast copy`.
#pragma once

#include <algorithm>
#include <chrono>

#include "../launch/agent.hpp"

namespace cli::copy {

/// How long an agent looks for the sender.
inline std::chrono::milliseconds search_time(std::chrono::milliseconds deadline) {
  return std::max<std::chrono::milliseconds>(deadline, std::chrono::seconds(2));
}

/// Receives the transfer that `order` describes, and tells the launcher what it has changed. Throws
/// the reason if this host will not have everything.
void receive_copy(const Json& order, launch::Launcher& launcher);

}  // namespace cli::copy
