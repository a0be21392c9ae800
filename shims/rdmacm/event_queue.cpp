#include "event_queue.hpp"

#include <sys/socket.h>

namespace standin {
namespace {

// Not an eventfd, which cannot be read without being lowered; and poll() ignores SA_RESTART.
std::array<Descriptor, 2> connected_sockets() {
  std::array<int, 2> fds{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds.data()) < 0) fail(errno);
  return {Descriptor(fds[0]), Descriptor(fds[1])};
}

}  // namespace

void Unacknowledged::add() {
  const std::scoped_lock lock(mutex_);
  ++count_;
}

void Unacknowledged::acknowledge(unsigned count) {
  const std::scoped_lock lock(mutex_);
  count_ -= std::min(count, count_);
  if (count_ == 0) none_.notify_all();
}

void Unacknowledged::wait_for_none() {
  std::unique_lock lock(mutex_);
  none_.wait(lock, [this] { return count_ == 0; });
}

Signal::Signal() : ends_(connected_sockets()) {}

void Signal::set(bool raised) noexcept {
  if (raised == raised_) return;
  char token = 0;
  const ssize_t moved = raised ? send(ends_[1].get(), &token, 1, MSG_DONTWAIT | MSG_NOSIGNAL)
                               : recv(fd(), &token, 1, MSG_DONTWAIT);
  raised_ = raised && moved == 1;
}

bool Signal::wait() const {
  char token = 0;
  return recv(fd(), &token, 1, MSG_PEEK) == 1;
}

}  // namespace standin
