#include "runtime/fork.hpp"

#include <pthread.h>
#include <unistd.h>
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

#include <set>
#include <utility>
#include <vector>

namespace verbcast::detail {

struct ForkHandlers {
  std::mutex serving;
  std::recursive_mutex mutex;
  std::set<int> descriptors;
  std::vector<std::shared_ptr<void>> abandoned;

  // Never destroyed: endpoints with static storage may outlive any object of ours.
  static ForkHandlers& get() {
    static ForkHandlers* const instance = [] {
      auto* handlers = new ForkHandlers;
      pthread_atfork(before, in_parent, in_child);
      return handlers;
    }();
    return *instance;
  }

  static void before() {
    get().serving.lock();
    get().mutex.lock();
  }

  static void in_parent() {
    get().mutex.unlock();
    get().serving.unlock();
  }

  static void in_child() {
    ForkHandlers& self = get();
    for (const int fd : self.descriptors) ::close(fd);
    self.descriptors.clear();
    ForkStamp::generation.fetch_add(1, std::memory_order_relaxed);
    // A recursive mutex knows its owner by thread id, and the child's differs, so it cannot unlock.
    std::construct_at(&self.mutex);
#ifdef __SANITIZE_THREAD__
    __tsan_mutex_pre_unlock(&self.mutex, 0);
    __tsan_mutex_post_unlock(&self.mutex, 0);
#endif
    self.serving.unlock();
  }
};

ForkStamp::ForkStamp() : made_in_(generation.load(std::memory_order_relaxed)) {
  ForkHandlers::get();
}

std::unique_lock<std::recursive_mutex> hold_off_fork() {
  return std::unique_lock(ForkHandlers::get().mutex);
}

std::unique_lock<std::mutex> hold_off_fork_to_serve() {
  return std::unique_lock(ForkHandlers::get().serving);
}

CloseInChild::CloseInChild(int fd) : fd_(fd) {
  const auto lock = hold_off_fork();
  if (fd >= 0) ForkHandlers::get().descriptors.insert(fd);
}

CloseInChild::CloseInChild(CloseInChild&& other) noexcept
    : fd_(std::exchange(other.fd_, -1)), stamp_(other.stamp_) {}

CloseInChild& CloseInChild::operator=(CloseInChild&& other) noexcept {
  CloseInChild previous(std::move(other));
  std::swap(fd_, previous.fd_);
  std::swap(stamp_, previous.stamp_);
  return *this;
}

CloseInChild::~CloseInChild() {
  if (fd() < 0) return;
  const auto lock = hold_off_fork();
  ForkHandlers::get().descriptors.erase(fd_);
}

void abandon(std::shared_ptr<void> object) noexcept {
  const auto lock = hold_off_fork();
  ForkHandlers::get().abandoned.push_back(std::move(object));
}

}  // namespace verbcast::detail
