#include "transfer/file_access.hpp"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/limits.h>
#include <sys/ioctl.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "base/descriptor.hpp"

namespace verbcast::transfer {
namespace {

std::vector<std::string> attributes_of(const std::filesystem::path& path) {
  std::string list(XATTR_LIST_MAX, '\0');
  list.resize(static_cast<std::size_t>(
      std::max<ssize_t>(listxattr(path.c_str(), list.data(), list.size()), 0)));
  std::vector<std::string> names;
  std::istringstream stream(list);
  for (std::string name; std::getline(stream, name, '\0');) {
    // These vouch for the old contents, and the kernel drops or renews them at any write.
    if (name != "security.capability" && name != "security.ima" && name != "security.evm")
      names.push_back(name);
  }
  return names;
}

bool copy_attribute(const std::filesystem::path& from, int to, const std::string& name) {
  std::string value(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(from.c_str(), name.c_str(), value.data(), value.size());
  return size >= 0 &&
         fsetxattr(to, name.c_str(), value.data(), static_cast<std::size_t>(size), 0) == 0;
}

bool is_acl(const std::string& attribute) { return attribute.starts_with("system."); }

}  // namespace

std::vector<std::string> inherit_access(int fd, const std::filesystem::path& old_path,
                                        const struct stat& old) {
  std::vector<std::string> lost;
  const std::vector<std::string> attributes = attributes_of(old_path);
  bool owner_only = false;
  fchmod(fd, 0600);
  fremovexattr(fd, "system.posix_acl_access");  // From the folder's default ACL.
  for (const std::string& name : attributes) {
    if (is_acl(name) || copy_attribute(old_path, fd, name)) continue;
    lost.push_back("attribute " + name);
    owner_only = owner_only || name.starts_with("security.");
  }
  // Only root may give a file away, and anyone else's copy is rightly their own.
  const bool same_group = fchown(fd, old.st_uid, old.st_gid) == 0 ||
                          fchown(fd, static_cast<uid_t>(-1), old.st_gid) == 0;
  if (!same_group) lost.emplace_back("group");

  // With an ACL, the mode's bits for the group are only its mask, and setting it sets them.
  const bool has_acl = std::ranges::any_of(attributes, is_acl);
  mode_t mode = old.st_mode & (has_acl || owner_only ? 0700U : 0777U);
  if (!same_group) {
    // People move between the group and the others, so both get only what both had.
    const mode_t common = mode & (mode >> 3) & 07;
    mode = (mode & 0700) | (common << 3) | common;
  }
  fchmod(fd, mode);
  for (const std::string& name : attributes) {
    if (is_acl(name) && (!same_group || owner_only || !copy_attribute(old_path, fd, name)))
      lost.emplace_back("ACL");
  }
  return lost;
}

const char* why_irreplaceable(const std::filesystem::path& path) {
  struct statx file{};
  struct statx folder{};
  if (statx(AT_FDCWD, path.c_str(), 0, STATX_UID, &file) < 0 ||
      statx(AT_FDCWD, path.parent_path().c_str(), 0, STATX_UID | STATX_MODE, &folder) < 0)
    return nullptr;
  if ((file.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0)
    return "it is a mount point; to write it in place, use -o - and the shell's >";
  if (((file.stx_attributes | folder.stx_attributes) &
       (STATX_ATTR_IMMUTABLE | STATX_ATTR_APPEND)) != 0)
    return "it or its folder is immutable or append-only";
  const uid_t user = geteuid();
  if ((folder.stx_mode & S_ISVTX) != 0 && user != 0 && user != file.stx_uid &&
      user != folder.stx_uid)
    return "it is another user's, in a folder with the sticky bit";
  return nullptr;
}

// A folder that may be written but not read cannot be opened, but its file system can be synced.
int sync_folder(const std::filesystem::path& folder, int file) {
  const detail::Descriptor opened(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return (opened ? fsync(opened.get()) : syncfs(file)) < 0 && errno != EINVAL ? errno : 0;
}

std::string path_of_descriptor(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

std::uint64_t room_on_device(int fd) noexcept {
  std::uint64_t size = 0;
  ioctl(fd, BLKGETSIZE64, &size);
  return size - std::min(size, static_cast<std::uint64_t>(lseek(fd, 0, SEEK_CUR)));
}

bool device_is_in_use(int fd) {
  return !detail::Descriptor(open(path_of_descriptor(fd).c_str(), O_RDONLY | O_EXCL | O_CLOEXEC)) &&
         errno == EBUSY;
}

}  // namespace verbcast::transfer
