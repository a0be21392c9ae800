#pragma once

#include <deque>
#include <functional>

#include "transfer/wire/messages.hpp"

namespace verbcast::transfer {

/// Packs pieces into messages, and keeps those until the stream needs them no more. It must outlive
/// the stream, which repairs from its buffers.
class Outbox {
 public:
  /// `wait` is called while the stream has no room.
  Outbox(StreamSender& stream, std::function<void()> wait)
      : stream_(stream), wait_(std::move(wait)) {}

  /// Where the bytes of the next piece go. Reading them into it spares a copy.
  std::span<std::byte> room_for(std::size_t size);
  /// `progress` is what arrived() gains by it.
  void add(const Piece& piece, std::uint64_t progress);
  void flush();
  /// Any other message. It follows the pieces so far.
  void send(Bytes message);

  [[nodiscard]] std::uint64_t added() const noexcept { return added_; }
  /// What all receivers have, or have been passed at.
  std::uint64_t arrived();

 private:
  using Buffer = std::vector<std::byte>;
  /// So many messages of the stream hold so much progress.
  struct Mark {
    std::uint64_t messages = 0;
    std::uint64_t progress = 0;
    Buffer buffer;  ///< The last of them is sent from here, in place.
  };

  void transmit(Bytes message, bool in_place);

  StreamSender& stream_;
  std::function<void()> wait_;
  Buffer open_;
  std::size_t filled_ = 0;
  std::size_t sums_ = 0;
  std::deque<Mark> under_way_;
  std::vector<Buffer> free_;
  std::uint64_t messages_ = 0;
  std::uint64_t added_ = 0;
  std::uint64_t arrived_ = 0;
};

}  // namespace verbcast::transfer
