#pragma once

#include "transfer/receive/store.hpp"
#include "transfer/receive/target_tree.hpp"

namespace verbcast::transfer {

/// Throws FileError if `fd`, which is that entry or `child` in it, is the source's own folder.
void spare_the_source(const TargetTree& tree, Index index, int fd, const FolderIdentity& identity,
                      const std::string& child = {});

/// Deletes a name with all that is below it. It follows no link, and refuses to enter another
/// mount or the source.
class Removal {
 public:
  enum class Mode : std::uint8_t {
    check,  ///< Only throws if it would refuse.
    tell,   ///< Only raises an event for each.
    remove,
  };

  Removal(const TargetTree& tree, const StoreContext& context, Mode mode) noexcept
      : tree_(tree), context_(context), mode_(mode) {}

  /// `fd` is the open `folder`.
  void run(Index folder, int fd, const std::string& name);
  /// Of files, links and folders.
  [[nodiscard]] std::uint64_t count() const noexcept { return count_; }

 private:
  /// `path` is from `folder_`.
  void visit(int parent, const std::string& name, const std::string& path, std::size_t depth);

  const TargetTree& tree_;
  const StoreContext& context_;
  Mode mode_;
  Index folder_ = 0;
  std::uint64_t count_ = 0;
};

}  // namespace verbcast::transfer
