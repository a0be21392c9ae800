// What the environment asks for.
#pragma once

#include <verbcast/options.hpp>

namespace standin {

/// What every endpoint starts from. `interface` is empty unless the user chose one, and `hop_limit`
/// is the most that an address handle gets. Throws Error for a bad value.
///
/// Call it before any other use of the core: it keeps the core from loading rdma-core.
const verbcast::EndpointOptions& settings();

}  // namespace standin
