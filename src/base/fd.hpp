#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string_view>
#include <utility>

#include "base/errors.hpp"
#include "base/fork.hpp"

namespace verbcast::detail {

/// Owns a descriptor, which a forked child does not keep.
class Fd {
 public:
  /// `open` returns a close-on-exec descriptor, or -1 and errno.
  template <typename Open>
  Fd(std::string_view action, Open open) {
    const auto lock = hold_off_fork();
    const int fd = open();
    if (fd < 0) throw errno_error(action);
    listed_ = CloseInChild(fd);
  }
  Fd(Fd&&) noexcept = default;
  Fd& operator=(Fd&&) = delete;

  ~Fd() {
    const int fd = get();
    if (fd < 0) return;
    const auto lock = hold_off_fork();
    listed_ = {};
    ::close(fd);
  }

  [[nodiscard]] int get() const noexcept { return listed_.fd(); }

 private:
  CloseInChild listed_;
};

/// Prepares a descriptor that another library opened and will close.
inline CloseInChild adopt_descriptor(int fd) {
  if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) < 0 ||
      fcntl(fd, F_SETFD, FD_CLOEXEC) < 0) {
    throw errno_error("make a descriptor non-blocking");
  }
  return CloseInChild(fd);
}

}  // namespace verbcast::detail
