#include "transfer/receive/removal.hpp"

#include <fcntl.h>
#include <sys/sysmacros.h>

namespace verbcast::transfer {

void spare_the_source(const TargetTree& tree, Index index, int fd, const FolderIdentity& identity,
                      const std::string& child) {
  if (identity_of(fd).matches(identity))
    tree.refuse(index, "this is the source itself, which the copy would destroy", child);
}

void Removal::run(Index folder, int fd, const std::string& name) {
  folder_ = folder;
  visit(fd, name, name, 1);
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by max_depth
void Removal::visit(int parent, const std::string& name, const std::string& path,
                    std::size_t depth) {
  context_.pulse();
  // Another host that shares the folder may be ahead of us.
  const auto fail_unless_gone = [&] {
    if (errno != ENOENT && errno != ESTALE) tree_.fail(folder_, errno, path);
  };
  struct statx status{};
  if (statx(parent, name.c_str(), AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, STATX_TYPE, &status) < 0)
    return fail_unless_gone();
  struct stat above{};
  const bool is_folder = S_ISDIR(status.stx_mode);
  if ((status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0 ||
      (is_folder && fstat(parent, &above) == 0 &&
       above.st_dev != makedev(status.stx_dev_major, status.stx_dev_minor)))
    tree_.refuse(folder_, "a mount point is not deleted", path);
  if (is_folder) {
    if (depth > max_depth) tree_.refuse(folder_, "it is too deep to be deleted", path);
    const Descriptor folder = open_subfolder(parent, name.c_str());
    if (!folder) return fail_unless_gone();
    spare_the_source(tree_, folder_, folder.get(), context_.offer.identity, path);
    const auto names = list_folder(folder.get(), SIZE_MAX, context_.pulse);
    if (!names) return fail_unless_gone();
    for (const std::string& each : *names)
      visit(folder.get(), each, fmt::format("{}/{}", path, each), depth + 1);
  }
  const auto remove = [&] { return unlinkat(parent, name.c_str(), is_folder ? AT_REMOVEDIR : 0); };
  if (mode_ == Mode::remove && tree_.change_in(parent, remove) < 0) return fail_unless_gone();
  if (is_partial_name(name)) return;
  if (mode_ == Mode::tell)
    context_.raise(TransferEvent::Kind::deletes, tree_.path_of(folder_, path));
  ++count_;
}

}  // namespace verbcast::transfer
