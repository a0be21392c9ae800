#pragma once

#include <cstddef>

namespace verbcast::test {

/// How often this thread has called operator new, in the library too.
std::size_t allocations() noexcept;
/// From now on, operator new fails for more than `size` bytes, on every thread.
void limit_allocations(std::size_t size) noexcept;

}  // namespace verbcast::test
