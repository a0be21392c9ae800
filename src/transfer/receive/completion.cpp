#include "transfer/receive/completion.hpp"

#include <fcntl.h>

#include "transfer/receive/removal.hpp"

namespace verbcast::transfer {
namespace {

class Completion {
 public:
  using Action = Plan::Action;

  Completion(TargetTree& tree, const StoreContext& context, Plan& plan, TransferChanges& changes)
      : tree_(tree), context_(context), plan_(plan), changes_(changes) {}

  bool run() {
    for (Index index = 0; index < manifest_.size(); ++index) {
      context_.pulse();
      complete(index);
    }
    Removal removal(tree_, context_, is_dry_ ? Removal::Mode::tell : Removal::Mode::remove);
    for (const Plan::Extra& each : plan_.extras) {
      removal.run(each.folder, open(each.folder), each.name);
      note_changed(each.folder);
    }
    changes_.deleted += removal.count();
    if (is_dry_) return false;
    // Children first, since a folder's mode may shut us out of it.
    for (Index index = manifest_.size(); index-- > 0;) {
      if (manifest_[index].kind == Entry::Kind::folder && plan_.actions[index] > Action::verify)
        retouch_folder(index);
    }
    return std::ranges::any_of(plan_.actions, [](Action each) { return each > Action::verify; });
  }

 private:
  void complete(Index index) {
    const Entry& entry = manifest_[index];
    Action& action = plan_.actions[index];
    if (entry.kind == Entry::Kind::hard_link && action == Action::keep &&
        plan_.actions[entry.size] >= Action::replace)
      action = Action::replace;
    if (action < Action::retouch) return;
    ++(action == Action::create ? changes_.created : changes_.updated);
    if (action >= Action::replace && index != 0) note_changed(entry.parent);
    if (is_dry_) return tell(index, action);
    if (entry.kind == Entry::Kind::folder) {
      open(index);
    } else if (entry.kind != Entry::Kind::file) {
      make_link(index, action);
    } else if (action == Action::retouch) {
      retouch_file(index);
    }
  }

  void tell(Index index, Action action) {
    if (action == Action::displace)
      changes_.deleted += clear_way(tree_, context_, index, open(manifest_[index].parent));
    context_.raise(
        action == Action::create ? TransferEvent::Kind::creates : TransferEvent::Kind::updates,
        manifest_.path(index));
  }

  // That has changed its time, and may have taken a change of its mode.
  void note_changed(Index folder) {
    if (plan_.actions[folder] == Action::keep) plan_.actions[folder] = Action::retime;
  }

  int open(Index folder) {
    const int fd = cursor_.open(folder);
    if (fd < 0) tree_.fail(folder, errno);
    if (manifest_.is_folder() && !is_dry_ && std::exchange(noted_, folder) != folder)
      tree_.note_written(fd);
    return fd;
  }

  void make_link(Index index, Action action) {
    const Entry& entry = manifest_[index];
    const int folder = open(entry.parent);
    const std::string partial = tree_.partial_name(index);
    const char* const name = partial.c_str();
    const auto make = [&] {
      if (entry.kind == Entry::Kind::symlink)
        return symlinkat(manifest_.target(index), folder, name);
      const auto original = static_cast<Index>(entry.size);
      const int from = originals_.open(manifest_[original].parent);
      return from < 0 ? -1 : linkat(from, tree_.name(original), folder, name, 0);
    };
    const auto remove = [&] { return unlinkat(folder, name, 0); };
    // It has no name for a moment if another host, which shares the folder, replaces the original.
    if (tree_.change_in(folder, make) < 0 &&
        ((errno != ENOENT && (errno != EEXIST || tree_.change_in(folder, remove) < 0)) ||
         make() < 0))
      tree_.fail(index, errno);
    if (entry.kind == Entry::Kind::symlink)
      utimensat(folder, name, times_of(entry).data(), AT_SYMLINK_NOFOLLOW);
    if (action == Action::displace) changes_.deleted += clear_way(tree_, context_, index, folder);
    const int result =
        tree_.change_in(folder, [&] { return renameat(folder, name, folder, tree_.name(index)); });
    const int error = errno;
    // Renaming one name of a file over another does nothing.
    if (result < 0 || entry.kind == Entry::Kind::hard_link) tree_.change_in(folder, remove);
    if (result < 0) tree_.fail(index, error);
  }

  void retouch_file(Index index) {
    const Entry& entry = manifest_[index];
    const Descriptor file = open_for_reading(open(entry.parent), tree_.name(index));
    struct stat status{};
    if (!file || fstat(file.get(), &status) < 0) tree_.fail(index, errno);
    if (has_mode_and_time(status, entry)) return;
    if (!S_ISREG(status.st_mode) || !may_retouch(status))
      tree_.refuse(index, "it was changed here during the transfer");
    if (fchmod(file.get(), entry.mode) < 0 || futimens(file.get(), times_of(entry).data()) < 0)
      tree_.fail(index, errno);
  }

  // A folder keeps the set-group-ID bit that it has or has inherited, as with chmod(1). The time of
  // another user's cannot be set, which is no harm.
  void retouch_folder(Index index) {
    context_.pulse();
    const Entry& entry = manifest_[index];
    const int folder = open(index);
    struct stat status{};
    if (fstat(folder, &status) < 0) tree_.fail(index, errno);
    utimensat(folder, ".", times_of(entry).data(), 0);
    const mode_t mode = index == 0 ? tree_.root_mode() : entry.mode | (status.st_mode & S_ISGID);
    if ((status.st_mode & ALLPERMS) != mode && fchmodat(folder, ".", mode, 0) < 0)
      tree_.fail(index, errno);
  }

  static std::array<timespec, 2> times_of(const Entry& entry) noexcept {
    return {timespec{0, UTIME_OMIT}, entry.time()};
  }

  TargetTree& tree_;
  const StoreContext& context_;
  Plan& plan_;
  TransferChanges& changes_;
  const Manifest& manifest_ = tree_.manifest();
  bool is_dry_ = context_.options.dry_run;
  FolderCursor cursor_ = is_dry_ ? FolderCursor(manifest_, tree_.root()) : tree_.making_cursor();
  FolderCursor originals_{manifest_, tree_.root()};
  std::optional<Index> noted_;
};

}  // namespace

bool complete_tree(TargetTree& tree, const StoreContext& context, Plan& plan,
                   TransferChanges& changes) {
  return Completion(tree, context, plan, changes).run();
}

std::uint64_t clear_way(const TargetTree& tree, const StoreContext& context, Index index,
                        int parent) {
  const bool is_dry = context.options.dry_run;
  if (context.options.delete_extra) {
    Removal removal(tree, context, is_dry ? Removal::Mode::tell : Removal::Mode::remove);
    // Another host that shares the folder may have put the new file there.
    if (open_subfolder(parent, tree.name(index)))
      removal.run(tree.manifest()[index].parent, parent, tree.name(index));
    return removal.count();
  }
  if (!is_dry)
    tree.change_in(parent, [&] { return unlinkat(parent, tree.name(index), AT_REMOVEDIR); });
  return 0;
}

}  // namespace verbcast::transfer
