#include "endpoint/core.hpp"

namespace verbcast::detail {

using namespace std::chrono_literals;

Core::Core(Settings settings)
    : settings_(std::move(settings)), parts_(std::make_unique<Parts>(settings_)) {
  if (settings_.progress == Progress::automatic) {
    service_.emplace(std::vector{parts_->chores.fd()}, [this] { return serve(); });
  }
}

void Core::close() noexcept {
  // The kernel goes on sending for a closed socket. A destroyed queue pair does not.
  if (settings_.fabric.kind == FabricKind::verbs) Call(this).flush(device_grace);
  service_.reset();
  const std::scoped_lock lock(mutex_);
  parts_.reset();
}

// On the service thread, which must never make the owner's own work wait on it for long.
bool Core::serve() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  // A chore may open a socket, and that must be in the endpoint's network namespace.
  if (!lock || network_namespace() != network_namespace_) {
    chores_due_.store(true, std::memory_order_relaxed);
    return false;
  }
  if (sleeping_) return false;
  do_chores();
  publish();
  return true;
}

void Core::do_chores() {
  chores_due_.store(false, std::memory_order_relaxed);
  parts_->do_chores();
}

// So that a program that only spins on the data path still completes its joins and defends.
void Core::do_chores_if_due() {
  if (settings_.progress == Progress::automatic) {
    if (chores_due_.load(std::memory_order_relaxed)) [[unlikely]]
      do_chores();
  } else if (const Time now = Clock::now(); now >= next_chores_) {
    next_chores_ = now + 1ms;
    do_chores();
  }
}

void Core::publish() noexcept {
  auto& outlet = parts_->outlet;
  if (!outlet) return;
  const bool asked = parts_->reporter.is_asked();
  owes_report_.store(asked, std::memory_order_relaxed);
  const bool owed = parts_->transmitter.owes_event();
  if (std::exchange(outlet->sends_armed, owed) || owed) parts_->fabric->arm_send(owed);
  outlet->work_waiting.set(!parts_->events.empty() || outlet->unread_datagrams || asked ||
                           (owed && parts_->transmitter.due_event()));
}

Parts& Call::parts() const {
  if (core_ == nullptr) throw Error(Status::closed, describe(Status::closed));
  return *core_->parts_;
}

// No descriptor tells when a socket's queue is empty, so this one looks every millisecond.
bool Call::flush(Duration timeout) {
  return *this && wait(timeout, Wake::sends, [&] { return (*this)->fabric->drained(); }, 1ms);
}

bool Call::arm(Wake wake) const noexcept {
  if (wake == Wake::sends) (*this)->fabric->arm_send(true);
  return wake != Wake::datagrams || (*this)->fabric->arm_receive();
}

void Call::sleep(Wake wake, Time until) {
  const Parts& all = *core_->parts_;
  int fd = -1;
  if (wake == Wake::datagrams) fd = all.fabric->receive_fd();
  if (wake == Wake::sends) fd = all.fabric->send_fd();
  core_->sleeping_ = true;
  lock_.unlock();
  const bool chores = sleep_on(fd, all.chores.fd(), until);
  lock_.lock();
  core_->sleeping_ = false;
  if (chores) do_chores();
}

}  // namespace verbcast::detail
