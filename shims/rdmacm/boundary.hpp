// Between a C caller and our objects. Inside, a failure is an exception; outside, it is an errno.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/descriptor.hpp"
#include "runtime/fork.hpp"

namespace standin {

/// Prints a line on standard error, unless it has been printed before.
void say(std::string_view line) noexcept;

/// For what the real libraries reject too: they print nothing, so neither do we.
[[noreturn]] void fail(int error);
inline void require(bool condition, int error = EINVAL) {
  if (!condition) [[unlikely]]
    fail(error);
}
using verbcast::detail::Descriptor;
/// Takes what a system call returned, and fails with its errno if that is -1.
inline Descriptor opened(int fd) {
  require(fd >= 0, errno);
  return Descriptor(fd);
}

/// For what only the real libraries can do: says so, and fails with EOPNOTSUPP.
[[noreturn]] void refuse(std::string_view what);

/// Says what went wrong too, if the core knows more than an errno can tell.
int errno_for(const std::exception& error) noexcept;

/// A device's data path has no cancellation point. Ours makes system calls, in noexcept code.
class NoCancellation {
 public:
  NoCancellation() noexcept { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  NoCancellation(const NoCancellation&) = delete;
  NoCancellation& operator=(const NoCancellation&) = delete;
  ~NoCancellation() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

// rdma-core has three ways to report a failure. All of ours set errno.

template <typename Body>
int zero_or_errno(Body body) {
  const NoCancellation scope;
  try {
    body();
    return 0;
  } catch (const std::exception& error) {
    return errno = errno_for(error);
  }
}

template <typename Body>
int zero_or_minus_one(Body body) {
  return zero_or_errno(body) == 0 ? 0 : -1;
}

template <typename Body>
auto object_or_null(Body body) {
  std::invoke_result_t<Body> object = nullptr;
  zero_or_errno([&] { object = body(); });
  return object;
}

using verbcast::detail::ForkStamp;
using verbcast::detail::per_process;

/// What an argument points to.
template <typename T>
T& given(T* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

/// Our object behind a handle. A forked child gets EBADF for those of its parent, with whom they
/// share descriptors, and whose threads may have held their locks.
template <typename Ours, typename Handle>
Ours& unwrap(Handle* handle) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-static-cast-downcast): we made every handle
  auto& object = static_cast<Ours&>(given(handle));
  require(!object.inherited(), EBADF);
  return object;
}

/// An object that cannot be destroyed while others depend on it.
class Shared {
 public:
  void require_unused() const { require(users_ == 0, EBUSY); }

 private:
  template <typename>
  friend class Use;
  std::atomic<unsigned> users_{0};
};

/// A dependence on a Shared object, for as long as this lives.
template <typename T>
class Use {
 public:
  explicit Use(T& object) noexcept : object_(&object) { ++object.Shared::users_; }
  T* operator->() const noexcept { return object_.get(); }
  T& operator*() const noexcept { return *object_; }
  void end() noexcept { object_.reset(); }

 private:
  struct Release {
    void operator()(Shared* object) const noexcept { --object->users_; }
  };
  std::unique_ptr<T, Release> object_;
};

}  // namespace standin
