// The packets that a receiver holds of one stream, and what it knows to be missing.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "stream/receive/block_pool.hpp"
#include "stream/wire/control.hpp"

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
  ReceiveWindow(Sequence first, std::size_t slots, BlockPool& pool);
  ReceiveWindow(const ReceiveWindow&) = delete;
  ReceiveWindow& operator=(const ReceiveWindow&) = delete;
  ~ReceiveWindow();

  [[nodiscard]] bool wants(Sequence sequence) const noexcept {
    return sequence >= acknowledged_ && sequence < limit() && !holds(sequence);
  }
  [[nodiscard]] bool holds(Sequence sequence) const noexcept {
    return sequence >= start_ && sequence < limit() && place_of(sequence) &&
           block_of(sequence).held[sequence % block_size];
  }
  /// Requires wants(sequence). The symbol is read right here: a copy would load in large pieces
  /// what was just stored in small ones, and so wait for the copy of the last packet's body to
  /// finish.
  Symbol& symbol_to_read(Sequence sequence) {
    return open_block(sequence).slots[sequence % block_size].symbol;
  }
  /// After that, with the same `bytes`. Unless `message` is null, a fragment's body goes there.
  void store(Sequence sequence, Bytes bytes, Arrival arrival, std::byte* message);
  /// If all before `first` has come and nothing after it: the rest of its block, for the caller to
  /// fill from the front. Otherwise none.
  std::span<ReceivedBlock::Slot> slots_to_fill(Sequence first);
  void note_filled(std::size_t count) noexcept;
  /// Keeps `owner`, in which the body of that packet lies, for as long as its block.
  template <typename Owner>
  void keep(Sequence sequence, const std::shared_ptr<Owner>& owner) {
    auto& owners = block_of(sequence).owners;
    if (owners.empty() || owners.back() != owner) owners.emplace_back(owner);
  }
  /// Stops using `memory`, in which packets from `first` to `last` may have their bodies. Those
  /// before `read` are needed only for parity.
  void vacate(Bytes memory, Sequence first, Sequence last, Sequence read);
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
  /// Requires holds(sequence).
  [[nodiscard]] bool has_parities(Sequence sequence) const noexcept {
    return !block_of(sequence).parities.empty();
  }
  /// If `block` has enough parities, uses them up. Sets `missing`, and returns one restored symbol
  /// for each of its bits.
  std::span<const Bytes> restore(Sequence block, ParityCoder& coder, BlockSet& missing);

  /// Requires that restore() has just been called for `block`.
  void forgo_parity(Sequence block) noexcept { block_of(block).without_parity = true; }

  /// The missing packets before `before` will never come.
  void give_up(Sequence before) noexcept;
  /// The program has finished with all before `before`.
  void consume(Sequence before) noexcept;
  /// If the program has taken all that is here, lets go of what is kept only for parity.
  void trim() noexcept;
  /// Appends what the blocks lack of the packets before `edge`, oldest first. `heard` is as in
  /// Need.
  void list_needs(Sequence edge, std::size_t most, std::uint32_t heard,
                  std::vector<Need>& needs) const;

  [[nodiscard]] Sequence acknowledged() const noexcept { return acknowledged_; }
  [[nodiscard]] Sequence consumed() const noexcept { return consumed_; }
  /// No packet from here on is held.
  [[nodiscard]] Sequence end() const noexcept { return std::max(end_, acknowledged_); }
  [[nodiscard]] Sequence limit() const noexcept { return start_ + size_; }

 private:
  using Place = std::unique_ptr<ReceivedBlock>;

  /// It is null until a packet of that block comes.
  [[nodiscard]] Place& place_of(Sequence sequence) noexcept {
    return blocks_[(sequence / block_size) & block_mask_];
  }
  [[nodiscard]] const Place& place_of(Sequence sequence) const noexcept {
    return blocks_[(sequence / block_size) & block_mask_];
  }
  ReceivedBlock& open_block(Sequence sequence) {
    Place& place = place_of(sequence);
    if (!place) [[unlikely]]
      place = pool_.take();
    return *place;
  }
  // These two require that the block is open.
  [[nodiscard]] ReceivedBlock& block_of(Sequence sequence) const noexcept {
    return *place_of(sequence);
  }
  [[nodiscard]] ReceivedBlock::Slot& slot_of(Sequence sequence) const noexcept {
    return block_of(sequence).slots[sequence % block_size];
  }
  /// Whether parity can restore `block`: not if we joined within it, or gave a part of it up.
  [[nodiscard]] bool is_whole(Sequence block) const noexcept {
    return block >= whole_from_ && block >= start_ && block < limit() &&
           (!place_of(block) || !block_of(block).without_parity);
  }

  BlockPool& pool_;
  std::size_t size_;
  std::vector<Place> blocks_;  // Rounded up to a power of two, which spares each packet a division.
  std::size_t block_mask_;
  Sequence start_;
  Sequence whole_from_;
  Sequence consumed_;
  Sequence acknowledged_;
  Sequence end_;
  Sequence last_repaired_ = 0;
};

}  // namespace verbcast::detail
