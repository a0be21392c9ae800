// Counts this thread's allocations, the library's among them.
#include <cstdlib>
#include <new>

#include "conformance/fixture.hpp"

namespace {
thread_local std::size_t count = 0;
}

std::size_t verbcast::test::allocations() noexcept { return count; }

// NOLINTBEGIN(*-no-malloc,readability-inconsistent-declaration-parameter-name)
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++count;
  return std::malloc(size);
}

void* operator new(std::size_t size) {
  if (void* const memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
// NOLINTEND(*-no-malloc,readability-inconsistent-declaration-parameter-name)
