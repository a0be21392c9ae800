// The packets that a receiver holds of one stream, and what it knows to be missing.
#pragma once

#include <memory>
#include <vector>

#include "base/slot_pool.hpp"
#include "stream/control.hpp"
#include "stream/parity.hpp"

namespace verbcast::detail {

/// It runs from the start of the block that the program is reading, since parity needs the rest of
/// a block in order to restore a part.
class ReceiveWindow {
 public:
  ReceiveWindow(Sequence first, std::size_t slots, std::size_t packet_size);

  [[nodiscard]] bool wants(Sequence sequence) const noexcept {
    return sequence >= acknowledged_ && sequence < limit() && !holds(sequence);
  }
  [[nodiscard]] bool holds(Sequence sequence) const noexcept {
    return sequence >= start_ && sequence < limit() &&
           block_of(sequence).held[sequence % block_size];
  }
  /// One that it wants. `bytes` are those that `symbol` was read from. With an `owner`, the
  /// symbol's body already lies in that, and is not copied.
  void store(Sequence sequence, Bytes bytes, const Symbol& symbol,
             std::shared_ptr<void> owner) noexcept;
  /// One that it holds.
  [[nodiscard]] const Symbol& symbol(Sequence sequence) const noexcept {
    return slots_[sequence % slots_.size()].symbol;
  }

  /// False if it is of no use.
  bool store_parity(Sequence block, std::uint8_t row, Bytes bytes);
  /// If `block` has enough parities, uses them up and gives what they restore, for each bit that it
  /// sets in `missing`.
  std::span<const std::vector<std::byte>> restore(Sequence block, ParityCoder& coder,
                                                  BlockSet& missing);

  /// What is not here from before `before` will never come.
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
    std::vector<Parity> parities;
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
  /// Whether parity can serve it: not if we joined within it, or gave a part of it up.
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
