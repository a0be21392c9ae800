#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <string_view>

namespace verbcast::detail {

/// The address of a Unix socket in Linux's abstract namespace. It leaves no file behind, and is
/// seen only within one network namespace.
class AbstractAddress {
 public:
  explicit AbstractAddress(std::string_view name)
      : size_(static_cast<socklen_t>(
            offsetof(sockaddr_un, sun_path) + 1 +
            name.copy(&address_.sun_path[1], sizeof address_.sun_path - 1))) {}

  [[nodiscard]] const sockaddr* get() const noexcept {
    return reinterpret_cast<const sockaddr*>(&address_);
  }
  [[nodiscard]] socklen_t size() const noexcept { return size_; }

 private:
  sockaddr_un address_{AF_UNIX, {}};
  socklen_t size_;
};

}  // namespace verbcast::detail
