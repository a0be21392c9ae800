// A queue pair's posted receive buffers. Datagrams wait in the endpoint until deliver() copies them
// there. It is used under its queue pair's lock.
#pragma once

#include "completion.hpp"
#include "memory.hpp"
#include "wire.hpp"

namespace standin {

class ReceiveQueue {
 public:
  static constexpr std::size_t batch_size = 128;
  enum class Delivered : std::uint8_t { nothing, some, error };

  /// With `block_own`, the queue pair's own multicasts are dropped.
  ReceiveQueue(const ibv_qp& qp, const ibv_qp_cap& capacity, Domain& domain,
               CompletionQueue& completions, bool block_own);

  [[nodiscard]] std::size_t size() const noexcept { return count_; }
  /// Throws for a request that is malformed, or has no room.
  void post(const ibv_recv_wr& request);
  /// Fills at most `limit` buffers. After an error, the queue pair must enter its error state.
  Delivered deliver(Wire& wire, std::size_t limit);
  /// Completes every request with a flush error.
  void flush();
  void clear() noexcept { count_ = 0; }

 private:
  struct Posted {
    std::uint64_t id = 0;
    std::size_t entries = 0;
  };

  /// Returns whether all went well.
  bool place(std::span<const verbcast::Datagram> batch, const Wire& wire,
             const IpAddress& own_address);
  std::size_t pop() noexcept;

  const ibv_qp& qp_;
  const ibv_qp_cap& capacity_;
  Domain& domain_;
  CompletionQueue& completions_;
  bool block_own_;
  std::vector<Posted> posted_;  // A ring, whose size is a power of two.
  std::vector<ibv_sge> entries_;
  std::size_t oldest_ = 0;
  std::size_t count_ = 0;
  std::array<ibv_wc, batch_size> batch_{};
};

}  // namespace standin
