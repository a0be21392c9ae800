#pragma once

#include <span>

#include "fabric/verbs/device.hpp"

namespace verbcast::detail {

/// A completion queue with a channel of its own to sleep on.
class CompletionQueue {
 public:
  CompletionQueue(const Device& device, std::uint32_t depth);

  [[nodiscard]] ibv_cq* get() const noexcept { return queue_.get(); }
  [[nodiscard]] int fd() const noexcept { return channel_->fd; }

  /// Fills the start of `completions`.
  std::span<ibv_wc> poll(std::span<ibv_wc> completions) noexcept {
    const int count = ibv_poll_cq(get(), static_cast<int>(completions.size()), completions.data());
    return completions.first(count > 0 ? static_cast<std::size_t>(count) : 0);
  }

  /// Makes fd() unreadable.
  void quiet() noexcept;
  /// Makes fd() readable at the next completion. It does not show those that are already queued.
  void arm() noexcept { ibv_req_notify_cq(get(), 0); }

 private:
  RdmaHandle<ibv_comp_channel, &RdmaCore::ibv_destroy_comp_channel> channel_;
  CloseInChild channel_fd_;
  RdmaHandle<ibv_cq, &RdmaCore::ibv_destroy_cq> queue_;
};

}  // namespace verbcast::detail
