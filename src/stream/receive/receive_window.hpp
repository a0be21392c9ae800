// The packets that a receiver holds of one stream, and what it knows to be missing.
#pragma once

#include <memory>
#include <vector>

#include "runtime/slot_pool.hpp"
#include "stream/wire/control.hpp"
#include "stream/wire/parity.hpp"

namespace verbcast::detail {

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
  /// Requires wants(sequence). `bytes` are those that `symbol` was read from. With an `owner`, the
  /// symbol's body already lies in that, and is not copied.
  void store(Sequence sequence, Bytes bytes, const Symbol& symbol,
             std::shared_ptr<void> owner) noexcept;
  /// Requires holds(sequence).
  [[nodiscard]] const Symbol& symbol(Sequence sequence) const noexcept {
    return slots_[sequence % slots_.size()].symbol;
  }

  /// False if the parity is a duplicate, or its block does not need or cannot use one.
  bool store_parity(Sequence block, std::uint8_t row, Bytes bytes);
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
  [[nodiscard]] Sequence limit() const noexcept { return start_ + slots_.size(); }

 private:
  struct Slot {
    Symbol symbol;
    std::shared_ptr<void> owner;
  };
  struct Block {
    BlockSet held;
    std::pmr::vector<Parity> parities;
  };

  [[nodiscard]] Block& block_of(Sequence sequence) noexcept {
    return blocks_[sequence / block_size % blocks_.size()];
  }
  [[nodiscard]] const Block& block_of(Sequence sequence) const noexcept {
    return blocks_[sequence / block_size % blocks_.size()];
  }
  [[nodiscard]] std::byte* buffer_of(Sequence sequence) const noexcept {
    return buffers_[static_cast<SlotPool::Slot>(sequence % slots_.size())].data();
  }
  /// Whether parity can restore `block`: not if we joined within it, or gave a part of it up.
  [[nodiscard]] bool is_whole(Sequence block) const noexcept {
    return block >= whole_from_ && block >= start_ && block < limit();
  }

  std::vector<Slot> slots_;
  std::vector<Block> blocks_;
  SlotPool buffers_;
  Sequence start_;
  Sequence whole_from_;
  Sequence consumed_;
  Sequence acknowledged_;
};

}  // namespace verbcast::detail
