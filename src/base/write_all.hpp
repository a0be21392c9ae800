#pragma once

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>

namespace verbcast::detail {

/// Writes to a descriptor that may block or not. Returns 0 or an errno, which is ETIMEDOUT if the
/// descriptor is still full once `gives_up()`. Leaves in `bytes` what was not written.
int write_all(int fd, std::string_view& bytes, auto gives_up) {
  constexpr int poll_ms = 100;  // How soon a change of gives_up() is noticed.
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno != EINTR && errno != EAGAIN) {
      return errno;
    } else if (gives_up()) {
      return ETIMEDOUT;
    } else {
      pollfd writable{fd, POLLOUT, 0};
      poll(&writable, 1, poll_ms);
    }
  }
  return 0;
}

}  // namespace verbcast::detail
