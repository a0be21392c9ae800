#include "transfer/receive/target_tree.hpp"

#include <fcntl.h>

#include "base/random.hpp"

namespace verbcast::transfer {

// The folder that holds a lone file is outside the destination.
bool TargetTree::unlock(int folder) const noexcept {
  const int error = errno;
  struct stat status{};
  const bool is_open = manifest_.is_folder() && fstat(folder, &status) == 0 &&
                       fchmodat(folder, ".", status.st_mode | S_IRWXU, 0) == 0;
  errno = error;
  return is_open;
}

TargetTree::TargetTree(const Manifest& manifest, std::filesystem::path path, std::string shown)
    : manifest_(manifest),
      path_(std::move(path)),
      shown_(std::move(shown)),
      lone_name_(manifest.is_folder() ? "" : path_.filename()) {
  if (!open_root() && errno != ENOENT) fail(0, errno);
}

std::filesystem::path TargetTree::root_path() const {
  return manifest_.is_folder() ? path_ : path_.parent_path();
}

bool TargetTree::open_root() {
  root_ = Descriptor(open(root_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  struct stat status{};
  if (!root_ || fstat(root_.get(), &status) < 0) return false;
  root_mode_ = status.st_mode & ALLPERMS;
  return true;
}

void TargetTree::make_root(bool with_parents) {
  if (root_) return;
  std::error_code error;
  if (with_parents) std::filesystem::create_directories(path_.parent_path(), error);
  if (error) fail(0, error.value());
  const mode_t mode = manifest_[0].mode;
  if (manifest_.is_folder() && mkdir(path_.c_str(), mode | S_IRWXU) < 0 && errno != EEXIST)
    fail(0, errno);
  if (!open_root()) fail(0, errno);
  root_mode_ = mode | (root_mode_ & S_ISGID);
}

// A folder can take only read locks, so each transfer takes one and then looks for another's.
void TargetTree::claim(const std::string& receiver) {
  auto tag = static_cast<std::uint32_t>(hash_of(receiver));
  flock lock{.l_type = F_RDLCK,
             .l_whence = SEEK_SET,
             .l_start = static_cast<off_t>(hash_of(lone_name_, tag) / 4),
             .l_len = 1,
             .l_pid = 0};
  claim_ = open_for_reading(root_.get(), ".");
  const bool is_locked = fcntl(claim_.get(), F_OFD_SETLK, &lock) == 0;
  lock.l_type = F_WRLCK;
  if (!is_locked || fcntl(claim_.get(), F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK) {
    claim_ = {};
    tag = detail::random_value<std::uint32_t>();
  }
  prefix_ = fmt::format("{}{:08x}-", partial_prefix, tag);
}

const char* TargetTree::name(Index index) const noexcept {
  return index == 0 ? lone_name_.c_str() : manifest_.name(index);
}

std::string TargetTree::partial_name(Index index) const {
  return fmt::format("{}{:016x}", prefix_,
                     hash_of(index == 0 ? lone_name_ : manifest_.path(index)));
}

bool TargetTree::is_own_partial(std::string_view name) const noexcept {
  return name.starts_with(prefix_);
}

// It is private until the end, when it gets its mode.
FolderCursor TargetTree::making_cursor() const {
  return {manifest_, root_.get(), [this](int parent, Index folder) {
            const char* const its_name = name(folder);
            // Another host may be doing the same, so that either call finds its work done.
            if (errno == ENOTDIR || errno == ELOOP)
              change_in(parent, [&] { return unlinkat(parent, its_name, 0); });
            return change_in(parent, [&] { return mkdirat(parent, its_name, S_IRWXU); }) == 0 ||
                   errno == EEXIST;
          }};
}

void TargetTree::remove_partial(FolderCursor& cursor, Index file) const {
  const int folder = cursor.open(manifest_[file].parent);
  change_in(folder, [&] { return unlinkat(folder, partial_name(file).c_str(), 0); });
}

void TargetTree::note_written(int folder) {
  struct stat status{};
  if (fstat(folder, &status) < 0) fail(0, errno);
  const std::scoped_lock lock(mutex_);
  if (file_systems_.contains(status.st_dev)) return;
  Descriptor readable = open_for_reading(folder, ".");
  if (!readable) fail(0, errno);
  file_systems_[status.st_dev] = std::move(readable);
}

void TargetTree::sync() const {
  std::vector<int> all;
  {
    const std::scoped_lock lock(mutex_);
    all.reserve(file_systems_.size());
    for (const auto& [device, fd] : file_systems_) all.push_back(fd.get());
  }
  for (const int fd : all) {
    if (syncfs(fd) < 0) fail(0, errno);
  }
}

std::string TargetTree::path_of(Index index, const std::string& child) const {
  if (child.empty()) return manifest_.path(index);
  return index == 0 ? child : manifest_.path(index) + '/' + child;
}

void TargetTree::fail(Index index, int error, const std::string& child) const {
  refuse(index, detail::errno_text(error), child);
}

void TargetTree::refuse(Index index, const std::string& reason, const std::string& child) const {
  const std::string path = path_of(index, child);
  if (path == ".") throw FileError(fmt::format("cannot write '{}': {}", shown_, reason), reason);
  // The reason comes first, since the sender is told only so much.
  throw FileError(fmt::format("cannot write '{}/{}': {}", shown_, path, reason),
                  fmt::format("{}: '{}'", reason, path));
}

}  // namespace verbcast::transfer
