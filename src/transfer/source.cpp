#include "transfer/source.hpp"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <chrono>
#include <system_error>
#include <utility>

#include <fmt/core.h>

#include "transfer/file_access.hpp"

namespace verbcast::transfer {
namespace {

[[noreturn]] void fail_as_changed(const char* how = "") {
  const std::string message = fmt::format("the source changed{} while it was being sent", how);
  throw FileError(message, message);
}

std::chrono::nanoseconds since_epoch(const timespec& time) noexcept {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

// Non-blocking, so that a named pipe with no writer yet does not hold us in open().
Source::Source(const std::string& path, WriterTest has_writer, const StopSource& stop)
    : name_(path == "-" ? "the input" : "'" + path + "'"),
      has_writer_(has_writer),
      stop_(stop),
      file_(path == "-" ? -1 : open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)),
      fd_(path == "-" ? STDIN_FILENO : file_.get()) {
  if (fd_ < 0 || fstat(fd_, &opened_) < 0) fail(errno);
  if (S_ISDIR(opened_.st_mode)) fail(EISDIR);
  if (!S_ISREG(opened_.st_mode) && !S_ISBLK(opened_.st_mode)) return;
  offer_.mode = opened_.st_mode & 0777;
  start_ = lseek(fd_, 0, SEEK_CUR);
  // The files of /proc and /sys have no blocks and no disk, and their sizes are made up. A file
  // in memory may have no disk either.
  if (struct statvfs disk{}; S_ISBLK(opened_.st_mode)) {
    offer_.size = room_on_device(fd_);
  } else if (opened_.st_blocks > 0 || (fstatvfs(fd_, &disk) == 0 && disk.f_blocks > 0)) {
    offer_.size = static_cast<std::uint64_t>(std::max<off_t>(opened_.st_size - start_, 0));
  }
}

std::optional<Chunk> Source::read(std::span<std::byte> room) {
  if (!offer_.known_size()) {
    const ssize_t got = ::read(fd_, room.data(), room.size());
    if (got < 0 && errno != EINTR && errno != EAGAIN) fail(errno);
    if (got < 0) return std::nullopt;
    const Chunk chunk = Chunk::of(room.first(static_cast<std::size_t>(got)), digest_.size());
    if (got > 0) digest_.add(chunk);
    return chunk;
  }
  if (digest_.size() == 0) in_doubt_ = may_change_unseen();
  const Chunk chunk = read_file(room, digest_);
  check_status();
  if (!chunk.bytes.empty()) return chunk;
  if (digest_.size() != offer_.size || first_reading_.value_or(digest_.end()) != digest_.end())
    fail_as_changed();
  if (!first_reading_ && (in_doubt_ || may_change_unseen()) && !read_again(room))
    return std::nullopt;
  return chunk;
}

Chunk Source::read_file(std::span<std::byte> room, Digest& digest) {
  std::size_t size = 0;
  for (ssize_t got = -1; got != 0 && size < room.size();) {
    got = ::read(fd_, &room[size], room.size() - size);
    if (got < 0 && errno != EINTR) fail(errno);
    size += static_cast<std::size_t>(std::max<ssize_t>(got, 0));
  }
  const Chunk chunk = Chunk::of(room.first(size), digest.size());
  if (size > 0) digest.add(chunk);
  return chunk;
}

void Source::rewind() {
  first_reading_ = std::exchange(digest_, {}).end();
  lseek(fd_, start_, SEEK_SET);
}

void Source::check_status() {
  struct stat now{};
  if (fstat(fd_, &now) < 0) fail(errno);
  if (now.st_size != opened_.st_size) fail_as_changed(" its size");
  if (since_epoch(now.st_mtim) != since_epoch(opened_.st_mtim)) fail_as_changed();
  // A writer may have put the old time back. But a new name or mode looks the same, and is
  // harmless.
  in_doubt_ = in_doubt_ || since_epoch(now.st_ctim) != since_epoch(opened_.st_ctim);
}

// Stores to a mapping leave no trace, nor does a file system's work on its device. Nor does a write
// in the same tick of the file's clock as the last one.
bool Source::may_change_unseen() const {
  using namespace std::chrono_literals;
  if (S_ISBLK(opened_.st_mode)) return device_is_in_use(fd_);
  const auto age =
      std::chrono::system_clock::now().time_since_epoch() - since_epoch(opened_.st_ctim);
  return std::chrono::abs(age) < (opened_.st_ctim.tv_nsec == 0 ? 2000ms : 10ms) || has_writer_(fd_);
}

bool Source::read_again(std::span<std::byte> room) {
  Digest again;
  lseek(fd_, start_, SEEK_SET);
  while (again.size() < digest_.size()) {
    if (stop_.requested()) return false;
    if (read_file(room, again).bytes.empty()) break;
  }
  if (again.end() != digest_.end()) fail_as_changed();
  return true;
}

void Source::fail(int error) const {
  const std::string reason = std::generic_category().message(error);
  throw FileError(fmt::format("cannot read {}: {}", name_, reason),
                  "cannot read the source: " + reason);
}

}  // namespace verbcast::transfer
