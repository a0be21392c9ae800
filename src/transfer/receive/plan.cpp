#include "transfer/receive/plan.hpp"

#include <fcntl.h>

#include "transfer/chunk_io.hpp"
#include "transfer/receive/removal.hpp"

namespace verbcast::transfer {
namespace {

using Action = Plan::Action;

std::uint64_t stored_in(const struct stat& status) noexcept {
  constexpr std::uint64_t block = 512;
  return static_cast<std::uint64_t>(status.st_blocks) * block;
}

class Comparison {
 public:
  Comparison(const TargetTree& tree, const StoreContext& context, Plan& plan)
      : tree_(tree), context_(context), manifest_(tree.manifest()), plan_(plan) {}

  void run() {
    for (Index index = 0; index < manifest_.size(); ++index) {
      context_.pulse();
      plan_.actions.push_back(compare(index));
    }
    plan_.room_needed = std::max(plan_.room_needed, growth_ - std::min(growth_, freed_));
  }

 private:
  Action compare(Index index) {
    const Entry& entry = manifest_[index];
    if (entry.kind == Entry::Kind::special) return Action::leave;
    const bool has_folder =
        tree_.root() >= 0 && (index == 0 || plan_.actions[entry.parent] < Action::replace);
    const int folder = has_folder ? cursor_.open(entry.parent) : -1;
    struct stat status{};
    const bool exists = folder >= 0 && fstatat(folder, tree_.name(index), &status,
                                               AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0;
    if (has_folder && !exists && errno != ENOENT) tree_.fail(index, errno);
    if (entry.kind == Entry::Kind::folder && S_ISDIR(status.st_mode))
      return compare_folder(index, status);
    if (S_ISDIR(status.st_mode)) check_displacing(index, folder);
    if (entry.kind == Entry::Kind::file) {
      const Action action = S_ISREG(status.st_mode) ? compare_file(index, status) : Action::replace;
      if (action == Action::keep || action == Action::retouch) return action;
      want_file(index, folder, status);
      if (S_ISREG(status.st_mode)) return action;
    }
    if (!exists) return Action::create;
    if (S_ISDIR(status.st_mode)) return Action::displace;
    if (entry.kind == Entry::Kind::symlink && S_ISLNK(status.st_mode) &&
        entry.has_time(status.st_mtim) &&
        read_link(folder, tree_.name(index)) == manifest_.target(index))
      return Action::keep;
    return entry.kind == Entry::Kind::hard_link && is_linked(static_cast<Index>(entry.size), status)
               ? Action::keep
               : Action::replace;
  }

  Action compare_folder(Index index, const struct stat& status) {
    const Entry& entry = manifest_[index];
    const int folder = cursor_.open(index);
    if (folder < 0) tree_.fail(index, errno);
    if (index != 0) spare_the_source(tree_, index, folder, context_.offer.identity);
    if (context_.options.delete_extra) list_extras(index, folder);
    const bool has_mode = (status.st_mode & ALLPERMS) == (entry.mode | (status.st_mode & S_ISGID));
    if (index != 0 && !has_mode) return Action::retouch;
    return entry.has_time(status.st_mtim) ? Action::keep : Action::retime;
  }

  void list_extras(Index index, int folder) {
    const auto names = list_folder(folder, SIZE_MAX, context_.pulse);
    if (!names) tree_.fail(index, errno);
    for (const std::string& name : *names) {
      if (manifest_.has_child(index, name) || is_anothers_partial(folder, name)) continue;
      Removal(tree_, context_, Removal::Mode::check).run(index, folder, name);
      plan_.extras.push_back({index, name});
    }
  }

  // Its host may be at work on it, unless that was long ago.
  [[nodiscard]] bool is_anothers_partial(int folder, const std::string& name) const {
    constexpr std::time_t day = 86'400;
    struct stat status{};
    return is_partial_name(name) && !tree_.is_own_partial(name) &&
           (fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            std::time(nullptr) - status.st_ctim.tv_sec < day);
  }

  void check_displacing(Index index, int folder) {
    if (index == 0) tree_.fail(0, EISDIR);
    const Index parent = manifest_[index].parent;
    if (context_.options.delete_extra)
      return Removal(tree_, context_, Removal::Mode::check).run(parent, folder, tree_.name(index));
    const Descriptor other = open_subfolder(folder, tree_.name(index));
    if (list_folder(other.get(), 1, context_.pulse) != std::vector<std::string>())
      tree_.refuse(index, "a folder with files is in the way, which only --delete removes");
  }

  [[nodiscard]] Action compare_file(Index index, const struct stat& status) const {
    const Entry& entry = manifest_[index];
    if (static_cast<std::uint64_t>(status.st_size) != entry.size) return Action::replace;
    const bool mirrors = manifest_.is_folder() || context_.options.mirror;
    if (entry.size > 0 && (!mirrors || context_.offer.checksum || !entry.has_time(status.st_mtim)))
      return Action::verify;
    if (!mirrors || has_mode_and_time(status, entry)) return Action::keep;
    return may_retouch(status) ? Action::retouch : Action::replace;
  }

  void want_file(Index index, int folder, const struct stat& old) {
    const Entry& entry = manifest_[index];
    const auto old_size = static_cast<std::uint64_t>(S_ISREG(old.st_mode) ? old.st_size : 0);
    plan_.lacking.insert(entry.chunks());
    plan_.comparable.insert({entry.first_chunk, old_size >= entry.size
                                                    ? entry.chunks().end
                                                    : entry.first_chunk + (old_size / chunk_size)});
    std::uint64_t to_store = entry.stored;
    if (const Descriptor partial = open_partial(tree_, folder, index)) {
      ByteRange rest{0, entry.size};
      while (const auto data = first_data_in(partial.get(), rest)) {
        rest.first = data->end;
        plan_.comparable.insert({entry.first_chunk + (data->first / chunk_size),
                                 entry.first_chunk + chunks_in(data->end)});
        to_store -= std::min(to_store, data->size());
      }
    }
    if (old_size == entry.size) return;  // It may turn out to be right.
    plan_.room_needed = std::max(plan_.room_needed, to_store);
    growth_ += to_store;
    freed_ += old_size > 0 ? stored_in(old) : 0;
  }

  bool is_linked(Index original, const struct stat& link) {
    struct stat file{};
    const int folder = originals_.open(manifest_[original].parent);
    return folder >= 0 && fstatat(folder, tree_.name(original), &file, AT_SYMLINK_NOFOLLOW) == 0 &&
           file.st_ino == link.st_ino && file.st_dev == link.st_dev;
  }

  const TargetTree& tree_;
  const StoreContext& context_;
  const Manifest& manifest_;
  Plan& plan_;
  FolderCursor cursor_{manifest_, tree_.root()};
  FolderCursor originals_{manifest_, tree_.root()};
  std::uint64_t growth_ = 0;
  std::uint64_t freed_ = 0;
};

}  // namespace

Plan::Plan(const TargetTree& tree, const StoreContext& context) {
  Comparison(tree, context, *this).run();
}

bool may_retouch(const struct stat& file) noexcept {
  return file.st_nlink == 1 && (file.st_uid == geteuid() || geteuid() == 0);
}

// A copy never gets the set-ID bits, but a source that is its own copy may have them.
bool has_mode_and_time(const struct stat& status, const Entry& entry) noexcept {
  return (status.st_mode & ACCESSPERMS) == entry.mode && entry.has_time(status.st_mtim);
}

Descriptor open_partial(const TargetTree& tree, int folder, Index file) {
  if (folder < 0 || tree.manifest()[file].size < least_to_resume) return {};
  Descriptor partial(openat(folder, tree.partial_name(file).c_str(),
                            O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat status{};
  const bool is_safe = partial && fstat(partial.get(), &status) == 0 && S_ISREG(status.st_mode) &&
                       status.st_nlink == 1 && status.st_uid == geteuid();
  return is_safe ? std::move(partial) : Descriptor();
}

}  // namespace verbcast::transfer
