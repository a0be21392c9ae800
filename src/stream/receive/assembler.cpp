#include "stream/receive/assembler.hpp"

#include <utility>

namespace verbcast::detail {
namespace {

// Below this a second copy costs less than keeping track of the message.
constexpr std::size_t least_placed = std::size_t{16} * 1024;
// So that the buffers of one batch are soon used again, while they are in the cache.
constexpr std::size_t most_assembled_at_once = 16;

bool has_room(const std::vector<Delivery>& out) noexcept {
  return out.capacity() - out.size() >= 2;  // A gap, and the message after it.
}

}  // namespace

// A message stays in the buffer that it has begun in, and is copied to lent memory when it is
// whole.
std::byte* Assembler::memory_for(const Symbol& symbol, Sequence sequence, ReceiveWindow& window) {
  if (!symbol.fragment || symbol.total < least_placed || symbol.total > max_message_)
    return nullptr;
  const std::uint64_t number = widen(symbol.message, next_);
  if (number < next_) return nullptr;
  const std::shared_ptr<Buffer>* buffer = nullptr;
  std::byte* message = nullptr;
  if (number == next_ && partial_.buffer) {
    buffer = &partial_.buffer;
  } else if (const auto known = ahead_.find(number); known != ahead_.end()) {
    buffer = &known->second;
  } else if (message = lent_.place_of(number, symbol.total); message != nullptr) {
    lent_.note_packet(sequence);
  } else if (ahead_.empty() || ahead_bytes_ + symbol.total <= window_bytes_) {
    buffer = &ahead_.emplace(number, buffers_.get(symbol.total)).first->second;
    ahead_bytes_ += symbol.total;
  }
  memory_is_lent_ = message != nullptr;
  if (buffer != nullptr && (*buffer)->size == symbol.total) {
    window.keep(sequence, *buffer);
    message = (*buffer)->bytes.get();
  }
  return message;
}

void Assembler::recall(ReceiveWindow& window) {
  lent_.end_before(UINT64_MAX, window, cursor_);
  if (!partial_.buffer) partial_ = {};
}

void Assembler::mark(Sequence sent, std::uint64_t messages) noexcept {
  if (sent < marked_packet_) return;
  marked_packet_ = sent;
  marked_messages_ = messages;
}

void Assembler::release(ReceiveWindow& window) noexcept {
  delivered_.clear();
  window.consume(cursor_);
}

void Assembler::take(ReceiveWindow& window, std::vector<Delivery>& out) {
  const std::size_t before = out.size();
  while (cursor_ < window.acknowledged() && has_room(out) &&
         delivered_.size() < most_assembled_at_once) {
    if (!window.holds(cursor_)) {
      partial_ = {};
      cursor_ = cursor_ >= window.limit() ? window.acknowledged() : cursor_ + 1;
    } else if (const Symbol& symbol = window.symbol(cursor_); symbol.fragment) {
      take_fragment(symbol, window.arrival(cursor_++), out);
      pass_placed_fragments(window);
    } else if (take_packed(symbol, window.arrival(cursor_), out)) {
      ++cursor_;
    }
  }
  if (owes_gap() && has_room(out)) skip_to(marked_messages_, out);
  lent_.end_before(next_, window, cursor_);
  if (out.size() == before) window.consume(cursor_);
}

// Returns whether it reached the end of the packet.
bool Assembler::take_packed(const Symbol& symbol, Arrival arrival, std::vector<Delivery>& out) {
  std::uint64_t number = widen(symbol.message + taken_in_packet_, next_);
  if (number > next_) skip_to(number, out);
  Bytes rest = symbol.body.subspan(read_in_packet_);
  for (; !rest.empty() && has_room(out); ++taken_in_packet_, ++number) {
    LengthPrefix prefix;
    decode_from(rest, prefix);  // Symbol::read() has checked that the lengths add up.
    const Bytes payload = rest.first(prefix.length());
    rest = rest.subspan(payload.size());
    if (number != next_ || !prefix.is_whole() || payload.size() > max_message_ ||
        partial_.begun() || !lent_.empty()) [[unlikely]] {
      take_unusual(number, prefix, payload, arrival, out);
      continue;
    }
    // Field by field: a temporary would be stored in small pieces and loaded in large ones.
    Delivery& delivery = out.emplace_back();
    delivery.stream = stream_;
    delivery.number = next_++;
    delivery.payload = payload;
    delivery.arrived = arrival.time;
    delivery.repaired = arrival.repaired;
  }
  read_in_packet_ = rest.empty() ? 0 : symbol.body.size() - rest.size();
  if (rest.empty()) taken_in_packet_ = 0;
  return rest.empty();
}

// Half of a message, one that is too large, one that a gap has covered already, or one that may
// have a place in lent memory.
void Assembler::take_unusual(std::uint64_t number, LengthPrefix prefix, Bytes payload,
                             Arrival arrival, std::vector<Delivery>& out) {
  if (number < next_) return;
  if (prefix.is(LengthPrefix::first_half)) {
    skip_to(number, out);
    partial_ = Partial::in(buffers_.get(max_packet_size));
    return partial_.add(payload, arrival);
  }
  const bool joins = prefix.is(LengthPrefix::second_half) && partial_.begun() && number == next_ &&
                     partial_.filled + payload.size() <= partial_.bytes.size();
  const std::size_t size = payload.size() + (joins ? partial_.filled : 0);
  if (size > max_message_) return skip_to(number + 1, out, Status::too_large);
  if (prefix.is_whole() && number == next_ && !partial_.begun())
    return deliver(payload, arrival, out);
  if (!joins) return skip_to(number + 1, out);
  partial_.add(payload, arrival);
  deliver_partial(out);
}

void Assembler::Partial::add(Bytes piece, Arrival of_piece) noexcept {
  std::byte* const place = bytes.data() + std::exchange(filled, filled + piece.size());
  if (!piece.empty() && piece.data() != place) std::memmove(place, piece.data(), piece.size());
  arrival.merge(of_piece);
}

void Assembler::deliver(Bytes payload, Arrival arrival, std::vector<Delivery>& out) {
  if (std::byte* const lent = lent_.place_of(next_, payload.size())) {
    if (lent != payload.data()) append(lent, payload);
    payload = {lent, payload.size()};
  }
  out.push_back({.stream = stream_,
                 .number = next_++,
                 .payload = payload,
                 .arrived = arrival.time,
                 .repaired = arrival.repaired});
}

void Assembler::deliver_partial(std::vector<Delivery>& out) {
  deliver(partial_.bytes.first(partial_.filled), partial_.arrival, out);
  if (partial_.buffer) delivered_.push_back(std::move(partial_.buffer));
  partial_ = {};
}

void Assembler::take_fragment(const Symbol& symbol, Arrival arrival, std::vector<Delivery>& out) {
  const std::uint64_t number = widen(symbol.message, next_);
  if (number < next_) return;
  if (symbol.offset == 0) {
    skip_to(number, out);
    if (symbol.total > max_message_) return skip_to(number + 1, out, Status::too_large);
    partial_ = begin_message(number, symbol.total);
  }
  if (number != next_ || symbol.offset != partial_.filled || symbol.total != partial_.bytes.size())
    return skip_to(number + 1, out);
  partial_.add(symbol.body, arrival);
  if (partial_.filled == partial_.bytes.size()) deliver_partial(out);
}

// Those within a message that lie in their place already need only be counted.
void Assembler::pass_placed_fragments(const ReceiveWindow& window) noexcept {
  std::size_t filled = partial_.filled;
  Arrival arrival = partial_.arrival;
  Sequence each = cursor_;
  for (; partial_.begun() && each < window.acknowledged() && window.holds(each); ++each) {
    const Symbol& symbol = window.symbol(each);
    if (symbol.body.data() != partial_.bytes.data() + filled ||
        symbol.total != partial_.bytes.size() || filled + symbol.body.size() >= symbol.total)
      break;
    filled += symbol.body.size();
    arrival.merge(window.arrival(each));
  }
  partial_.filled = filled;
  partial_.arrival = arrival;
  cursor_ = each;
}

void Assembler::skip_to(std::uint64_t number, std::vector<Delivery>& out, Status status) {
  partial_ = {};
  if (number > next_) out.push_back({Delivery::Kind::gap, status, stream_, next_, number - next_});
  next_ = number;
  while (!ahead_.empty() && ahead_.begin()->first < next_) {
    ahead_bytes_ -= ahead_.begin()->second->size;
    ahead_.erase(ahead_.begin());
  }
}

Assembler::Partial Assembler::begin_message(std::uint64_t number, std::size_t size) {
  if (const auto found = ahead_.find(number); found != ahead_.end()) {
    std::shared_ptr<Buffer> begun = std::move(found->second);
    ahead_.erase(found);
    ahead_bytes_ -= begun->size;
    if (begun->size == size) return Partial::in(std::move(begun));
  }
  if (std::byte* const lent = lent_.place_of(number, size)) return {{lent, size}};
  return Partial::in(buffers_.get(size));
}

}  // namespace verbcast::detail
