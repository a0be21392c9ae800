#pragma once

#include <unistd.h>

#include <utility>

#include "boundary.hpp"

namespace standin {

class Descriptor {
 public:
  /// Takes what a system call returned, and fails with its errno if that is -1.
  explicit Descriptor(int fd) : fd_(fd) { require(fd >= 0, errno); }
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }

  [[nodiscard]] int get() const noexcept { return fd_; }

 private:
  int fd_;
};

}  // namespace standin
