// Runs a call that cannot be cut into slices on a thread of its own, so that Ctrl-C is answered.
// Forming a team is one, and so is whatever looks up a name or opens a pipe.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>

namespace verbcast::python {

class Errand {
 public:
  using Work = std::function<std::shared_ptr<void>(Errand&)>;

  /// Returns the result of `work`, or throws its exception. Requires the GIL. After Ctrl-C `work`
  /// goes on alone and its result is dropped, so it must own all that it uses, and nothing of
  /// Python's.
  static std::shared_ptr<void> run(Work work);

  /// For `work`: has the thread that called run() do `request`, with the GIL. Throws Error if that
  /// thread has given up, as it does if `request` throws.
  void on_caller(const std::function<void()>& request);
  [[nodiscard]] bool is_abandoned() const noexcept { return abandoned_; }

 private:
  void serve();
  template <typename Change>
  void announce(Change change) {
    const std::scoped_lock lock(mutex_);
    change();
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  const std::function<void()>* request_ = nullptr;
  bool done_ = false;
  std::atomic<bool> abandoned_{false};
  std::shared_ptr<void> result_;
  std::exception_ptr error_;
};

}  // namespace verbcast::python
