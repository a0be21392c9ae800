#pragma once

#include "link/uplink.hpp"
#include "runtime/poller.hpp"

namespace verbcast::detail {

/// Endpoint::fd(): one descriptor that is readable whenever the program has something to do. It
/// gathers the fabric's descriptors, and a flag for the work that none of those shows.
class ReadyDescriptor {
 public:
  /// Throws Error.
  ReadyDescriptor(const Uplink& uplink, int housekeeping_fd) : uplink_(uplink) {
    poller_.watch(flag_.fd());
    poller_.watch(housekeeping_fd);
    watch_fabric();
  }

  [[nodiscard]] int fd() const noexcept { return poller_.fd(); }

  /// For a fabric that is new. Throws Error.
  void watch_fabric() {
    poller_.watch(uplink_.fabric().receive_fd());
    poller_.watch(uplink_.fabric().send_fd());
    unread_datagrams_ = !uplink_.fabric().arm_receive();
  }
  /// Before the fabric is closed.
  void forget_fabric() noexcept {
    poller_.forget(uplink_.fabric().receive_fd());
    poller_.forget(uplink_.fabric().send_fd());
  }

  /// The program has been given `count` datagrams.
  void note_batch(std::size_t count) noexcept {
    // After a large batch more is likely, and an interrupt for it would be wasted.
    constexpr std::size_t large_batch = 32;
    unread_datagrams_ = count >= large_batch || !uplink_.fabric().arm_receive();
  }
  /// Whether completed sends are to make the descriptor readable.
  void arm_sends(bool wanted) noexcept {
    if (std::exchange(sends_armed_, wanted) || wanted) uplink_.fabric().arm_send(wanted);
  }
  /// Has the next arm_sends() quiet the fabric's descriptor, even if sends were not armed.
  void recheck_sends() noexcept { sends_armed_ = true; }
  void update(bool has_events) noexcept { flag_.set(has_events || unread_datagrams_); }

 private:
  const Uplink& uplink_;
  Poller poller_;
  Flag flag_;
  bool unread_datagrams_ = false;
  bool sends_armed_ = false;
};

}  // namespace verbcast::detail
