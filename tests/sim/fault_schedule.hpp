// A stream or a team on a feedback tree of random shape, whose members die, pause and return.
#pragma once

#include <cstddef>
#include <cstdint>

namespace verbcast::test {

/// Even seeds run a stream, and odd ones a team. Sizes are spread evenly over their logarithm.
/// Throws std::logic_error for a wrong byte, a hang, or a healthy member that is given up.
void run_fault_schedule(std::uint64_t seed, std::size_t most_members,
                        std::size_t least_members = 3);

}  // namespace verbcast::test
