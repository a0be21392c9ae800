#pragma once

#include <unistd.h>

#include <cerrno>
#include <utility>

namespace verbcast::detail {

/// Owns a file descriptor. The library's long-lived ones are in an Fd, which also survives fork().
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes what a system call returned, which may be -1.
  explicit Descriptor(int fd) noexcept : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    const Descriptor previous(std::exchange(fd_, other.release()));
    return *this;
  }
  /// Leaves errno as it is, so that the failure of an earlier call can still be read.
  ~Descriptor() {
    const int error = errno;
    if (fd_ >= 0) ::close(fd_);
    errno = error;
  }

  explicit operator bool() const noexcept { return fd_ >= 0; }
  [[nodiscard]] int get() const noexcept { return fd_; }
  /// The caller becomes the owner.
  int release() noexcept { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

}  // namespace verbcast::detail
