// The process's one background thread. It exists while anything is being served, sleeps unless a
// descriptor wakes it, and has every signal blocked.
#pragma once

#include <functional>
#include <vector>

#include "base/clock.hpp"

namespace verbcast::detail {

/// Has the service thread call `serve` whenever one of `fds` is readable, for as long as this
/// object lives. `serve` returns false if it could not work now, and is then called again after
/// `retry`. It must not make or destroy a Service, nor wait for a lock under which that is done.
class Service {
 public:
  /// Descriptors of -1 are ignored. Throws Error.
  Service(std::vector<int> fds, std::function<bool()> serve,
          Duration retry = std::chrono::milliseconds(1));
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  /// Waits for a call of `serve` that is under way.
  ~Service();

  /// Has one of the descriptors wake the thread, or not.
  void listen(int fd, bool wanted) noexcept;

 private:
  friend class ServiceThread;
  std::vector<int> fds_;
  std::function<bool()> serve_;
  Duration retry_;
  class ServiceThread* thread_ = nullptr;
};

}  // namespace verbcast::detail
