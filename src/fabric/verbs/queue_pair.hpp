// A UD queue pair that puts itself back in service after an error.
#pragma once

#include <span>

#include "fabric/verbs/receive_queue.hpp"
#include "fabric/verbs/send_queue.hpp"

namespace verbcast::detail {

class QueuePair {
 public:
  QueuePair(Device& device, Counters& counters);

  [[nodiscard]] ibv_qp* get() const noexcept { return qp_.get(); }
  [[nodiscard]] Qpn qpn() const noexcept { return Qpn{qp_->qp_num}; }
  [[nodiscard]] SendQueue& sends() noexcept { return sends_; }
  [[nodiscard]] const SendQueue& sends() const noexcept { return sends_; }
  [[nodiscard]] ReceiveQueue& receives() noexcept { return receives_; }
  [[nodiscard]] const ReceiveQueue& receives() const noexcept { return receives_; }

  void set_qkey(QKey qkey);

  SendResult send(const Destination& to, std::span<const Message> batch,
                  const MemoryRegion* in_place) noexcept {
    const SendResult result = sends_.post(to, qkey_, batch, in_place);
    if (sends_.failed()) [[unlikely]]
      restart();
    return result;
  }

  std::size_t receive(std::span<Packet> packets) noexcept {
    const std::size_t count = receives_.receive(packets);
    if (receives_.failed()) [[unlikely]]
      restart();
    return count;
  }

  /// As SendQueue::reap().
  std::uint64_t reap() noexcept {
    sends_.reap();
    if (sends_.failed()) [[unlikely]]
      restart();
    return sends_.reap();
  }

 private:
  int start() noexcept;
  void restart() noexcept;
  int move_to(ibv_qp_state state, int more_attributes = 0) noexcept;

  Device& device_;
  SendQueue sends_;
  ReceiveQueue receives_;
  RdmaHandle<ibv_qp, &RdmaCore::ibv_destroy_qp> qp_;
  ibv_qp_cap capabilities_{};
  QKey qkey_ = default_qkey;
};

}  // namespace verbcast::detail
