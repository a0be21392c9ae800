#include "endpoint/core.hpp"

namespace verbcast::detail {

using namespace std::chrono_literals;

Core::Core(Settings settings)
    : settings_(std::move(settings)), open_(std::make_unique<OpenEndpoint>(settings_)) {
  if (settings_.progress == Progress::automatic) {
    service_.emplace(std::vector{open_->housekeeping_fd()}, [this] { return serve(); });
  }
}

void Core::close() noexcept {
  // The kernel goes on sending for a closed socket. A destroyed queue pair does not.
  if (settings_.fabric.kind == FabricKind::verbs) Call(this).flush(device_grace);
  service_.reset();
  const std::scoped_lock lock(mutex_);
  open_.reset();
}

// On the service thread, which must never make the program's own work wait on it for long.
bool Core::serve() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  // Housekeeping may open a socket, and that must be in the endpoint's network namespace.
  if (!lock || network_namespace() != network_namespace_) {
    housekeeping_due_.store(true, std::memory_order_relaxed);
    return false;
  }
  if (sleeping_) return false;
  do_housekeeping();
  update_descriptor();
  return true;
}

void Core::do_housekeeping() {
  housekeeping_due_.store(false, std::memory_order_relaxed);
  open_->do_housekeeping();
}

// So that a program that only spins on the data path still completes its joins and defends.
void Core::do_housekeeping_if_due() {
  if (settings_.progress == Progress::automatic) {
    if (housekeeping_due_.load(std::memory_order_relaxed)) [[unlikely]]
      do_housekeeping();
  } else if (const Time now = Clock::now(); now >= next_housekeeping_) {
    next_housekeeping_ = now + 1ms;
    do_housekeeping();
  }
}

void Core::update_descriptor() noexcept {
  stat_is_waiting_.store(open_->update_ready_descriptor(), std::memory_order_relaxed);
}

OpenEndpoint& Call::require_open() const {
  if (core_ == nullptr) throw Error(Status::closed, describe(Status::closed));
  return *core_->open_;
}

// No descriptor tells when a socket's queue is empty, so this one looks every millisecond.
bool Call::flush(Duration timeout) {
  return *this && wait(timeout, Wake::sends, [&] { return (*this)->fabric().drained(); }, 1ms);
}

bool Call::arm(Wake wake) const noexcept {
  if (wake == Wake::sends) (*this)->fabric().arm_send(true);
  return wake != Wake::datagrams || (*this)->fabric().arm_receive();
}

void Call::sleep(Wake wake, Time until) {
  const OpenEndpoint& all = *core_->open_;
  int fd = -1;
  if (wake == Wake::datagrams) fd = all.fabric().receive_fd();
  if (wake == Wake::sends) fd = all.fabric().send_fd();
  core_->sleeping_ = true;
  lock_.unlock();
  const bool housekeeping = sleep_on(fd, all.housekeeping_fd(), until);
  lock_.lock();
  core_->sleeping_ = false;
  if (housekeeping) do_housekeeping();
}

}  // namespace verbcast::detail
