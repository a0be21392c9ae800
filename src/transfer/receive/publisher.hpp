#pragma once

#include <future>

#include "transfer/receive/store.hpp"
#include "transfer/receive/target_tree.hpp"

namespace verbcast::transfer {

/// Gives whole files their names, once they are on the disk. One sync serves a batch of them, on a
/// thread of its own, so the stream does not wait for it.
class Publisher {
 public:
  Publisher(TargetTree& tree, const StoreContext& context) noexcept
      : tree_(tree), context_(context) {}

  /// `partial` has all its content and attributes.
  void add(Index file, Descriptor partial);
  /// Starts on what has been added, unless the last batch is still at work.
  void hurry();
  /// Returns once all have their names.
  void flush();
  /// Returns once those, and every other change in the tree, are on the disk.
  void sync_names();
  /// Deletes the partial files that have not got their names.
  void discard() noexcept;

 private:
  void publish();

  TargetTree& tree_;
  const StoreContext& context_;
  std::vector<Index> waiting_;
  Time first_waits_since_{};
  std::vector<Index> batch_;  // The thread's, while it runs.
  Descriptor lone_file_;      // It is synced alone, without the rest of its file system.
  std::future<void> publishing_;
};

}  // namespace verbcast::transfer
