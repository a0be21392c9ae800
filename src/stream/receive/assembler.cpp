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

std::shared_ptr<void> Assembler::place(Symbol& symbol) {
  if (!symbol.fragment || symbol.total < least_placed || symbol.total > max_message_) return {};
  const std::uint64_t number = widen(symbol.message, next_);
  std::shared_ptr<Buffer> buffer = number == next_ ? partial_ : nullptr;
  if (!buffer) {
    if (const auto known = ahead_.find(number); known != ahead_.end()) {
      buffer = known->second;
    } else if (number >= next_ &&
               (ahead_.empty() || ahead_bytes_ + symbol.total <= window_bytes_)) {
      buffer = ahead_[number] = buffers_.get(symbol.total);
      ahead_bytes_ += symbol.total;
    }
  }
  if (!buffer || buffer->size != symbol.total) return {};
  append(&buffer->bytes[symbol.offset], symbol.body);
  symbol.body = {&buffer->bytes[symbol.offset], symbol.body.size()};
  return buffer;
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
      partial_.reset();
      cursor_ = cursor_ >= window.limit() ? window.acknowledged() : cursor_ + 1;
    } else if (const Symbol& symbol = window.symbol(cursor_); symbol.fragment) {
      take_fragment(symbol, out);
      ++cursor_;
    } else if (take_packed(symbol, out)) {
      ++cursor_;
    }
  }
  if (owes_gap() && has_room(out)) skip_to(marked_messages_, out);
  if (out.size() == before) window.consume(cursor_);
}

// Returns whether it reached the end of the packet.
bool Assembler::take_packed(const Symbol& symbol, std::vector<Delivery>& out) {
  std::uint64_t number = widen(symbol.message + taken_in_packet_, next_);
  if (number > next_) skip_to(number, out);
  Bytes rest = symbol.body.subspan(read_in_packet_);
  for (; !rest.empty() && has_room(out); ++taken_in_packet_, ++number) {
    LengthPrefix prefix;
    decode_from(rest, prefix);  // Symbol::read() has checked that the lengths add up.
    const Bytes payload = rest.first(prefix.length());
    rest = rest.subspan(payload.size());
    if (number != next_ || !prefix.is_whole() || payload.size() > max_message_ || partial_)
        [[unlikely]] {
      take_unusual(number, prefix, payload, out);
      continue;
    }
    // Field by field: a temporary would be stored in small pieces and loaded in large ones.
    Delivery& delivery = out.emplace_back();
    delivery.stream = stream_;
    delivery.number = next_++;
    delivery.payload = payload;
  }
  read_in_packet_ = rest.empty() ? 0 : symbol.body.size() - rest.size();
  if (rest.empty()) taken_in_packet_ = 0;
  return rest.empty();
}

// Half of a message, one that is too large, or one that a gap has covered already.
void Assembler::take_unusual(std::uint64_t number, LengthPrefix prefix, Bytes payload,
                             std::vector<Delivery>& out) {
  if (number < next_) return;
  if (prefix.is(LengthPrefix::first_half)) {
    skip_to(number, out);
    partial_ = buffers_.get(max_packet_size);
    filled_ = payload.size();
    append(partial_->bytes.get(), payload);
    return;
  }
  const bool joins = prefix.is(LengthPrefix::second_half) && partial_ && number == next_ &&
                     filled_ + payload.size() <= partial_->size;
  const std::size_t size = payload.size() + (joins ? filled_ : 0);
  if (size > max_message_) return skip_to(number + 1, out, Status::too_large);
  if (!joins) return skip_to(number + 1, out);
  append(partial_->bytes.get() + filled_, payload);
  deliver_partial(size, out);
}

void Assembler::deliver_partial(std::size_t size, std::vector<Delivery>& out) {
  out.push_back({.stream = stream_, .number = next_++, .payload = {partial_->bytes.get(), size}});
  delivered_.push_back(std::move(partial_));
}

void Assembler::take_fragment(const Symbol& symbol, std::vector<Delivery>& out) {
  const std::uint64_t number = widen(symbol.message, next_);
  if (number < next_) return;
  if (symbol.offset == 0) {
    skip_to(number, out);
    if (symbol.total > max_message_) return skip_to(number + 1, out, Status::too_large);
    partial_ = claim_buffer(number, symbol.total);
    filled_ = 0;
  }
  if (!partial_ || number != next_ || symbol.offset != filled_ || symbol.total != partial_->size) {
    return skip_to(number + 1, out);
  }
  std::byte* const place = &partial_->bytes[filled_];
  if (symbol.body.data() != place) append(place, symbol.body);
  filled_ += symbol.body.size();
  if (filled_ == partial_->size) deliver_partial(filled_, out);
}

void Assembler::skip_to(std::uint64_t number, std::vector<Delivery>& out, Status status) {
  partial_.reset();
  if (number > next_) out.push_back({Delivery::Kind::gap, status, stream_, next_, number - next_});
  next_ = number;
  while (!ahead_.empty() && ahead_.begin()->first < next_) {
    ahead_bytes_ -= ahead_.begin()->second->size;
    ahead_.erase(ahead_.begin());
  }
}

std::shared_ptr<Assembler::Buffer> Assembler::claim_buffer(std::uint64_t number, std::size_t size) {
  if (const auto found = ahead_.find(number); found != ahead_.end()) {
    std::shared_ptr<Buffer> begun = std::move(found->second);
    ahead_.erase(found);
    ahead_bytes_ -= begun->size;
    if (begun->size == size) return begun;
  }
  return buffers_.get(size);
}

}  // namespace verbcast::detail
