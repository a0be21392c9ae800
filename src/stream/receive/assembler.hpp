// From a window of packets to whole messages in order, and to an exact account of any gap.
#pragma once

#include <map>
#include <memory>
#include <memory_resource>
#include <vector>

#include "base/buffer_recycler.hpp"
#include "stream/receive/lent_memory.hpp"

namespace verbcast::detail {

/// Small messages are delivered from the window. The fragments of a large one are copied straight
/// to their place as they arrive, in whatever order: in memory that the program has lent, or else
/// in a buffer.
class Assembler {
 public:
  Assembler(StreamId stream, const Verdict& welcome, std::size_t max_message,
            std::size_t window_bytes, std::pmr::memory_resource& pool, BufferRecycler& buffers)
      : stream_(stream),
        window_bytes_(window_bytes),
        max_message_(max_message),
        cursor_(welcome.first_packet),
        next_(welcome.first_message),
        ahead_(&pool),
        lent_(pool),
        buffers_(buffers) {
    buffers.keep_at_least(2 * window_bytes);
  }

  /// The start of the message to which the fragment in packet `sequence` is to be copied, or null.
  /// It lasts as long as the window has that packet.
  std::byte* memory_for(const Symbol& symbol, Sequence sequence, ReceiveWindow& window);
  /// The packets up to `last`, of the same block and message, go where memory_for() last said.
  void note_run(Sequence last) noexcept {
    if (memory_is_lent_) lent_.note_packet(last);
  }
  /// As LentMemory::add(). The loan ends when take() has given or passed its last message.
  bool lend(std::uint64_t first, std::span<std::byte> memory, std::size_t message_size) {
    return lent_.add(first, memory, message_size);
  }
  /// Ends all loans. A message that lies partly in one becomes a gap.
  void recall(ReceiveWindow& window);
  /// A heartbeat says that `messages` messages begin before packet `sent`. That sizes a gap which
  /// no later packet follows.
  void mark(Sequence sent, std::uint64_t messages) noexcept;

  /// Frees the messages that take() gave.
  void release(ReceiveWindow& window) noexcept;
  /// Appends to `out` while it has spare capacity.
  void take(ReceiveWindow& window, std::vector<Delivery>& out);
  [[nodiscard]] bool has_work(const ReceiveWindow& window) const noexcept {
    return cursor_ < window.acknowledged() || owes_gap();
  }

  [[nodiscard]] Sequence cursor() const noexcept { return cursor_; }
  [[nodiscard]] std::uint64_t next_message() const noexcept { return next_; }

 private:
  using Buffer = BufferRecycler::Buffer;
  /// Message `next_`, while it is put together.
  struct Partial {
    std::span<std::byte> bytes{};
    std::shared_ptr<Buffer> buffer{};  ///< Null if `bytes` are lent.
    std::size_t filled = 0;
    Arrival arrival{};

    static Partial in(std::shared_ptr<Buffer> buffer) noexcept {
      return {{buffer->bytes.get(), buffer->size}, std::move(buffer)};
    }
    [[nodiscard]] bool begun() const noexcept { return !bytes.empty(); }
    void add(Bytes piece, Arrival of_piece) noexcept;
  };

  [[nodiscard]] bool owes_gap() const noexcept {
    return cursor_ >= marked_packet_ && !partial_.begun() && next_ < marked_messages_;
  }
  bool take_packed(const Symbol& symbol, Arrival arrival, std::vector<Delivery>& out);
  void take_unusual(std::uint64_t number, LengthPrefix prefix, Bytes payload, Arrival arrival,
                    std::vector<Delivery>& out);
  void deliver(Bytes payload, Arrival arrival, std::vector<Delivery>& out);
  void deliver_partial(std::vector<Delivery>& out);
  void take_fragment(const Symbol& symbol, Arrival arrival, std::vector<Delivery>& out);
  void pass_placed_fragments(const ReceiveWindow& window) noexcept;
  void skip_to(std::uint64_t number, std::vector<Delivery>& out, Status status = Status::ok);
  Partial begin_message(std::uint64_t number, std::size_t size);

  StreamId stream_;
  std::size_t window_bytes_;
  std::size_t max_message_;

  Sequence cursor_;
  std::size_t read_in_packet_ = 0;  // Bytes and messages of the packet at the cursor.
  std::uint32_t taken_in_packet_ = 0;
  std::uint64_t next_;
  Sequence marked_packet_ = 0;
  std::uint64_t marked_messages_ = 0;

  Partial partial_;
  std::pmr::map<std::uint64_t, std::shared_ptr<Buffer>> ahead_;  // Later messages, by number.
  std::size_t ahead_bytes_ = 0;
  LentMemory lent_;
  bool memory_is_lent_ = false;  // That which memory_for() last gave.
  std::vector<std::shared_ptr<Buffer>> delivered_;
  BufferRecycler& buffers_;
};

}  // namespace verbcast::detail
