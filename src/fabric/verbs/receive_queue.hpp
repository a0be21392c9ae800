// The receiving half of a UD queue pair.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "fabric/verbs/completion_queue.hpp"
#include "fabric/verbs/device.hpp"

namespace verbcast::detail {

/// Keeps the device supplied with buffers, in chains, and turns completions into packets.
class ReceiveQueue {
 public:
  ReceiveQueue(const Device& device, Counters& counters);

  /// Begins, or begins again, on a queue pair that has nothing posted.
  void start(ibv_qp* qp) noexcept;
  /// Takes back what is posted, once the queue pair has been stopped.
  void stop() noexcept;

  std::size_t receive(std::span<Packet> packets) noexcept;
  /// As Fabric::arm_receive().
  bool arm() noexcept;

  [[nodiscard]] bool failed() const noexcept { return failed_; }
  [[nodiscard]] SlotPool& pool() const noexcept { return *pool_; }
  [[nodiscard]] const CompletionQueue& completions() const noexcept { return completions_; }

 private:
  static constexpr std::size_t max_chain = 64;

  void replenish() noexcept;
  bool accept(const ibv_wc& completion, Packet& packet) noexcept;

  std::size_t depth_;
  LinkType link_;
  Counters& counters_;
  std::shared_ptr<SlotPool> pool_;
  std::unique_ptr<MemoryRegion> region_;
  CompletionQueue completions_;

  ibv_qp* qp_ = nullptr;
  std::vector<std::uint8_t> is_posted_;  // By slot.
  std::size_t posted_ = 0;
  std::vector<SlotPool::Slot> handed_out_;
  std::array<ibv_wc, max_chain> polled_{};
  std::span<ibv_wc> unread_;
  bool failed_ = false;
};

}  // namespace verbcast::detail
