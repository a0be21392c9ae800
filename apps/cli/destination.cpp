#include "destination.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "console.hpp"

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
  const bool exists = path != "-" && stat(path.c_str(), &status) == 0;
  if (path == "-" || (exists && !S_ISREG(status.st_mode))) {
    fd_ = path == "-" ? dup(STDOUT_FILENO) : open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (fd_ < 0) fail(errno);
    return;
  }
  if (!exists && errno != ENOENT) fail(errno);
  target_ = exists ? std::filesystem::canonical(path) : std::filesystem::path(path);
  if (!target_.has_filename()) fail(ENOENT);
  std::string pattern = target_.parent_path() / ".verbcast-XXXXXX";
  fd_ = mkostemp(pattern.data(), O_CLOEXEC);
  if (fd_ < 0) fail(errno);
  temporary_ = pattern;
  // Only root may give a file away, and anyone else's copy is rightly their own.
  if (exists) std::ignore = fchown(fd_, status.st_uid, status.st_gid);
  fchmod(fd_, exists ? status.st_mode & 0777 : mode_of_new_files());
}

Destination::~Destination() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
  close(fd_);
}

void Destination::expect(std::uint64_t size) {
  struct statvfs disk{};
  if (temporary_.empty() || fstatvfs(fd_, &disk) < 0 || disk.f_blocks == 0) return;
  if (size / disk.f_frsize > disk.f_bfree) fail(ENOSPC);
}

void Destination::write(verbcast::Bytes bytes) {
  std::string_view rest = verbcast::as_text(bytes);
  const int error = write_all(fd_, rest);
  if (error == ETIMEDOUT) throw std::runtime_error("stopped while nothing reads " + name_);
  if (error != 0) fail(error);
  // So that the disk works during the transfer, and commit() has little left to wait for.
  constexpr std::uint64_t worth_flushing = std::uint64_t{4} << 20;
  written_ += bytes.size();
  if (temporary_.empty() || written_ - flushed_ < worth_flushing) return;
  sync_file_range(fd_, static_cast<off_t>(flushed_), 0, SYNC_FILE_RANGE_WRITE);
  flushed_ = written_;
}

void Destination::commit() {
  if (temporary_.empty()) return;
  if (fsync(fd_) < 0 || rename(temporary_.c_str(), target_.c_str()) < 0) fail(errno);
  temporary_.clear();
}

void Destination::fail(int error) const {
  throw std::system_error(error, std::generic_category(), "cannot write " + name_);
}

}  // namespace cli
