#include "transfer/receive/publisher.hpp"

#include <fcntl.h>

#include "runtime/signals.hpp"
#include "transfer/file_access.hpp"

namespace verbcast::transfer {

using namespace std::chrono_literals;

void Publisher::add(Index file, Descriptor partial) {
  // A sync has a cost of its own, and stalls other writers. An interruption costs this much work.
  constexpr Duration batch_period = 2s;
  const Time now = Clock::now();
  if (waiting_.empty()) first_waits_since_ = now;
  waiting_.push_back(file);
  if (file == 0) {
    lone_file_ = std::move(partial);
  } else if (close(partial.release()) < 0 && errno != EINTR) {  // NFS tells of a full disk here.
    tree_.fail(file, errno);
  }
  if (now - first_waits_since_ >= batch_period) hurry();
}

void Publisher::hurry() {
  if (publishing_.valid()) {
    if (publishing_.wait_for(0s) != std::future_status::ready) return;
    publishing_.get();
  }
  if (waiting_.empty()) return;
  batch_ = std::exchange(waiting_, {});
  const detail::SignalsBlocked for_the_thread;
  publishing_ = std::async(std::launch::async, [this] { publish(); });
}

void Publisher::publish() {
  if (lone_file_ && fsync(lone_file_.get()) < 0 && errno != EINVAL) tree_.fail(0, errno);
  tree_.sync();
  FolderCursor cursor(tree_.manifest(), tree_.root());
  for (const Index file : batch_) {
    const int folder = cursor.open(tree_.manifest()[file].parent);
    const std::string partial = tree_.partial_name(file);
    if (tree_.change_in(folder, [&] {
          return renameat(folder, partial.c_str(), folder, tree_.name(file));
        }) < 0)
      tree_.fail(file, errno);
  }
  batch_.clear();
}

void Publisher::flush() {
  for (hurry(); publishing_.valid(); hurry()) {
    context_.will_sync();
    publishing_.wait();
  }
}

void Publisher::sync_names() {
  context_.will_sync();
  tree_.sync();
  if (!lone_file_) return;
  if (const int error = sync_folder(tree_.path().parent_path(), lone_file_.get()))
    tree_.fail(0, error);
}

void Publisher::discard() noexcept try {
  if (publishing_.valid()) publishing_.wait();
  FolderCursor cursor(tree_.manifest(), tree_.root());
  for (const std::vector<Index>* const files : {&batch_, &waiting_}) {
    for (const Index file : *files) tree_.remove_partial(cursor, file);
  }
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next run replaces them
}

}  // namespace verbcast::transfer
