// Packet buffers.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <verbcast/buffers.hpp>

#include "runtime/fork.hpp"

namespace verbcast::detail {

/// Whole pages that a forked child does not inherit, so that copy-on-write never takes them from
/// under a device. They cost nothing until they are touched.
class Pages {
 public:
  explicit Pages(std::size_t size);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }

 private:
  std::span<std::byte> bytes_;
  ForkStamp stamp_;
};

/// Equal buffers that one owner takes and gives back, with no lock and no allocation. While it has
/// a slot, the owner may lease it to someone else; the slot then stays out of use until that Lease
/// ends, on whatever thread.
class SlotPool : public std::enable_shared_from_this<SlotPool> {
 public:
  using Slot = std::uint32_t;

  /// At most `max_leased` slots are on lease at a time.
  SlotPool(std::size_t slot_size, std::size_t slots, std::size_t max_leased);

  [[nodiscard]] std::span<std::byte> memory() const noexcept { return pages_.bytes(); }
  [[nodiscard]] std::span<std::byte> operator[](Slot slot) const noexcept {
    return {memory().data() + (slot * stride_), slot_size_};
  }
  /// The slot that `piece` starts in, if it lies in this pool.
  [[nodiscard]] std::optional<Slot> slot_of(Bytes piece) const noexcept;

  /// Prefers the slot that came back last, which is still in the cache.
  std::optional<Slot> take() noexcept {
    if (free_.empty()) collect_ended_leases();
    if (free_.empty()) return std::nullopt;
    const Slot slot = free_.back();
    free_.pop_back();
    return slot;
  }

  void give_back(Slot slot) noexcept { (is_leased(slot) ? leased_out_ : free_).push_back(slot); }

  /// An empty Lease if too many slots are on lease.
  Lease lease(Slot slot) noexcept;

 private:
  friend Lease;

  // Acquire pairs with the release in end_lease(): the holder has finished with the bytes.
  [[nodiscard]] bool is_leased(Slot slot) const noexcept {
    return leases_[slot].load(std::memory_order_acquire) != 0;
  }
  void end_lease(Slot slot) noexcept;
  void collect_ended_leases() noexcept;

  std::size_t slot_size_;
  std::size_t stride_;
  std::size_t max_leased_;
  Pages pages_;
  std::vector<Slot> free_;
  std::vector<Slot> leased_out_;  // Given back while on lease.
  std::vector<std::atomic<std::uint32_t>> leases_;
  std::atomic<std::size_t> leased_slots_{0};
};

}  // namespace verbcast::detail
