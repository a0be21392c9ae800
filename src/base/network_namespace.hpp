#pragma once

#include <sys/stat.h>

namespace verbcast::detail {

/// Identifies the calling thread's network namespace, within which an interface index has its
/// meaning and new sockets live. Zero without /proc.
inline ino_t network_namespace() noexcept {
  struct stat status{};
  return stat("/proc/thread-self/ns/net", &status) == 0 ? status.st_ino : 0;
}

}  // namespace verbcast::detail
