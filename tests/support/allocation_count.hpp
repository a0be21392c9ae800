#pragma once

#include <cstddef>

namespace verbcast::test {

/// How often this thread has called operator new, in the library too.
std::size_t allocations() noexcept;

}  // namespace verbcast::test
