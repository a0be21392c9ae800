// Files of /dev/shm, and their pages.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "runtime/fd.hpp"

namespace verbcast::detail::shm {

inline constexpr const char* folder = "/dev/shm";
inline constexpr std::size_t cache_line = 64;

/// As errno_error(), with the cure.
Error memory_error(std::string_view action, int error = errno);

/// Gives a part of a file its pages now, or returns an errno. To touch a page that the file system
/// cannot supply is SIGBUS, so nothing is read or written before this.
int reserve(int fd, std::size_t offset, std::size_t size) noexcept;

/// It keeps its file alive, and a forked child does not inherit it.
class Mapping {
 public:
  /// Throws Error.
  Mapping(int fd, std::size_t size, bool writable);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  [[nodiscard]] std::byte* data() const noexcept { return bytes_.data(); }
  [[nodiscard]] std::size_t size() const noexcept { return bytes_.size(); }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace verbcast::detail::shm
