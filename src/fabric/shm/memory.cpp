#include "fabric/shm/memory.hpp"

#include <sys/mman.h>

namespace verbcast::detail::shm {

Error memory_error(std::string_view action, int error) {
  const bool full = error == ENOSPC;
  return make_error(full ? Status::no_resources : status_of_errno(error),
                    "cannot {} in {}: {}; {}, or use the udp fabric", action, folder,
                    errno_text(error),
                    full ? "make room there" : "the shm fabric needs a writable tmpfs there");
}

int reserve(int fd, std::size_t offset, std::size_t size) noexcept {
  while (fallocate(fd, 0, static_cast<off_t>(offset), static_cast<off_t>(size)) < 0) {
    if (errno != EINTR) return errno;
  }
  return 0;
}

Mapping::Mapping(int fd, std::size_t size, bool writable) {
  const auto lock = hold_off_fork();
  void* const memory =
      mmap(nullptr, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);
  if (memory == MAP_FAILED) throw errno_error("map shared memory");
  madvise(memory, size, MADV_DONTFORK);
  // A core dump would read every page, and so take those that were never reserved.
  madvise(memory, size, MADV_DONTDUMP);
  bytes_ = {static_cast<std::byte*>(memory), size};
}

Mapping::~Mapping() { munmap(bytes_.data(), bytes_.size()); }

}  // namespace verbcast::detail::shm
