// The place on a receiver's disk where a manifest's entries go.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <map>
#include <mutex>

#include "transfer/errors.hpp"
#include "transfer/folders.hpp"

namespace verbcast::transfer {

/// Its root is the destination; or for a lone file, the folder that holds it.
///
/// A file is written under a partial name beside its own, which docs/transfers.md describes. The
/// name has a tag of the receiver, so hosts that share a folder keep out of each other's files.
class TargetTree {
 public:
  /// `shown` is the path as the user gave it. The root need not exist yet.
  TargetTree(const Manifest& manifest, std::filesystem::path path, std::string shown);

  [[nodiscard]] const Manifest& manifest() const noexcept { return manifest_; }
  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }
  /// -1 while it does not exist.
  [[nodiscard]] int root() const noexcept { return root_.get(); }
  /// What the root's mode is to be at the end. One that existed keeps its own.
  [[nodiscard]] mode_t root_mode() const noexcept { return root_mode_; }
  void make_root(bool with_parents);
  /// Takes the tag that is made from `receiver`, unless a transfer on this host is using that here.
  void claim(const std::string& receiver);
  /// Whether a later run would find this one's partial files.
  [[nodiscard]] bool can_resume() const noexcept { return static_cast<bool>(claim_); }

  [[nodiscard]] const char* name(Index index) const noexcept;
  [[nodiscard]] std::string partial_name(Index index) const;
  [[nodiscard]] bool is_own_partial(std::string_view name) const noexcept;
  /// It makes a folder that is missing, in place of anything else that has the name.
  [[nodiscard]] FolderCursor making_cursor() const;

  /// Runs a system call that changes `folder`. The copy of a read-only folder is read-only too, and
  /// another host that shares it may make it so again at any moment.
  int change_in(int folder, auto call) const {
    constexpr int most_tries = 8;
    if (folder < 0) return -1;
    int result = call();
    for (int tries = 1; result < 0 && errno == EACCES && tries < most_tries && unlock(folder);
         ++tries)
      result = call();
    return result;
  }
  void remove_partial(FolderCursor& cursor, Index file) const;

  /// Notes that something is written on the file system of `folder`.
  void note_written(int folder);
  /// Waits until all that was written there is on the disk. Any thread may call it.
  void sync() const;

  /// Throws FileError. `child` is a name in that entry, if any.
  [[noreturn]] void fail(Index index, int error, const std::string& child = {}) const;
  [[noreturn]] void refuse(Index index, const std::string& reason,
                           const std::string& child = {}) const;
  [[nodiscard]] std::string path_of(Index index, const std::string& child = {}) const;

 private:
  [[nodiscard]] std::filesystem::path root_path() const;
  bool open_root();
  /// Gives the owner all rights in a folder of the tree. It leaves errno as it is.
  [[nodiscard]] bool unlock(int folder) const noexcept;

  const Manifest& manifest_;
  std::filesystem::path path_;
  std::string shown_;
  std::string lone_name_;
  Descriptor root_;
  mode_t root_mode_ = 0;
  Descriptor claim_;
  std::string prefix_;  // Of our partial names.
  mutable std::mutex mutex_;
  std::map<dev_t, Descriptor> file_systems_;
};

}  // namespace verbcast::transfer
