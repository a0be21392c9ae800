#include "stream/send/send_window.hpp"

#include <bit>
#include <utility>

namespace verbcast::detail {
namespace {

constexpr std::size_t cache_line = 64;
// So that the slots never take more memory than the ring does.
constexpr std::size_t least_footprint = 2 * cache_line;

constexpr std::size_t footprint(std::size_t packet_size) noexcept {
  return std::max((packet_size + cache_line - 1) / cache_line * cache_line, least_footprint);
}

}  // namespace

SendWindow::SendWindow(StreamId stream, std::size_t bytes, std::size_t packet_size,
                       std::uint64_t first_message)
    : stream_(stream),
      packet_size_(packet_size),
      stride_(footprint(packet_size)),
      copies_(2 * slots_for(bytes, packet_size) * stride_),
      messages_(first_message),
      begun_at_oldest_(first_message),
      released_(first_message) {
  grow(bytes);
}

// Positions go on counting, so the packets in the old ring also keep their room in the new one.
void SendWindow::grow(std::size_t bytes) {
  close_packet();
  const std::size_t full_packets = slots_for(bytes, largest_packet_);
  if (full_packets <= full_packets_) return;
  const std::size_t capacity = full_packets * stride_;
  std::vector<std::uint64_t> positions((capacity / least_footprint / block_size * 2) + 2);
  for (std::size_t back = 0; back < block_positions_.size(); ++back) {
    const Sequence block = (built_ / block_size) - back;
    positions[block % positions.size()] = block_positions_[block % block_positions_.size()];
  }
  if (slots_.size() < full_packets) resize_slots(std::bit_ceil(full_packets));
  rings_.emplace_back(capacity + stride_);
  block_positions_ = std::move(positions);
  full_packets_ = full_packets;
  capacity_ = capacity;
}

void SendWindow::resize_slots(std::size_t count) {
  std::vector<Slot> more(count);
  first_kept_ = std::max(first_kept_, std::min(oldest_, built_ + 1 - slots_.size()));
  for (Sequence each = first_kept_; each < built_; ++each)
    more[each & (count - 1)] = std::move(slot(each));
  slots_ = std::move(more);
}

std::size_t SendWindow::room() const noexcept {
  const std::size_t in_use = head_ - position(oldest_) + (packed_ > 0 ? stride_ : 0);
  return std::min((capacity_ - in_use) / stride_, (slots() / 2) - waiting());
}

SendWindow::Slot& SendWindow::open_slot() {
  if (built_ - oldest_ == slots_.size()) [[unlikely]]
    resize_slots(2 * slots_.size());
  Slot& next = slot(built_);
  next.position = head_;
  next.buffer = &rings_.back().bytes()[head_ % capacity_];
  return next;
}

void SendWindow::close_slot() noexcept {
  Slot& closed = slot(built_);
  closed.sealed = closed.outside.empty();
  if (closed.sealed)
    Symbol::seal(std::span(closed.buffer, closed.size).subspan(PacketHeader::size), {}, stream_,
                 built_);
  ++built_;
  closed.begun_before = std::exchange(begun_at_built_, closed.begun);
  head_ += footprint(closed.size + closed.outside.size());
  if (built_ % block_size == 0)
    block_positions_[built_ / block_size % block_positions_.size()] = head_;
}

Sequence SendWindow::start_of_newer_half() const noexcept {
  Sequence first = oldest_;
  while (position(sent_) - position(first) > capacity_ / 2) ++first;
  return first;
}

Sequence SendWindow::reach_from(Sequence block) const noexcept {
  if (block > sent_) return block + slots();
  if ((built_ - block) / block_size >= block_positions_.size()) return 0;
  const std::uint64_t in_use =
      position(sent_) - block_positions_[block / block_size % block_positions_.size()];
  return sent_ + ((capacity_ - std::min(in_use, capacity_)) / stride_);
}

bool SendWindow::has_room_for(std::size_t size, bool in_place) const noexcept {
  if (!uncut_.rest.empty()) return false;
  const std::size_t packed_size = LengthPrefix::size + size;
  if (packed_size <= packing_capacity()) {
    return (packed_ > 0 && packed_ + packed_size <= packing_capacity()) || room() > 0;
  }
  return in_place || !fits_a_copy(size) ? room() > 0 : size <= room() * fragment_capacity();
}

bool SendWindow::append(Bytes message, bool in_place) {
  if (!has_room_for(message.size(), in_place)) return false;
  if (LengthPrefix::size + message.size() <= packing_capacity()) [[likely]] {
    pack(message);
    return true;
  }
  close_packet();
  Uncut uncut{message, message.size(), !in_place && message.size() <= room() * fragment_capacity()};
  if (!in_place && !uncut.copy) {
    // A rare huge message must not pin its memory for the life of the stream.
    constexpr std::size_t largest_kept = std::size_t{64} << 20;
    const auto copy = message.size() <= largest_kept ? copies_.get(message.size())
                                                     : BufferRecycler::allocate(message.size());
    uncut.rest = {copy->bytes.get(), detail::append(copy->bytes.get(), message)};
    uncut.owner = copy;
  }
  uncut_ = std::move(uncut);
  ++messages_;
  cut();
  return true;
}

void SendWindow::pack(Bytes message) {
  // For less, the receivers' copy to join the halves would cost more than the room is worth.
  constexpr std::size_t least_half = 128;
  const std::size_t left = packing_capacity() - packed_;
  std::uint16_t half = 0;
  if (LengthPrefix::size + message.size() > left) {
    const bool splits = left >= least_half;
    if (splits) put(message.first(left - LengthPrefix::size), LengthPrefix::first_half);
    close_packet();
    if (splits) {
      begun_at_built_ = ++slot(built_ - 1).begun;
      message = message.subspan(left - LengthPrefix::size);
      half = LengthPrefix::second_half;
    }
  }
  put(message, half);
  ++messages_;
}

void SendWindow::put(Bytes piece, std::uint16_t half) {
  if (packed_ == 0) {
    packing_ = open_slot().buffer + PacketHeader::size + Symbol::packed_head;
    first_packed_ = messages_;
  }
  encode(LengthPrefix{static_cast<std::uint16_t>(piece.size() | half)},
         {packing_ + packed_, LengthPrefix::size});
  detail::append(packing_ + packed_ + LengthPrefix::size, piece);
  packed_ += LengthPrefix::size + piece.size();
}

void SendWindow::close_packet() noexcept {
  if (packed_ == 0) return;
  Slot& closed = slot(built_);
  const Symbol symbol{.message = static_cast<std::uint32_t>(first_packed_),
                      .body = {packing_, packed_}};
  symbol.write_head(closed.buffer + PacketHeader::size);
  closed.size = PacketHeader::size + Symbol::packed_head + std::exchange(packed_, 0);
  closed.outside = {};
  closed.begun = closed.ended = messages_;
  close_slot();
}

void SendWindow::cut() {
  if (uncut_.rest.empty()) return;
  for (std::size_t free = room(); free > 0 && !uncut_.rest.empty(); --free) {
    const Symbol symbol{
        .message = static_cast<std::uint32_t>(messages_ - 1),
        .fragment = true,
        .total = static_cast<std::uint32_t>(uncut_.total),
        .offset = static_cast<std::uint32_t>(uncut_.total - uncut_.rest.size()),
        .body = uncut_.rest.first(std::min(uncut_.rest.size(), fragment_capacity()))};
    uncut_.rest = uncut_.rest.subspan(symbol.body.size());
    Slot& next = open_slot();
    __builtin_prefetch(&slot(built_ + 4), 1);
    next.outside = uncut_.copy ? Bytes{} : symbol.body;
    symbol.write_head(next.data() + PacketHeader::size);
    next.size = PacketHeader::size + Symbol::fragment_head;
    if (uncut_.copy) {
      detail::append(next.buffer + next.size, symbol.body);
      next.size += symbol.body.size();
    }
    next.begun = messages_;
    next.ended = uncut_.rest.empty() ? messages_ : messages_ - 1;
    if (uncut_.rest.empty()) next.owner = std::move(uncut_.owner);
    close_slot();
  }
}

void SendWindow::shrink_packets(std::size_t size) noexcept {
  close_packet();
  packet_size_ = std::min(packet_size_, size);
}

void SendWindow::release(Sequence before) {
  for (; oldest_ < before; ++oldest_) {
    Slot& done = slot(oldest_);
    done.owner.reset();
    begun_at_oldest_ = done.begun;
    released_ = std::max(released_, done.ended);
  }
  cut();
}

// A third, so that the stream has room to go on, and run_ahead does not drop them again at once.
bool SendWindow::rewind(std::size_t packet_size) noexcept {
  if (packet_size < largest_packet_) return false;
  for (; oldest_ > first_kept_ && built_ - oldest_ + 1 < slots_.size(); --oldest_) {
    const Slot& earlier = slot(oldest_ - 1);
    if (!earlier.outside.empty() || head_ - earlier.position > capacity_ / 3) break;
    begun_at_oldest_ = earlier.begun_before;
  }
  return true;
}

Message SendWindow::packet(Sequence sequence, const PacketHeader& header) noexcept {
  Slot& which = slot(sequence);
  encode(header, {which.data(), PacketHeader::size});
  // A fragment in place is summed only now, so that it is still in the cache when the fabric reads
  // it.
  if (!std::exchange(which.sealed, true)) {
    const auto head = std::span(which.head).subspan(PacketHeader::size);
    if (!sums_bodies_) {
      Symbol::seal_head(head, stream_, sequence);
    } else {
      if (sequence + 2 < built_) prefetch(slot(sequence + 2).outside);
      Symbol::seal(head, which.outside, stream_, sequence);
    }
  }
  return {.payload = {which.data(), which.size},
          .rest = {&which.outside, which.outside.empty() ? 0U : 1U}};
}

SymbolPieces SendWindow::symbol(Sequence sequence) const noexcept {
  const Slot& which = slot(sequence);
  return {Bytes(which.data(), which.size).subspan(PacketHeader::size), which.outside};
}

}  // namespace verbcast::detail
