#include "runtime/slot_pool.hpp"

#include <sys/mman.h>

#include <utility>

#include "base/bytes.hpp"
#include "base/errors.hpp"

namespace verbcast::detail {
namespace {

// An odd number of cache lines, so that the headers of neighbouring slots fall into different
// cache sets.
std::size_t stride_for(std::size_t slot_size) noexcept {
  constexpr std::size_t line = 64;
  return (((slot_size + line - 1) / line) | 1U) * line;
}

}  // namespace

Pages::Pages(std::size_t size) {
  void* const memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw errno_error("map packet buffers");
  madvise(memory, size, MADV_DONTFORK);
  bytes_ = {static_cast<std::byte*>(memory), size};
}

Pages::~Pages() {
  if (!stamp_.inherited()) munmap(bytes_.data(), bytes_.size());
}

SlotPool::SlotPool(std::size_t slot_size, std::size_t slots, std::size_t max_leased)
    : slot_size_(slot_size),
      stride_(stride_for(slot_size)),
      max_leased_(max_leased),
      pages_(stride_ * slots),
      leases_(slots) {
  leased_out_.reserve(slots);
  free_.reserve(slots);
  for (auto slot = static_cast<Slot>(slots); slot > 0; --slot) free_.push_back(slot - 1);
}

std::optional<SlotPool::Slot> SlotPool::slot_of(Bytes piece) const noexcept {
  if (piece.empty() || !contains(memory(), piece)) return std::nullopt;
  return static_cast<Slot>(static_cast<std::size_t>(piece.data() - memory().data()) / stride_);
}

Lease SlotPool::lease(Slot slot) noexcept {
  if (!is_leased(slot) && leased_slots_.load(std::memory_order_acquire) >= max_leased_) return {};
  if (leases_[slot].fetch_add(1, std::memory_order_relaxed) == 0) {
    leased_slots_.fetch_add(1, std::memory_order_relaxed);
  }
  return {shared_from_this(), slot};
}

void SlotPool::end_lease(Slot slot) noexcept {
  if (leases_[slot].fetch_sub(1, std::memory_order_release) == 1) {
    leased_slots_.fetch_sub(1, std::memory_order_release);
  }
}

void SlotPool::collect_ended_leases() noexcept {
  std::erase_if(leased_out_, [this](Slot slot) {
    if (is_leased(slot)) return false;
    free_.push_back(slot);
    return true;
  });
}

Lease::Lease(std::shared_ptr<SlotPool> pool, std::uint32_t slot) noexcept
    : pool_(std::move(pool)), slot_(slot) {}

Lease& Lease::operator=(Lease&& other) noexcept {
  Lease previous(std::move(other));
  std::swap(pool_, previous.pool_);
  std::swap(slot_, previous.slot_);
  return *this;
}

Lease::~Lease() {
  if (pool_) pool_->end_lease(slot_);
}

}  // namespace verbcast::detail
