#include "fabric/verbs/port_roles.hpp"

#include <fcntl.h>
#include <isa-l/crc64.h>

#include <array>

namespace verbcast::detail {
namespace {

/// Returns the lock's type as the kernel leaves it.
short lock_byte(int fd, int command, short type, off_t byte) noexcept {
  flock lock{.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1, .l_pid = 0};
  return fcntl(fd, command, &lock) == 0 ? lock.l_type : short{F_UNLCK};
}

}  // namespace

PortRoles::Mark::Mark(PortRoles& roles, const Gid& mgid, Role role)
    : roles_(roles), byte_(roles.byte_of(mgid, role)) {
  if (roles.own_marks_[byte_]++ == 0) lock_byte(roles.fd_, F_OFD_SETLK, F_RDLCK, byte_);
}

PortRoles::Mark::~Mark() {
  const auto count = roles_.own_marks_.find(byte_);
  if (--count->second > 0) return;
  roles_.own_marks_.erase(count);
  lock_byte(roles_.fd_, F_OFD_SETLK, F_UNLCK, byte_);
}

bool PortRoles::has(const Gid& mgid, Role role) const noexcept {
  const off_t byte = byte_of(mgid, role);
  return own_marks_.contains(byte) || lock_byte(fd_, F_OFD_GETLK, F_WRLCK, byte) != F_UNLCK;
}

off_t PortRoles::byte_of(const Gid& mgid, Role role) const noexcept {
  const std::array both{port_, mgid};
  const std::uint64_t hash = crc64_ecma_refl_base(static_cast<std::uint64_t>(role),
                                                  both.front().bytes.data(), sizeof both);
  return static_cast<off_t>(hash >> 2);
}

}  // namespace verbcast::detail
