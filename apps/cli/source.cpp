#include "source.hpp"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <system_error>

#include <fmt/core.h>

#include "file_access.hpp"
#include "stop.hpp"

namespace cli {
namespace {

[[noreturn]] void fail_as_changed(const char* how = "") {
  const std::string message = fmt::format("the source changed{} while it was being sent", how);
  throw transfer::FileError(message, message);
}

std::chrono::nanoseconds since_epoch(const timespec& time) noexcept {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// The kernel grants a read lease only while nobody has the file open for writing, or mapped so.
bool is_open_for_writing(int fd) noexcept {
  fcntl(fd, F_SETSIG, SIGURG);  // For a writer that comes meanwhile; SIGIO would end the process.
  if (fcntl(fd, F_SETLEASE, F_RDLCK) < 0) return errno == EAGAIN;
  fcntl(fd, F_SETLEASE, F_UNLCK);
  return false;
}

}  // namespace

// Non-blocking, so that a named pipe with no writer yet does not hold us in open().
Source::Source(const std::string& path)
    : name_(path == "-" ? "the input" : "'" + path + "'"),
      fd_(path == "-" ? STDIN_FILENO : open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (fd_ < 0 || fstat(fd_, &opened_) < 0) fail(errno);
  if (S_ISDIR(opened_.st_mode)) fail(EISDIR);
  if (!S_ISREG(opened_.st_mode) && !S_ISBLK(opened_.st_mode)) return;
  header_.mode = opened_.st_mode & 0777;
  start_ = lseek(fd_, 0, SEEK_CUR);
  // The files of /proc and /sys have no blocks and no disk, and their sizes are made up. A file
  // in memory may have no disk either.
  if (struct statvfs disk{}; S_ISBLK(opened_.st_mode)) {
    header_.size = room_on_device(fd_);
  } else if (opened_.st_blocks > 0 || (fstatvfs(fd_, &disk) == 0 && disk.f_blocks > 0)) {
    header_.size = static_cast<std::uint64_t>(std::max<off_t>(opened_.st_size - start_, 0));
  }
}

std::optional<std::string_view> Source::read() {
  if (header_.size && digest_.size() == 0) in_doubt_ = may_change_unseen();
  const ssize_t got = ::read(fd_, buffer_.data(), buffer_.size());
  if (got < 0 && errno != EINTR && errno != EAGAIN) fail(errno);
  if (got < 0) return std::nullopt;
  const std::string_view chunk(buffer_.data(), static_cast<std::size_t>(got));
  digest_.add(verbcast::as_bytes(chunk));
  if (!header_.size) return chunk;

  check_status();
  if (!chunk.empty()) return chunk;
  if (digest_.size() != header_.size) fail_as_changed();
  if ((in_doubt_ || may_change_unseen()) && !read_again()) return std::nullopt;
  return chunk;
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
  return std::chrono::abs(age) < (opened_.st_ctim.tv_nsec == 0 ? 2000ms : 10ms) ||
         is_open_for_writing(fd_);
}

bool Source::read_again() {
  transfer::Digest again;
  while (again.size() < digest_.size()) {
    if (stop::requested()) return false;
    const ssize_t got =
        pread(fd_, buffer_.data(), buffer_.size(), start_ + static_cast<off_t>(again.size()));
    if (got == 0) break;
    if (got < 0 && errno != EINTR) fail(errno);
    if (got > 0) again.add(verbcast::as_bytes({buffer_.data(), static_cast<std::size_t>(got)}));
  }
  if (again.trailer() != digest_.trailer()) fail_as_changed();
  return true;
}

void Source::fail(int error) const {
  const std::string reason = std::generic_category().message(error);
  throw transfer::FileError(fmt::format("cannot read {}: {}", name_, reason),
                            "cannot read the source: " + reason);
}

}  // namespace cli
