// Surviving fork(). The child closes our descriptors at once, since they would keep the parent's
// memberships alive after its death, and it never touches an object that it inherited.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

namespace verbcast::detail {

/// Remembers which process made an object.
class ForkStamp {
 public:
  ForkStamp();
  [[nodiscard]] bool inherited() const noexcept {
    return made_in_ != generation.load(std::memory_order_relaxed);
  }

 private:
  friend struct ForkHandlers;
  static inline std::atomic<unsigned> generation{0};
  unsigned made_in_;
};

/// While this is held no thread forks, so a descriptor can be opened and listed in one step.
[[nodiscard]] std::unique_lock<std::recursive_mutex> hold_off_fork();

/// The same for the service thread while it works, so that no child starts with a lock of rdma-core
/// held by a thread that it does not have. Take it before any other lock.
[[nodiscard]] std::unique_lock<std::mutex> hold_off_fork_to_serve();

/// Has a forked child close a descriptor for as long as this object lives. Whoever owns the
/// descriptor must close it after that.
class CloseInChild {
 public:
  CloseInChild() = default;
  explicit CloseInChild(int fd);
  CloseInChild(CloseInChild&& other) noexcept;
  CloseInChild& operator=(CloseInChild&& other) noexcept;
  ~CloseInChild();

  /// -1 in the child, where the number may have a new meaning.
  [[nodiscard]] int fd() const noexcept { return stamp_.inherited() ? -1 : fd_; }

 private:
  int fd_ = -1;
  ForkStamp stamp_;
};

/// Keeps an inherited object for good: its destructor would undo what the parent still uses.
void abandon(std::shared_ptr<void> object) noexcept;

/// This process's own T. It is never destroyed, and a forked child gets a new one, because the
/// parent's may be locked by a thread that the child does not have.
template <typename T>
T& per_process() {
  struct Instance {
    ForkStamp stamp;
    Instance* parent = nullptr;
    T value;
  };
  static Instance* current = nullptr;
  const auto lock = hold_off_fork();
  if (current == nullptr || current->stamp.inherited()) current = new Instance{{}, current, {}};
  return current->value;
}

}  // namespace verbcast::detail
