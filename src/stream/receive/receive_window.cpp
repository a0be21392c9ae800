#include "stream/receive/receive_window.hpp"

#include <array>
#include <bit>
#include <utility>

namespace verbcast::detail {

ReceiveWindow::ReceiveWindow(Sequence first, std::size_t slots, BlockPool& pool)
    : pool_(pool),
      size_(slots),
      blocks_(std::bit_ceil(slots) / block_size),
      block_mask_(blocks_.size() - 1),
      start_(block_start(first)),
      whole_from_(first),
      consumed_(first),
      acknowledged_(first),
      end_(first) {}

ReceiveWindow::~ReceiveWindow() {
  for (Place& each : blocks_) pool_.give_back(std::move(each));
}

void ReceiveWindow::store(Sequence sequence, Bytes bytes, Arrival arrival, std::byte* message) {
  ReceivedBlock& block = block_of(sequence);
  ReceivedBlock::Slot& slot = block.slots[sequence % block_size];
  Symbol& symbol = slot.symbol;
  slot.arrived = arrival.time;
  slot.repaired = arrival.repaired;
  if (message == nullptr) {
    slot.follows_head = true;
    const Bytes whole = bytes.first(symbol.head_size() + symbol.body.size());
    std::byte* const buffer = pool_.allocate(block, whole.size());
    append(buffer, whole);
    symbol.body = {buffer + symbol.head_size(), symbol.body.size()};
  } else {
    slot.keep_head(bytes);
    slot.move_body(message);
  }
  if (arrival.repaired) last_repaired_ = sequence;
  block.held[sequence % block_size] = true;
  end_ = std::max(end_, sequence + 1);
  if (sequence != acknowledged_) return;
  do {
    ++acknowledged_;
  } while (acknowledged_ < end_ && holds(acknowledged_));
}

std::span<ReceivedBlock::Slot> ReceiveWindow::slots_to_fill(Sequence first) {
  if (first != acknowledged_ || first != end() || first >= limit()) return {};
  ReceivedBlock& block = open_block(first);
  return std::span(block.slots).subspan(block.parities.empty() ? first % block_size : block_size);
}

void ReceiveWindow::note_filled(std::size_t count) noexcept {
  block_of(acknowledged_).held |= ~BlockSet{} >> (block_size - count)
                                                     << (acknowledged_ % block_size);
  end_ = acknowledged_ += count;
}

// A copy for parity's sake is wasted unless the rest of its block has a loss. So a path that has
// lost nothing lately does without, and would mend that one block by retransmission.
void ReceiveWindow::vacate(Bytes memory, Sequence first, Sequence last, Sequence read) {
  const bool is_lossy = last_repaired_ + size_ > read;
  for (Sequence each = std::max(first, start_); each <= last; ++each) {
    if (!holds(each) || !contains(memory, symbol(each).body)) continue;
    ReceivedBlock& block = block_of(each);
    if (each < read && (block.held.all() || !is_lossy)) {
      block.without_parity = true;
      each = std::min(block_start(each) + block_size, read) - 1;
      continue;
    }
    ReceivedBlock::Slot& slot = slot_of(each);
    std::byte* const body =
        append(pool_.allocate(block, slot.head.size() + slot.symbol.body.size()), slot.head);
    append(body, slot.symbol.body);
    slot.symbol.body = {body, slot.symbol.body.size()};
    slot.follows_head = true;
  }
}

bool ReceiveWindow::store_parity(Sequence block, std::uint8_t row, Bytes bytes) {
  if (!is_whole(block) || row >= parity_rows) return false;
  const BlockSet& held = open_block(block).held;
  auto& parities = block_of(block).parities;
  if (held.all() || std::ranges::count(parities, row, &Parity::row) > 0) return false;
  // Parities of one block have one size, so either the old or the new are damaged. Try the new.
  if (!parities.empty() && parities.front().bytes.size() != bytes.size()) parities.clear();
  parities.push_back({row, {bytes.begin(), bytes.end(), parities.get_allocator()}});
  return true;
}

std::span<const Bytes> ReceiveWindow::restore(Sequence block, ParityCoder& coder,
                                              BlockSet& missing) {
  const BlockSet& held = block_of(block).held;
  auto& parities = block_of(block).parities;
  if (parities.empty() || held.count() + parities.size() < block_size) return {};
  const std::pmr::vector<Parity> used = std::exchange(parities, {});
  missing = ~held;
  if (missing.none() || !is_whole(block)) return {};
  std::array<SymbolPieces, block_size> symbols;
  for (std::size_t i = 0; i < block_size; ++i) {
    if (!held[i]) continue;
    const ReceivedBlock::Slot& slot = slot_of(block + i);
    const Bytes body = slot.symbol.body;
    const std::size_t head = slot.symbol.head_size();
    // In one piece where possible, since the coder is slow on a piece as short as a head.
    symbols[i] = slot.follows_head ? SymbolPieces{{body.data() - head, head + body.size()}}
                                   : SymbolPieces{slot.head, body};
  }
  return coder.decode(symbols, missing, std::span(used).first(missing.count()));
}

void ReceiveWindow::give_up(Sequence before) noexcept {
  if (before <= acknowledged_) return;
  whole_from_ = acknowledged_ = before;
  while (holds(acknowledged_)) ++acknowledged_;
}

void ReceiveWindow::consume(Sequence before) noexcept {
  consumed_ = before;
  const Sequence end = std::min(block_start(before), limit());
  for (Sequence block = start_; block < end; block += block_size)
    pool_.give_back(std::move(place_of(block)));
  start_ = block_start(before);
}

void ReceiveWindow::trim() noexcept {
  if (consumed_ < end()) return;
  pool_.give_back(std::move(place_of(start_)));
  whole_from_ = consumed_;
}

void ReceiveWindow::list_needs(Sequence edge, std::size_t most, std::uint32_t heard,
                               std::vector<Need>& needs) const {
  edge = std::min(edge, limit());
  for (Sequence block = block_start(acknowledged_); block < edge && needs.size() < most;
       block += block_size) {
    const Place& place = place_of(block);
    const BlockSet held = place ? place->held : BlockSet{};
    const std::size_t parities = place ? place->parities.size() : 0;
    const std::size_t before = acknowledged_ - std::min(block, acknowledged_);
    const std::size_t after = block + block_size - std::min(block + block_size, edge);
    const BlockSet missing = ~held & (~BlockSet{} << before) & (~BlockSet{} >> after);
    if (missing.none()) continue;
    const bool by_parity = after == 0 && is_whole(block);
    needs.push_back({static_cast<std::uint32_t>(block),
                     static_cast<std::uint8_t>(by_parity ? missing.count() - parities : 0), missing,
                     heard});
  }
}

}  // namespace verbcast::detail
