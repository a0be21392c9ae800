// libibumad, reached as the rest of rdma-core is. It has a table of its own because it is a package
// of its own, which most hosts can do without.
#pragma once

#include <infiniband/umad.h>

namespace verbcast::detail {

// clang-format off
#define VERBCAST_UMAD_FUNCTIONS(X) \
  X(umad_get_port) X(umad_release_port) X(umad_open_port) X(umad_close_port) X(umad_get_fd) \
  X(umad_register) X(umad_size) X(umad_send) X(umad_poll) X(umad_recv)
// clang-format on

struct Umad {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name to declare
#define VERBCAST_DECLARE(name) decltype(&::name) name = nullptr;
  VERBCAST_UMAD_FUNCTIONS(VERBCAST_DECLARE)
#undef VERBCAST_DECLARE
};

/// Throws Error if the kernel offers no management datagrams, or libibumad is not installed.
const Umad& load_umad();
/// Puts `table` in the place of libibumad; null puts the real one back.
void replace_umad(const Umad* table) noexcept;

}  // namespace verbcast::detail
