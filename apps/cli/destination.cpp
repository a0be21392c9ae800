#include "destination.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <csignal>
#include <random>

#include <fmt/core.h>

#include "console.hpp"
#include "stop.hpp"

namespace cli {
namespace {

mode_t mode_of_new_files() noexcept {
  const mode_t mask = umask(0);
  umask(mask);
  return 0666 & ~mask;
}

}  // namespace

Destination::Destination(const std::string& path)
    : name_(path == "-" ? "the output" : "'" + path + "'") {
  // These must come back as errors, so that the sender hears of them.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  struct stat status{};
  const bool standard = is_standard_output(path);
  const bool exists = !standard && stat(path.c_str(), &status) == 0;
  if (standard || (exists && !S_ISREG(status.st_mode))) {
    fd_ = standard ? dup(STDOUT_FILENO) : open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (fd_ < 0) fail(errno);
    return;
  }
  if (!exists && errno != ENOENT) fail(errno);
  target_ = exists ? std::filesystem::canonical(path) : std::filesystem::path(".") / path;
  if (!target_.has_filename()) fail(ENOENT);
  open_temporary();
  // Only root may give a file away, and anyone else's copy is rightly their own.
  if (exists) std::ignore = fchown(fd_, status.st_uid, status.st_gid);
  fchmod(fd_, exists ? status.st_mode & 0777 : mode_of_new_files());
}

Destination::~Destination() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
  close(fd_);
}

bool Destination::is_standard_output(const std::string& path) noexcept {
  return path == "-" || path == "/dev/stdout" || path == "/dev/fd/1" || path == "/proc/self/fd/1";
}

// A file without a name leaves nothing behind, however we end. Not every file system has them, and
// it takes /proc to name one.
void Destination::open_temporary() {
  fd_ = open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
  if (fd_ >= 0 && access(path_of_descriptor().c_str(), F_OK) == 0) return;
  if (fd_ >= 0) close(fd_);
  temporary_ = temporary_name();
  fd_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
  if (fd_ < 0) fail(errno);
}

std::string Destination::path_of_descriptor() const { return fmt::format("/proc/self/fd/{}", fd_); }

std::string Destination::temporary_name() const {
  std::random_device random;
  return target_.parent_path() / fmt::format(".verbcast-{:08x}{:08x}", random(), random());
}

void Destination::expect(std::uint64_t size) {
  struct statvfs disk{};
  if (target_.empty() || fstatvfs(fd_, &disk) < 0 || disk.f_blocks == 0) return;
  if (size / disk.f_frsize > disk.f_bfree) fail(ENOSPC);
}

void Destination::write(verbcast::Bytes bytes) {
  std::string_view rest = verbcast::as_text(bytes);
  const int error = write_all(fd_, rest);
  if (error != 0) fail(error);
  // So that the disk works during the transfer, and commit() has little left to wait for.
  constexpr std::uint64_t worth_flushing = std::uint64_t{4} << 20;
  written_ += bytes.size();
  if (target_.empty() || written_ - flushed_ < worth_flushing) return;
  sync_file_range(fd_, static_cast<off_t>(flushed_), 0, SYNC_FILE_RANGE_WRITE);
  flushed_ = written_;
}

void Destination::commit() {
  if (target_.empty()) return;
  if (fsync(fd_) < 0) fail(errno);
  if (temporary_.empty()) {
    std::string name = temporary_name();
    if (linkat(AT_FDCWD, path_of_descriptor().c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) <
        0)
      fail(errno);
    temporary_ = std::move(name);
  }
  if (rename(temporary_.c_str(), target_.c_str()) < 0) fail(errno);
  temporary_.clear();
}

void Destination::fail(int error) const {
  if (stop::requested() && (error == EINTR || error == ETIMEDOUT))
    throw CutShort("nothing reads " + name_);
  throw std::system_error(error, std::generic_category(), "cannot write " + name_);
}

}  // namespace cli
