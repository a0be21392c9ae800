#include "transfer/receive/destination.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <random>

#include <fmt/core.h>

#include "base/write_all.hpp"
#include "transfer/file_access.hpp"
#include "transfer/receive/output_name.hpp"

namespace verbcast::transfer {
namespace {

using detail::Descriptor;

constexpr const char* in_use = "the device is mounted, or in use in another way";

bool is_same_file(int fd, const struct stat& file) noexcept {
  struct stat status{};
  return fstat(fd, &status) == 0 && status.st_dev == file.st_dev && status.st_ino == file.st_ino;
}

std::string without_trailing_slashes(const std::string& path) {
  const std::size_t last = path.find_last_not_of('/');
  return last == std::string::npos ? path : path.substr(0, last + 1);
}

}  // namespace

Destination::Destination(const std::string& path, const FileReceiverOptions& options)
    : options_(options),
      given_(without_trailing_slashes(path)),
      name_(path == "-" ? "the output" : "'" + path + "'") {
  const OutputName output = resolve_output(given_);
  if (output.descriptor) {
    open_descriptor(*output.descriptor, output.path);
    return;
  }
  struct stat status{};
  const bool exists = stat((options.mirror ? given_ : path).c_str(), &status) == 0;
  if (!exists && errno != ENOENT) fail(errno);
  on_disk_ = !exists || S_ISREG(status.st_mode) || S_ISBLK(status.st_mode);
  existing_ = status.st_mode;
  if (exists && !S_ISREG(existing_) && !S_ISDIR(existing_)) {
    if (options.dry_run) return;
    // Exclusive, so that nobody mounts a device while it is being written either.
    file_ = Descriptor(open(given_.c_str(), O_WRONLY | O_CLOEXEC | (on_disk_ ? O_EXCL : 0)));
    if (!file_ && errno == EBUSY && on_disk_) refuse(in_use);
    if (!file_) fail(errno);
    return;
  }
  target_ = output.path;
  if (path.empty()) fail(ENOENT);
  if (!exists && path != given_ && !options.mirror) existing_ = S_IFDIR;  // A slash asks for one.
  // A mirror that is up to date needs no right to write.
  if ((exists && S_ISDIR(existing_)) || options.mirror || options.dry_run) return;
  if (const char* const reason = why_irreplaceable(target_)) refuse(reason);
  open_temporary(0600);  // Only to fail now, if the folder takes no file.
}

// The descriptor itself, which has the offset and the O_APPEND that its owner chose. Opening its
// name would give neither, so that is only for one that another process did not hand down.
void Destination::open_descriptor(int number, const std::filesystem::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0 && !is_same_file(number, status)) {
    file_ = Descriptor(
        open(path.c_str(), O_WRONLY | O_CLOEXEC | (S_ISREG(status.st_mode) ? O_APPEND : 0)));
  } else if (fcntl(number, F_GETFD) != 0 || (fcntl(number, F_GETFL) & O_ACCMODE) == O_RDONLY) {
    fail(EBADF);  // With FD_CLOEXEC it is one of our own, which has taken a free number.
  } else {
    file_ = Descriptor(fcntl(number, F_DUPFD_CLOEXEC, 0));
  }
  if (!file_ || fstat(file_.get(), &status) < 0) fail(errno);
  standard_output_ = is_same_file(STDOUT_FILENO, status);
  on_disk_ = S_ISREG(status.st_mode) || S_ISBLK(status.st_mode);
  if (S_ISBLK(status.st_mode) && device_is_in_use(file_.get())) refuse(in_use);
}

// A file without a name leaves nothing behind, however we end. Not every file system has them, and
// it takes /proc to name one.
void Destination::open_temporary(mode_t mode) {
  discard();
  file_ = Descriptor(open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
  if (file_ && access(path_of_descriptor(file_.get()).c_str(), F_OK) == 0) return;
  discard();
  temporary_ = temporary_name();
  file_ = Descriptor(open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
  if (!file_) fail(errno);
}

void Destination::discard() noexcept {
  if (!temporary_.empty()) unlink(temporary_.c_str());
  temporary_.clear();
  file_ = {};
}

std::string Destination::temporary_name() const {
  std::random_device random;
  return target_.parent_path() / fmt::format(".verbcast-{:08x}{:08x}", random(), random());
}

void Destination::require_to_take(Offer::Kind kind) const {
  if (kind == Offer::Kind::folder && (is_direct() || S_ISREG(existing_)))
    refuse("the source is a folder, and this is not");
  if (kind != Offer::Kind::folder && S_ISDIR(existing_))
    refuse("it is a folder, and the source is one file; give the name that the file is to have");
  if (options_.dry_run && (is_direct() || kind == Offer::Kind::pipe))
    refuse("a dry run needs files at both ends");
}

void Destination::begin(std::optional<std::uint64_t> size) {
  // The kernel applies the umask or the folder's default ACL, as for any new file. A file that
  // replaces another stays private until commit().
  std::error_code error;
  if (!is_direct() && options_.mirror)
    std::filesystem::create_directories(target_.parent_path(), error);
  if (error) fail(error.value());
  if (!is_direct()) open_temporary(access(target_.c_str(), F_OK) < 0 ? 0666 : 0600);
  if (on_disk_ && size) require_room(*size);
}

void Destination::require_room(std::uint64_t size) const {
  struct stat status{};
  if (fstat(file_.get(), &status) < 0) fail(errno);
  if (S_ISBLK(status.st_mode)) {
    if (const std::uint64_t room = room_on_device(file_.get()); size > room)
      refuse(fmt::format("the device has room for {} bytes, and the file has {}", room, size));
    return;
  }
  struct statvfs disk{};
  if (fstatvfs(file_.get(), &disk) < 0 || disk.f_blocks == 0) return;
  const bool appends = (fcntl(file_.get(), F_GETFL) & O_APPEND) != 0;
  const auto overwritten = static_cast<std::uint64_t>(
      appends ? 0 : std::max<off_t>(status.st_size - lseek(file_.get(), 0, SEEK_CUR), 0));
  // Not f_bfree, which counts the reserve that keeps a full system working.
  if (size > overwritten + (std::uint64_t{disk.f_bavail} * disk.f_frsize)) fail(ENOSPC);
}

void Destination::write(Bytes bytes) {
  std::string_view rest = as_text(bytes);
  const int error = detail::write_all(file_.get(), rest, [this] { return is_stopped(); });
  if (error != 0) fail(error);
  // So that the disk works during the transfer, and commit() has little left to wait for.
  constexpr std::uint64_t worth_flushing = std::uint64_t{4} << 20;
  written_ += bytes.size();
  if (!on_disk_ || written_ - flushed_ < worth_flushing) return;
  sync_file_range(file_.get(), static_cast<off_t>(flushed_), 0, SYNC_FILE_RANGE_WRITE);
  flushed_ = written_;
}

std::vector<std::string> Destination::commit() {
  std::vector<std::string> warnings;
  struct stat old{};
  if (!target_.empty() && stat(target_.c_str(), &old) == 0 && S_ISREG(old.st_mode)) {
    for (const std::string& lost : inherit_access(file_.get(), target_, old))
      warnings.push_back(fmt::format("{} cannot keep its {}", name_, lost));
  }
  if (on_disk_ && fsync(file_.get()) < 0 && errno != EINVAL) fail(errno);
  if (target_.empty()) return warnings;
  if (temporary_.empty()) {
    std::string name = temporary_name();
    if (linkat(AT_FDCWD, path_of_descriptor(file_.get()).c_str(), AT_FDCWD, name.c_str(),
               AT_SYMLINK_FOLLOW) < 0)
      fail(errno);
    temporary_ = std::move(name);
  }
  if (rename(temporary_.c_str(), target_.c_str()) < 0) fail(errno);
  temporary_.clear();
  if (const int error = sync_folder(target_.parent_path(), file_.get())) fail(error);
  return warnings;
}

bool Destination::is_stopped() const { return options_.keep_going && !options_.keep_going(); }

void Destination::fail(int error) const {
  if ((error == EINTR || error == ETIMEDOUT) && is_stopped())
    throw FileError("nothing reads " + name_, "", Status::queue_full);
  refuse(std::generic_category().message(error));
}

void Destination::refuse(const std::string& reason) const {
  throw FileError(fmt::format("cannot write {}: {}", name_, reason), reason);
}

}  // namespace verbcast::transfer
