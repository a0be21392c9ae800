// Tells the processes of a host in which roles the others are in a group.
#pragma once

#include <sys/types.h>

#include <map>

#include <verbcast/options.hpp>

namespace verbcast::detail {

/// A membership holds a shared lock on one byte of librdmacm's device file. Every user can open
/// that file, and the kernel lets go for a process that dies.
class PortRoles {
 public:
  /// `fd` is that file, opened for this object alone.
  PortRoles(int fd, const Gid& port) noexcept : fd_(fd), port_(port) {}

  class Mark {
   public:
    Mark(PortRoles& roles, const Gid& mgid, Role role);
    Mark(const Mark&) = delete;
    Mark& operator=(const Mark&) = delete;
    ~Mark();

   private:
    PortRoles& roles_;
    off_t byte_;
  };

  /// Whether anybody on this host has such a Mark.
  [[nodiscard]] bool has(const Gid& mgid, Role role) const noexcept;

 private:
  [[nodiscard]] off_t byte_of(const Gid& mgid, Role role) const noexcept;

  int fd_;
  Gid port_;
  std::map<off_t, std::size_t> own_marks_;  // The kernel neither counts nor shows our own locks.
};

}  // namespace verbcast::detail
