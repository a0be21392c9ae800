#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string_view>
#include <utility>

#include "base/descriptor.hpp"
#include "base/errors.hpp"
#include "runtime/fork.hpp"

namespace verbcast::detail {

/// A Descriptor that is closed in a forked child.
class Fd {
 public:
  /// `open` returns a close-on-exec descriptor, or -1 and errno.
  template <typename Open>
  Fd(std::string_view action, Open open) {
    const auto lock = hold_off_fork();
    owned_ = Descriptor(open());
    if (!owned_) throw errno_error(action);
    listed_ = CloseInChild(owned_.get());
  }
  Fd(Fd&&) noexcept = default;
  Fd& operator=(Fd&&) = delete;

  ~Fd() {
    // In a child the number is closed already, and may have a new meaning.
    if (get() < 0) {
      owned_.release();
      return;
    }
    const auto lock = hold_off_fork();
    listed_ = {};
    owned_ = {};
  }

  [[nodiscard]] int get() const noexcept { return listed_.fd(); }

 private:
  Descriptor owned_;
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
