// From a window of packets to whole messages in order, and to an exact account of any gap.
#pragma once

#include <map>
#include <memory>
#include <memory_resource>
#include <vector>

#include "base/buffer_recycler.hpp"
#include "stream/receive/receive_window.hpp"

namespace verbcast::detail {

/// Small messages are delivered from the window. The fragments of a large one are copied straight
/// to their place as they arrive, in whatever order.
class Assembler {
 public:
  /// `window_bytes` is `options.window` as it was rounded up.
  Assembler(StreamId stream, const Verdict& welcome, const ReceiverOptions& options,
            std::size_t window_bytes, std::pmr::memory_resource& pool)
      : stream_(stream),
        window_bytes_(window_bytes),
        max_message_(options.max_message),
        cursor_(welcome.first_packet),
        next_(welcome.first_message),
        ahead_(&pool),
        buffers_(2 * window_bytes) {}

  /// If it can, copies a fragment to its message, points `symbol` there, and returns the owner.
  std::shared_ptr<void> place(Symbol& symbol);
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

  [[nodiscard]] bool owes_gap() const noexcept {
    return cursor_ >= marked_packet_ && !partial_ && next_ < marked_messages_;
  }
  bool take_packed(const Symbol& symbol, std::vector<Delivery>& out);
  void take_unusual(std::uint64_t number, LengthPrefix prefix, Bytes payload,
                    std::vector<Delivery>& out);
  void deliver_partial(std::size_t size, std::vector<Delivery>& out);
  void take_fragment(const Symbol& symbol, std::vector<Delivery>& out);
  void skip_to(std::uint64_t number, std::vector<Delivery>& out, Status status = Status::ok);
  std::shared_ptr<Buffer> claim_buffer(std::uint64_t number, std::size_t size);

  StreamId stream_;
  std::size_t window_bytes_;
  std::size_t max_message_;

  Sequence cursor_;
  std::size_t read_in_packet_ = 0;  // Bytes and messages of the packet at the cursor.
  std::uint32_t taken_in_packet_ = 0;
  std::uint64_t next_;
  Sequence marked_packet_ = 0;
  std::uint64_t marked_messages_ = 0;

  std::shared_ptr<Buffer> partial_;  // Message `next_`, whole as far as `filled_`.
  std::size_t filled_ = 0;
  std::pmr::map<std::uint64_t, std::shared_ptr<Buffer>> ahead_;  // Later messages, by number.
  std::size_t ahead_bytes_ = 0;
  std::vector<std::shared_ptr<Buffer>> delivered_;
  BufferRecycler buffers_;
};

}  // namespace verbcast::detail
