#include "fabric/verbs/completion_queue.hpp"

#include <sched.h>

#include <algorithm>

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
  // Each vector is an interrupt of its own, so the processes of a host should not all share one.
  const int vector = std::max(sched_getcpu(), 0) % std::max(device.context()->num_comp_vectors, 1);
  queue_.reset(rdma().ibv_create_cq(device.context(), static_cast<int>(depth), nullptr,
                                    channel_.get(), vector));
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
