#pragma once

namespace verbcast::detail {

/// For after a call to ISA-L, whose AVX code returns with the upper halves of the vector registers
/// in use. Recent Intel cores would then save and restore those around our SSE instructions, which
/// costs more than the checksum of a packet.
inline void clear_upper_vector_halves() noexcept {
#if defined(__x86_64__) && !defined(__AVX__)
  if (__builtin_cpu_supports("avx")) asm volatile("vzeroupper");
#endif
}

}  // namespace verbcast::detail
