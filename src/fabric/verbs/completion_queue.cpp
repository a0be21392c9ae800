#include "fabric/verbs/completion_queue.hpp"

#include "base/errors.hpp"
#include "runtime/fd.hpp"

namespace verbcast::detail {

CompletionQueue::CompletionQueue(const Device& device, std::uint32_t depth) {
  {
    const auto lock = hold_off_fork();
    channel_.reset(rdma().ibv_create_comp_channel(device.context()));
    if (!channel_) throw errno_error("create a completion channel");
    channel_fd_ = adopt_descriptor(channel_->fd);
  }
  queue_.reset(
      rdma().ibv_create_cq(device.context(), static_cast<int>(depth), nullptr, channel_.get(), 0));
  if (queue_) return;
  const int error = errno;
  throw device.pinning_error(fmt::format("create a completion queue of {} entries", depth), error);
}

void CompletionQueue::quiet() noexcept {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  while (rdma().ibv_get_cq_event(channel_.get(), &queue, &context) == 0) {
    rdma().ibv_ack_cq_events(queue, 1);
  }
}

}  // namespace verbcast::detail
