#include "transfer/send/outbox.hpp"

#include <utility>

namespace verbcast::transfer {

std::span<std::byte> Outbox::room_for(std::size_t size) {
  if (filled_ + Piece::head_size + size > max_message_size) flush();
  if (open_.empty()) {
    arrived();
    if (free_.empty()) free_.emplace_back(max_message_size);
    open_ = std::move(free_.back());
    free_.pop_back();
  }
  if (filled_ == 0) filled_ = detail::encode(Pieces::type, open_).size();
  return std::span(open_).subspan(filled_ + Piece::head_size, size);
}

void Outbox::add(const Piece& piece, std::uint64_t progress) {
  // Each sum stands for a chunk that receivers read, which they should do while we do.
  constexpr std::size_t most_sums = 64;
  const std::span<std::byte> room = room_for(piece.bytes.size());
  if (room.data() != piece.bytes.data()) detail::append(room.data(), piece.bytes);
  piece.write_head(&open_[filled_]);
  filled_ += Piece::head_size + piece.bytes.size();
  added_ += progress;
  sums_ += piece.kind == Piece::Kind::sum ? 1 : 0;
  if (sums_ == most_sums || filled_ == max_message_size) flush();
}

void Outbox::flush() {
  if (filled_ <= sizeof(MessageType)) return;
  const bool in_place = filled_ >= Pieces::least_in_place;
  transmit(Bytes(open_).first(filled_), in_place);
  under_way_.push_back({messages_, added_, in_place ? std::exchange(open_, {}) : Buffer()});
  filled_ = sums_ = 0;
}

void Outbox::send(Bytes message) {
  flush();
  transmit(message, false);
  stream_.push();
}

void Outbox::transmit(Bytes message, bool in_place) {
  while (!(in_place ? stream_.send_in_place(message) : stream_.send(message))) wait_();
  ++messages_;
}

std::uint64_t Outbox::arrived() {
  const std::uint64_t released = under_way_.empty() ? 0 : stream_.released();
  for (; !under_way_.empty() && under_way_.front().messages <= released; under_way_.pop_front()) {
    Mark& mark = under_way_.front();
    arrived_ = mark.progress;
    if (!mark.buffer.empty()) free_.push_back(std::move(mark.buffer));
  }
  return arrived_;
}

}  // namespace verbcast::transfer
