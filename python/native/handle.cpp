#include "handle.hpp"

#include <pthread.h>

#include <algorithm>

#include "module.hpp"
#include "stream_end.hpp"

namespace verbcast::python {
namespace {

// How many fork() calls lie between the process that imported the module and this one.
std::atomic<unsigned> forks{0};

}  // namespace

Handle::Handle(const char* what, std::shared_ptr<void> object)
    : what_(what), object_(std::move(object)), forks_at_opening_(forks) {}

Handle::~Handle() { destroy(); }

bool Handle::is_inherited() const noexcept { return forks_at_opening_ != forks; }

bool Handle::is_shared() const noexcept {
  constexpr Duration remembered = std::chrono::milliseconds(100);
  const Clock::time_point contended = contended_at_;
  return contended != Clock::time_point{} && Clock::now() - contended < remembered;
}

void Handle::require_open() const {
  if (is_inherited()) {
    throw Error(Status::closed,
                fmt::format("{} belongs to the parent of this process; open another", what_));
  }
  if (state_ != State::open) throw Error(Status::closed, fmt::format("{} is closed", what_));
}

void Handle::destroy() noexcept {
  if (state_ >= State::destroying) return;
  state_ = State::destroying;
  std::shared_ptr<void> object = std::move(object_);
  if (is_inherited()) {
    // Its destructor could remove the parent's files, or meet a lock whose thread is not here.
    [[maybe_unused]] const auto* const kept_for_good = new (std::nothrow) auto(std::move(object));
  } else {
    without_gil([&] { object.reset(); });
  }
  state_ = State::closed;
  std::exchange(loans_, {}).clear();
}

void Handle::close() {
  if (state_ == State::open) state_ = State::closing;
  if (callers_.empty() || is_inherited()) destroy();
  if (is_inherited() || std::ranges::count(callers_, std::this_thread::get_id()) > 0) return;
  // At interpreter exit, a daemon thread never ends its call.
  while (state_ != State::closed && !interpreter_is_exiting()) {
    without_gil(nap);
    check_signals();
  }
}

void Handle::take_turn() {
  while (!turn_.try_lock()) {
    if (interpreter_is_exiting())
      throw Error(Status::closed, fmt::format("a daemon thread was using {} at exit", what_));
    contended_at_ = Clock::now();
    if (without_gil([this] { return turn_.try_lock_for(wait_slice); })) return;
    check_signals();
    require_open();
  }
}

Handle::Call::Call(Handle& handle) : handle_(handle) {
  handle.require_open();
  handle.take_turn();
  std::unique_lock turn(handle.turn_, std::adopt_lock);
  handle.require_open();
  handle.callers_.push_back(std::this_thread::get_id());
  turn.release();
}

Handle::Call::~Call() {
  if (handle_.is_inherited()) return;
  handle_.callers_.erase(std::ranges::find(handle_.callers_, std::this_thread::get_id()));
  handle_.turn_.unlock();
  if (handle_.state_ == State::closing && handle_.callers_.empty()) handle_.destroy();
}

Handle::ReadingBatch::ReadingBatch(Handle& handle) : handle_(handle) {
  if (std::exchange(handle.reading_batch_, true))
    throw Error(Status::unsupported, "a finalizer cannot receive within another receive call");
}

py::object Handle::interface() {
  return to_python(call([this] { return endpoint().interface(); }));
}

py::object Handle::fabric() {
  return to_python(to_string(call([this] { return endpoint().fabric(); })));
}

void Handle::wait_for_join(py::handle timeout, const std::function<const Membership&()>& membership,
                           const std::function<void(Duration)>& wait_joined) {
  std::string pending;
  const bool joined = wait(Deadline(timeout), [&](Duration slice) {
    try {
      without_gil([&] { wait_joined(slice); });
      return true;
    } catch (const Error& error) {
      // A join that has failed may have the same status as one that is pending.
      if (error.status() != Status::timed_out || membership().state() > Membership::State::joined)
        throw;
      pending = error.what();
      return false;
    }
  });
  if (!joined) throw Timeout(pending);
}

SharedBuffer Handle::loan(LoanKey key) const {
  const auto found = loans_.find(key);
  return found == loans_.end() ? nullptr : found->second;
}

// One at a time, since freeing a buffer may run a finalizer that comes back here.
void Handle::give_back(std::uint64_t series, std::uint64_t first, std::uint64_t end) {
  while (true) {
    const auto found = loans_.lower_bound({series, first});
    if (found == loans_.end() || found->first >= LoanKey{series, end}) return;
    loans_.extract(found).mapped().reset();
  }
}

py::object Member::membership() {
  const Call turn(*this);
  return to_python(join());
}

py::object Member::diagnosis() {
  return to_python(call([this] { return diagnose(); }));
}

void bind_handles(py::module_& module) {
  pthread_atfork(nullptr, nullptr, [] { ++forks; });
  py::class_<Handle>(module, "Handle")
      .def("close", &Handle::close)
      .def("closed", &Handle::closed)
      .def("interface", &Handle::interface)
      .def("fabric", &Handle::fabric);
  py::class_<Member, Handle>(module, "Member")
      .def("membership", &Member::membership)
      .def("diagnosis", &Member::diagnosis);
  py::class_<StreamEnd, Member>(module, "StreamEnd")
      .def("wait_joined", &StreamEnd::wait_joined)
      .def("id", &StreamEnd::id)
      .def("counters", &StreamEnd::counters)
      .def("key_mismatch", &StreamEnd::key_mismatch);
}

}  // namespace verbcast::python
