#include "stream/receive/receive_window.hpp"

#include <array>
#include <bit>
#include <utility>

namespace verbcast::detail {

ReceiveWindow::ReceiveWindow(Sequence first, std::size_t slots, std::size_t packet_size,
                             std::pmr::memory_resource& pool)
    : size_(slots),
      slots_(std::bit_ceil(slots)),
      block_mask_((slots_.size() / block_size) - 1),
      buffers_(packet_size - PacketHeader::size, slots, 0),
      start_(block_start(first)),
      whole_from_(first),
      consumed_(first),
      acknowledged_(first) {
  blocks_.reserve(block_mask_ + 1);
  while (blocks_.size() <= block_mask_)
    blocks_.push_back(
        {{}, std::pmr::vector<Parity>(&pool), std::pmr::vector<std::shared_ptr<void>>(&pool)});
}

void ReceiveWindow::store(Sequence sequence, Bytes bytes, Arrival arrival) noexcept {
  Slot& slot = slot_of(sequence);
  constexpr Sequence ahead = 8;  // The slots come round too seldom to stay in the cache.
  __builtin_prefetch(&slot_of(sequence + ahead), 1);
  slot.arrived = arrival.time;
  slot.repaired = arrival.repaired;
  if (Symbol& symbol = slot.symbol; symbol.body.data() == bytes.data() + symbol.head_size()) {
    std::byte* const buffer = buffer_of(sequence);
    append(buffer, bytes.first(symbol.head_size() + symbol.body.size()));
    symbol.body = {buffer + symbol.head_size(), symbol.body.size()};
  } else {
    std::memcpy(slot.head.data(), bytes.data(), slot.head.size());
  }
  if (arrival.repaired) last_repaired_ = sequence;
  block_of(sequence).held.set(sequence % block_size);
  while (holds(acknowledged_)) ++acknowledged_;
}

// A copy for parity's sake is wasted unless the rest of its block has a loss. So a path that has
// lost nothing lately does without, and would mend that one block by retransmission.
void ReceiveWindow::vacate(Bytes memory, Sequence first, Sequence last, Sequence read) noexcept {
  const bool is_lossy = last_repaired_ + size_ > read;
  for (Sequence each = std::max(first, start_); each <= last; ++each) {
    Slot& slot = slot_of(each);
    if (!holds(each) || !contains(memory, slot.symbol.body)) continue;
    if (Block& block = block_of(each); each < read && (block.held.all() || !is_lossy)) {
      block.vacated = true;
      each = std::min(block_start(each) + block_size, read) - 1;
      continue;
    }
    std::byte* const body = append(buffer_of(each), slot.head);
    append(body, slot.symbol.body);
    slot.symbol.body = {body, slot.symbol.body.size()};
  }
}

bool ReceiveWindow::store_parity(Sequence block, std::uint8_t row, Bytes bytes) {
  if (!is_whole(block) || row >= parity_rows) return false;
  auto& [held, parities, owners, vacated] = block_of(block);
  if (held.all() || std::ranges::count(parities, row, &Parity::row) > 0) return false;
  // Parities of one block have one size, so either the old or the new are damaged. Try the new.
  if (!parities.empty() && parities.front().bytes.size() != bytes.size()) parities.clear();
  parities.push_back({row, {bytes.begin(), bytes.end(), parities.get_allocator()}});
  return true;
}

std::span<const Bytes> ReceiveWindow::restore(Sequence block, ParityCoder& coder,
                                              BlockSet& missing) {
  auto& [held, parities, owners, vacated] = block_of(block);
  if (parities.empty() || held.count() + parities.size() < block_size) return {};
  const std::pmr::vector<Parity> used = std::exchange(parities, {});
  missing = ~held;
  if (missing.none() || !is_whole(block)) return {};
  std::array<SymbolPieces, block_size> symbols;
  for (std::size_t i = 0; i < block_size; ++i) {
    if (!held[i]) continue;
    const Symbol& each = symbol(block + i);
    const std::byte* const head = buffer_of(block + i);
    // In one piece where possible, since the coder is slow on a piece as short as a head.
    symbols[i] = each.body.data() == head + each.head_size()
                     ? SymbolPieces{{head, each.head_size() + each.body.size()}}
                     : SymbolPieces{slot_of(block + i).head, each.body};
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
  for (Sequence block = start_; block < end; block += block_size) block_of(block) = {};
  start_ = block_start(before);
}

void ReceiveWindow::list_needs(Sequence edge, std::size_t most, std::vector<Need>& needs) const {
  edge = std::min(edge, limit());
  for (Sequence block = block_start(acknowledged_); block < edge && needs.size() < most;
       block += block_size) {
    const auto& [held, parities, owners, vacated] = block_of(block);
    const std::size_t before = acknowledged_ - std::min(block, acknowledged_);
    const std::size_t after = block + block_size - std::min(block + block_size, edge);
    const BlockSet missing = ~held & (~BlockSet{} << before) & (~BlockSet{} >> after);
    if (missing.none()) continue;
    const bool by_parity = after == 0 && is_whole(block);
    needs.push_back({static_cast<std::uint32_t>(block),
                     static_cast<std::uint8_t>(by_parity ? missing.count() - parities.size() : 0),
                     missing});
  }
}

}  // namespace verbcast::detail
