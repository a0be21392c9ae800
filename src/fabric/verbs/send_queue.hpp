// The sending half of a UD queue pair.
#pragma once

#include <array>
#include <deque>
#include <span>

#include "fabric/verbs/completion_queue.hpp"
#include "fabric/verbs/device.hpp"

namespace verbcast::detail {

struct Destination {
  ibv_ah* handle = nullptr;
  Qpn qpn{};
};

/// Posts a batch as one chain, of which only the last request is signalled, and looks at
/// completions only when it needs room or is asked. Requests are numbered, and complete in order.
class SendQueue {
 public:
  /// How many pieces of a datagram can be sent from different places.
  static constexpr std::uint32_t max_pieces = 4;

  SendQueue(const Device& device, Counters& counters);

  /// Begins, or begins again, on a queue pair that has nothing posted.
  void start(ibv_qp* qp, const ibv_qp_cap& capabilities) noexcept;
  /// Writes off what is posted, once the queue pair has been stopped.
  void stop() noexcept;

  SendResult post(const Destination& to, QKey qkey, std::span<const Message> batch,
                  const MemoryRegion* in_place) noexcept;
  /// Takes in the completions, and returns the number of requests that are done.
  std::uint64_t reap() noexcept;
  /// Destroys `handle` once the requests that may use it are done.
  void retire(AddressHandle handle);

  [[nodiscard]] std::uint64_t posted() const noexcept { return posted_; }
  [[nodiscard]] std::size_t room() const noexcept { return depth_ - (posted_ - completed_); }
  [[nodiscard]] bool failed() const noexcept { return failed_; }
  [[nodiscard]] CompletionQueue& completions() noexcept { return completions_; }
  [[nodiscard]] const CompletionQueue& completions() const noexcept { return completions_; }

 private:
  static constexpr std::size_t max_chain = 64;
  using Pieces = std::array<ibv_sge, max_pieces>;

  SendResult post_chain(const Destination& to, QKey qkey, std::span<const Message> chain,
                        const MemoryRegion* in_place) noexcept;
  int lay_out(const Message& message, std::byte* slot, const MemoryRegion& in_place,
              Pieces& pieces) const noexcept;

  std::size_t depth_;
  Counters& counters_;
  SlotPool slots_;  // Request n is copied to slot n modulo the depth.
  std::unique_ptr<MemoryRegion> region_;
  CompletionQueue completions_;
  std::deque<std::pair<std::uint64_t, AddressHandle>> retired_;

  ibv_qp* qp_ = nullptr;
  std::uint32_t max_inline_ = 0;
  int usable_pieces_ = 1;
  std::uint64_t posted_ = 0;
  std::uint64_t completed_ = 0;
  SlotPool::Slot next_slot_ = 0;
  bool failed_ = false;
  std::array<ibv_send_wr, max_chain> requests_{};
  std::array<Pieces, max_chain> pieces_{};
};

}  // namespace verbcast::detail
