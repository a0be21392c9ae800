// Cuts messages into packets, and keeps those until they need no more repair.
#pragma once

#include <array>
#include <list>
#include <memory>
#include <vector>

#include "base/buffer_recycler.hpp"
#include "runtime/slot_pool.hpp"
#include "stream/wire/packet.hpp"

namespace verbcast::detail {

/// Packets from oldest() to sent() have been sent, and those from there to built() are waiting. At
/// most half of the window waits, so the rest is always there for repair.
///
/// The window is a ring of bytes, in which a packet takes only the room that it needs. So a slow
/// feed, which sends each small message in a packet of its own, lasts far longer than slots().
class SendWindow {
 public:
  SendWindow(StreamId stream, std::size_t bytes, std::size_t packet_size,
             std::uint64_t first_message);

  /// False if there is no room. With `in_place`, the caller keeps a large message until released().
  bool append(Bytes message, bool in_place);
  [[nodiscard]] bool has_room_for(std::size_t size, bool in_place) const noexcept;
  /// Lets the packet that small messages are being packed into go as it is.
  void close_packet() noexcept;
  /// Lowers the size of the packets that are built from now on.
  void shrink_packets(std::size_t size) noexcept;
  /// Whether the checksum of a fragment that is sent in place covers its body. To read that from
  /// memory takes as long as a link of 100 Gbit/s does.
  void sum_bodies(bool summed) noexcept { sums_bodies_ = summed; }
  /// Frees the packets before `before`, which can then no longer be repaired.
  void release(Sequence before);
  /// Takes released packets back, as far as they are intact and fill a third of the window. False
  /// if the window may hold packets larger than `packet_size`.
  bool rewind(std::size_t packet_size) noexcept;
  /// Goes on in a larger ring. Throws Error.
  void grow(std::size_t bytes);

  /// Requires sequence < built(). The packet begins with `header`, and is valid until the next
  /// append() or release().
  Message packet(Sequence sequence, const PacketHeader& header) noexcept;
  void mark_sent(std::size_t count) noexcept { sent_ += count; }
  /// Requires sequence < sent().
  [[nodiscard]] SymbolPieces symbol(Sequence sequence) const noexcept;

  [[nodiscard]] Sequence oldest() const noexcept { return oldest_; }
  [[nodiscard]] Sequence sent() const noexcept { return sent_; }
  [[nodiscard]] Sequence built() const noexcept { return built_; }
  /// The packets that are built and the one being packed.
  [[nodiscard]] std::size_t waiting() const noexcept {
    return built_ - sent_ + (packed_ > 0 ? 1 : 0);
  }
  [[nodiscard]] bool all_sent() const noexcept { return waiting() == 0 && uncut_.rest.empty(); }
  /// The number of the next message to be appended.
  [[nodiscard]] std::uint64_t messages() const noexcept { return messages_; }
  [[nodiscard]] std::uint64_t messages_begun() const noexcept {
    return sent_ == oldest_ ? begun_at_oldest_ : slot(sent_ - 1).begun;
  }
  /// The number of the first message that begins in oldest() or later.
  [[nodiscard]] std::uint64_t messages_before_oldest() const noexcept { return begun_at_oldest_; }
  /// The number of the first message that is not wholly released.
  [[nodiscard]] std::uint64_t released() const noexcept { return released_; }
  /// How many full packets the window holds.
  [[nodiscard]] std::size_t slots() const noexcept { return full_packets_; }
  /// The oldest packet to keep, if what was sent may take no more than half of the window.
  [[nodiscard]] Sequence start_of_newer_half() const noexcept;
  /// How far packets may be sent before those from `block` on would overfill the window. The block
  /// may have been released.
  [[nodiscard]] Sequence reach_from(Sequence block) const noexcept;
  [[nodiscard]] std::size_t packet_size() const noexcept { return packet_size_; }
  [[nodiscard]] std::size_t fragment_capacity() const noexcept {
    return packet_size_ - PacketHeader::size - Symbol::fragment_head;
  }
  [[nodiscard]] Bytes memory() const noexcept { return rings_.back().bytes(); }

 private:
  struct Slot {
    std::byte* buffer = nullptr;
    std::uint64_t position = 0;  // In the ring, not yet wrapped.
    std::size_t size = 0;        // In the buffer, from the packet header on.
    Bytes outside{};             // A fragment that was not copied.
    std::shared_ptr<void> owner{};
    std::uint64_t begun = 0;  // Counts of messages, up to and including this packet.
    std::uint64_t ended = 0;
    std::uint64_t begun_before = 0;
    // With `outside`, this stands in for the buffer, so that the ring stays out of the cache.
    std::array<std::byte, PacketHeader::size + Symbol::fragment_head> head{};
    bool sealed = false;  // It has its checksum.

    [[nodiscard]] std::byte* data() noexcept { return outside.empty() ? buffer : head.data(); }
    [[nodiscard]] const std::byte* data() const noexcept {
      return outside.empty() ? buffer : head.data();
    }
  };
  /// The large message that is being cut as room appears.
  struct Uncut {
    Bytes rest{};
    std::size_t total = 0;
    bool copy = false;
    std::shared_ptr<void> owner{};
  };

  [[nodiscard]] Slot& slot(Sequence sequence) noexcept {
    return slots_[sequence & (slots_.size() - 1)];
  }
  [[nodiscard]] const Slot& slot(Sequence sequence) const noexcept {
    return slots_[sequence & (slots_.size() - 1)];
  }
  /// For a packet from oldest() to built().
  [[nodiscard]] std::uint64_t position(Sequence sequence) const noexcept {
    return sequence == built_ ? head_ : slot(sequence).position;
  }
  /// How many more full packets may be built.
  [[nodiscard]] std::size_t room() const noexcept;
  void resize_slots(std::size_t count);
  /// Gives packet `built_` a buffer with room for a full packet.
  Slot& open_slot();
  /// Keeps as much of that buffer as the packet takes.
  void close_slot() noexcept;
  [[nodiscard]] std::size_t packing_capacity() const noexcept {
    return packet_size_ - PacketHeader::size - Symbol::packed_head;
  }

  [[nodiscard]] bool fits_a_copy(std::size_t size) const noexcept {
    return size <= slots() / 4 * fragment_capacity();
  }
  void pack(Bytes message);
  void put(Bytes piece, std::uint16_t half);
  void cut();

  StreamId stream_;
  std::size_t packet_size_;
  std::size_t largest_packet_ = packet_size_;
  std::size_t full_packets_ = 0;
  std::size_t stride_;        // The bytes that a full packet takes in the ring.
  std::size_t capacity_ = 0;  // Of the ring.
  // The last is in use. Each is one stride longer than its capacity, so that no packet has to wrap.
  std::list<Pages> rings_;
  std::vector<Slot> slots_;  // By sequence. It doubles whenever small packets fill it.
  std::vector<std::uint64_t> block_positions_;  // By block, as far back as the ring could reach.
  std::uint64_t head_ = 0;                      // The position of packet `built_`.

  Sequence oldest_ = first_sequence;
  Sequence first_kept_ = oldest_;  // No earlier packet is in `slots_`.
  Sequence sent_ = oldest_;
  Sequence built_ = oldest_;
  std::byte* packing_ = nullptr;  // The body of packet `built_`, if `packed_` is not 0.
  std::size_t packed_ = 0;
  std::uint64_t first_packed_ = 0;
  bool sums_bodies_ = true;
  Uncut uncut_;
  BufferRecycler copies_;  // For messages that are too large to be copied into the ring.
  std::uint64_t messages_;
  std::uint64_t begun_at_built_ = messages_;
  std::uint64_t begun_at_oldest_;
  std::uint64_t released_;
};

}  // namespace verbcast::detail
