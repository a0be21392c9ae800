// A real sender and two real receivers, with the fuzzer as their programs, clock and network.
#pragma once

#include "fuzz.hpp"

namespace verbcast::fuzz {

/// Who gets forged packets, besides lost and repeated ones.
enum class Victim : std::uint8_t { sender, receiver };

void run_stream(Input input, Victim victim);

}  // namespace verbcast::fuzz
