// The packets that a receiver holds of one stream, and what it knows to be missing.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "runtime/slot_pool.hpp"
#include "stream/wire/control.hpp"
#include "stream/wire/parity.hpp"

namespace verbcast::detail {

/// How a symbol came.
struct Arrival {
  Time time{};
  bool repaired = false;

  void merge(Arrival other) noexcept {
    time = std::max(time, other.time);
    repaired = repaired || other.repaired;
  }
};

/// The window runs from the start of the block that the program is reading, since parity needs the
/// rest of a block in order to restore a part.
class ReceiveWindow {
 public:
  ReceiveWindow(Sequence first, std::size_t slots, std::size_t packet_size,
                std::pmr::memory_resource& pool);

  [[nodiscard]] bool wants(Sequence sequence) const noexcept {
    return sequence >= acknowledged_ && sequence < limit() && !holds(sequence);
  }
  [[nodiscard]] bool holds(Sequence sequence) const noexcept {
    return sequence >= start_ && sequence < limit() &&
           block_of(sequence).held[sequence % block_size];
  }
  /// Requires wants(sequence). The symbol is read right here: a copy would load in large pieces
  /// what was just stored in small ones, and so wait for the copy of the last packet's body to
  /// finish.
  Symbol& symbol_to_read(Sequence sequence) noexcept { return slot_of(sequence).symbol; }
  /// After that, with the same `bytes`. If the symbol's body lies elsewhere by now, it is left
  /// there.
  void store(Sequence sequence, Bytes bytes, Arrival arrival) noexcept;
  /// Keeps `owner`, in which the body of that packet lies, for as long as its block.
  template <typename Owner>
  void keep(Sequence sequence, const std::shared_ptr<Owner>& owner) {
    auto& owners = block_of(sequence).owners;
    if (owners.empty() || owners.back() != owner) owners.emplace_back(owner);
  }
  /// Stops using `memory`, in which packets from `first` to `last` may have their bodies. Those
  /// before `read` are needed only for parity.
  void vacate(Bytes memory, Sequence first, Sequence last, Sequence read) noexcept;
  /// Requires holds(sequence).
  [[nodiscard]] Arrival arrival(Sequence sequence) const noexcept {
    return {slot_of(sequence).arrived, slot_of(sequence).repaired};
  }
  /// Requires holds(sequence).
  [[nodiscard]] const Symbol& symbol(Sequence sequence) const noexcept {
    return slot_of(sequence).symbol;
  }

  /// False if the parity is a duplicate, or its block does not need or cannot use one.
  bool store_parity(Sequence block, std::uint8_t row, Bytes bytes);
  [[nodiscard]] bool has_parities(Sequence sequence) const noexcept {
    return !block_of(sequence).parities.empty();
  }
  /// If `block` has enough parities, uses them up. Sets `missing`, and returns one restored symbol
  /// for each of its bits.
  std::span<const Bytes> restore(Sequence block, ParityCoder& coder, BlockSet& missing);

  /// The missing packets before `before` will never come.
  void give_up(Sequence before) noexcept;
  /// The program has finished with all before `before`.
  void consume(Sequence before) noexcept;
  /// Appends what the blocks lack of the packets before `edge`, oldest first.
  void list_needs(Sequence edge, std::size_t most, std::vector<Need>& needs) const;

  [[nodiscard]] Sequence acknowledged() const noexcept { return acknowledged_; }
  [[nodiscard]] Sequence consumed() const noexcept { return consumed_; }
  [[nodiscard]] Sequence limit() const noexcept { return start_ + size_; }

 private:
  struct alignas(64) Slot {
    Symbol symbol;
    Time arrived{};
    bool repaired = false;
    // Where the body lies elsewhere, the head is here, so that the buffers stay out of the cache.
    std::array<std::byte, Symbol::fragment_head> head{};
  };
  struct Block {
    BlockSet held;
    std::pmr::vector<Parity> parities;
    std::pmr::vector<std::shared_ptr<void>> owners;
    bool vacated = false;  ///< Some of its bodies are gone.
  };

  [[nodiscard]] Slot& slot_of(Sequence sequence) noexcept {
    return slots_[sequence & (slots_.size() - 1)];
  }
  [[nodiscard]] const Slot& slot_of(Sequence sequence) const noexcept {
    return slots_[sequence & (slots_.size() - 1)];
  }
  [[nodiscard]] Block& block_of(Sequence sequence) noexcept {
    return blocks_[(sequence / block_size) & block_mask_];
  }
  [[nodiscard]] const Block& block_of(Sequence sequence) const noexcept {
    return blocks_[(sequence / block_size) & block_mask_];
  }
  [[nodiscard]] std::byte* buffer_of(Sequence sequence) const noexcept {
    return buffers_[static_cast<SlotPool::Slot>(sequence % size_)].data();
  }
  /// Whether parity can restore `block`: not if we joined within it, or gave a part of it up.
  [[nodiscard]] bool is_whole(Sequence block) const noexcept {
    return block >= whole_from_ && block >= start_ && block < limit() && !block_of(block).vacated;
  }

  std::size_t size_;
  // These two are rounded up to a power of two, which spares each packet several divisions.
  std::vector<Slot> slots_;
  std::vector<Block> blocks_;
  std::size_t block_mask_;
  SlotPool buffers_;
  Sequence start_;
  Sequence whole_from_;
  Sequence consumed_;
  Sequence acknowledged_;
  Sequence last_repaired_ = 0;
};

}  // namespace verbcast::detail
