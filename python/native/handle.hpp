// Makes an object of the library safe for whatever a Python program may do with it.
//
// The library wants one thread at a time, and memory that outlives its use. Python has threads,
// signal handlers, finalizers and fork(), and any of them may close an object during a call.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "arguments.hpp"
#include "buffer.hpp"
#include "records.hpp"

namespace verbcast::python {

/// How long a wait stays in the library before it looks for signals and other threads.
inline constexpr Duration wait_slice = std::chrono::milliseconds(10);

/// Owns the library's object, and the buffers that are lent to it. The GIL guards the members of
/// this class. The object itself is used only within a Call, which may let go of the GIL.
class Handle {
 public:
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  virtual ~Handle();

  /// Waits for the calls of other threads, which end at their next slice. Within a call of this
  /// thread, as from a callback, the object goes at the end of that call.
  void close();
  [[nodiscard]] bool closed() const noexcept { return state_ != State::open || is_inherited(); }

  py::object interface();
  py::object fabric();

 protected:
  /// This thread's turn with the object. It may nest. Throws Error if the handle is closed.
  class Call {
   public:
    explicit Call(Handle& handle);
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call();

    /// Gives other threads their turn during `function`. Requires that the GIL is released.
    template <typename Function>
    void pause(Function function) const {
      handle_.turn_.unlock();
      if (handle_.is_shared()) nap();
      function();
      handle_.turn_.lock();
    }

   private:
    Handle& handle_;
  };

  /// Held while Python objects are made from a batch that the library's next receive would free.
  /// Making them may run a finalizer, which must not receive.
  class ReadingBatch {
   public:
    explicit ReadingBatch(Handle& handle);
    ReadingBatch(const ReadingBatch&) = delete;
    ReadingBatch& operator=(const ReadingBatch&) = delete;
    ~ReadingBatch() { handle_.reading_batch_ = false; }

   private:
    Handle& handle_;
  };

  /// A series, such as a stream, and the number of a message or a collective in it.
  using LoanKey = std::pair<std::uint64_t, std::uint64_t>;

  /// `what` is for errors: "the endpoint".
  Handle(const char* what, std::shared_ptr<void> object);

  /// Requires a Call, as do endpoint() and the methods for loans.
  template <typename Object>
  [[nodiscard]] Object& object() const noexcept {
    return *static_cast<Object*>(object_.get());
  }
  [[nodiscard]] virtual const Endpoint& endpoint() const = 0;

  void require_open() const;

  /// Runs `function`, which does not wait, in a Call and without the GIL.
  template <typename Function>
  auto call(Function function) {
    const Call turn(*this);
    return without_gil(function);
  }

  /// Repeats `attempt(slice)` until it returns true, or returns false at the deadline. Each attempt
  /// is a Call with the GIL held, and may wait without the GIL for up to `slice`.
  template <typename Attempt>
  bool wait(const Deadline& deadline, Attempt attempt) {
    while (true) {
      // While other threads use the object too, a wait sleeps outside its turn.
      const bool shared = is_shared();
      if (const Call turn(*this);
          attempt(shared ? Duration{} : std::min(deadline.remaining(), wait_slice)))
        return true;
      if (deadline.has_passed()) return false;
      if (shared) without_gil(nap);
      check_signals();
    }
  }

  /// Repeats `next_event(slice)` without the GIL, and returns its event, or None at the timeout.
  template <typename Event, typename Next>
  py::object wait_for_event(py::handle timeout, Next next_event) {
    std::optional<Event> event;
    wait(Deadline(timeout), [&](Duration slice) {
      event = without_gil([&] { return next_event(slice); });
      return event.has_value();
    });
    return to_python(event);
  }

  /// Repeats `wait_joined(slice)`, which throws as Membership::wait() does. Throws Timeout.
  void wait_for_join(py::handle timeout, const std::function<const Membership&()>& membership,
                     const std::function<void(Duration)>& wait_joined);

  void lend(LoanKey key, SharedBuffer buffer) { loans_.emplace(key, std::move(buffer)); }
  [[nodiscard]] bool has_loans() const noexcept { return !loans_.empty(); }
  /// Null if there is none.
  [[nodiscard]] SharedBuffer loan(LoanKey key) const;
  /// Ends the loans of `series` whose numbers are from `first` up to, but without, `end`.
  void give_back(std::uint64_t series, std::uint64_t first, std::uint64_t end);

 private:
  enum class State : std::uint8_t { open, closing, destroying, closed };

  static void nap() { std::this_thread::sleep_for(std::chrono::microseconds(250)); }
  [[nodiscard]] bool is_inherited() const noexcept;
  [[nodiscard]] bool is_shared() const noexcept;
  void take_turn();
  void destroy() noexcept;

  const char* what_;
  std::shared_ptr<void> object_;
  std::multimap<LoanKey, SharedBuffer> loans_;
  State state_ = State::open;
  unsigned forks_at_opening_;
  bool reading_batch_ = false;
  std::vector<std::thread::id> callers_;  // One for each Call, paused or not.
  // No thread blocks on this while it holds the GIL.
  std::recursive_timed_mutex turn_;
  std::atomic<Clock::time_point> contended_at_{};
};

/// A handle whose endpoint has joined one group.
class Member : public Handle {
 public:
  py::object membership();
  py::object diagnosis();

 protected:
  using Handle::Handle;

  [[nodiscard]] virtual const Membership& join() const = 0;
  [[nodiscard]] virtual std::string diagnose() const = 0;
};

}  // namespace verbcast::python
