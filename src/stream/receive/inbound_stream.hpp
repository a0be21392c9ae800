// A receiver's side of one stream, from its hello to its last report.
#pragma once

#include <memory_resource>
#include <optional>
#include <string>
#include <vector>

#include "driver/protocol.hpp"
#include "stream/receive/answer_queue.hpp"
#include "stream/receive/assembler.hpp"
#include "stream/receive/path_statistics.hpp"
#include "stream/receive/receive_window.hpp"
#include "stream/receive/subtree.hpp"
#include "stream/tree_shape.hpp"
#include "stream/wire/decoder.hpp"

namespace verbcast::detail {

/// What the inbound streams of one receiver share.
struct ReceiverContext {
  ReceiverId id{};
  ReceiverOptions options{};
  std::size_t packet_size = 0;
  LinkFacts link{};
  std::size_t busy_streams = 1;  ///< They share the link's receive capacity.
  ParityCoder coder{};
  /// For parities and bookkeeping, so that steady loss allocates nothing.
  std::pmr::unsynchronized_pool_resource pool{
      std::pmr::pool_options{.max_blocks_per_chunk = 0, .largest_required_pool_block = 16384}};
  BlockPool blocks{packet_size, pool};
  BufferRecycler messages{0};
};

class InboundStream {
 public:
  /// `jitter` is from 0 to 1, and spreads receivers that would otherwise all report at once.
  /// `counters` must outlive this.
  InboundStream(ReceiverContext& context, StreamCounters& counters, StreamId stream, double jitter,
                Time now)
      : context_(context),
        counters_(counters),
        stream_(stream),
        jitter_(jitter),
        first_heard_(now),
        last_heard_(now) {}

  /// Data, a parity or a heartbeat, from the sender at `source`.
  void on_packet(PacketType type, const Decoder& packet, const Peer& source, Time now) {
    if (type == PacketType::data) on_data(packet.header(), packet.body(), now);
    if (type == PacketType::parity) on_parity(packet.header(), packet.body(), now);
    if (type == PacketType::heartbeat && packet.heartbeat().stream == stream_)
      on_heartbeat(packet.heartbeat(), source, now);
  }
  void on_heartbeat(const Heartbeat& heartbeat, const Peer& source, Time now);
  /// In place of a hello and a welcome.
  void join_team(const TreeShape& tree, Position position);
  /// From a child in the feedback tree.
  void on_report(const Report& report, Time now);
  /// In place of all else: the sender has another wire version.
  void on_other_version(std::string reason);
  /// As Protocol::handle_run(), for new fragments of one message that come in order.
  std::size_t on_fragments(std::span<const Datagram> packets, Time now);

  /// Frees the messages that take() gave.
  void release() noexcept;
  /// Appends to `out` while it has spare capacity.
  void take(std::vector<Delivery>& out);
  [[nodiscard]] bool has_work() const noexcept;
  /// From the welcome until the program has had its last delivery, or has left.
  [[nodiscard]] bool is_open() const noexcept { return buffers_ && !over_; }
  /// As in Assembler. False too unless is_open().
  bool lend(std::uint64_t first, std::span<std::byte> memory, std::size_t message_size) {
    return buffers_ && !over_ && buffers_->assembler.lend(first, memory, message_size);
  }
  void recall() {
    if (buffers_) buffers_->assembler.recall(buffers_->window);
  }
  [[nodiscard]] std::uint64_t next_message() const noexcept {
    return buffers_ ? buffers_->assembler.next_message() : 0;
  }
  /// The packets from the program's place to the last that is held.
  [[nodiscard]] std::size_t backlog() const noexcept {
    return buffers_ ? buffers_->window.end() - buffers_->window.consumed() : 0;
  }
  /// While this is off, data is dropped and not asked for, as if the window were full.
  void set_accepting(bool accepting) noexcept {
    if (std::exchange(accepting_, accepting) == accepting || !accepting) return;
    urgent_ = urgent_ || awaits_repair();
  }
  /// As in ReceiveWindow.
  void trim() noexcept {
    if (buffers_) buffers_->window.trim();
  }
  /// It has an effect only once the end has been taken.
  void confirm() noexcept;
  void leave(std::string_view reason);

  /// As in Rounds.
  void answer(Bytes message);
  /// Fills in `packet` if one is due.
  bool poll_answer(Answer& packet, Time now);

  /// Fills in `report` if one is due; with `at_once`, however recent the last was.
  bool poll_report(Report& report, Time now, bool at_once = false);
  [[nodiscard]] Time deadline() const noexcept;
  /// As in Protocol.
  [[nodiscard]] Time coalesce_until() const noexcept;

  [[nodiscard]] StreamId stream() const noexcept { return stream_; }
  /// Reports go to the parent if there is one, and otherwise to the sender.
  [[nodiscard]] const Parent* parent() const noexcept {
    return parent_ && direct_until_ == Time{} && state_ != Report::State::leaving ? &*parent_
                                                                                  : nullptr;
  }
  [[nodiscard]] const PacketDestination& sender() const noexcept { return sender_; }
  /// Whether the sender still listens to this receiver, as far as that knows.
  [[nodiscard]] bool has_sender() const noexcept { return !sender_done_; }
  [[nodiscard]] bool is_welcomed() const noexcept { return state_ != Report::State::hello; }
  /// Whether packets that it has asked for are still missing.
  [[nodiscard]] bool awaits_repair() const noexcept {
    return buffers_ && buffers_->window.acknowledged() < ask_before_;
  }
  [[nodiscard]] Duration report_spacing() const noexcept { return spacing_; }
  /// Why this receiver was refused or evicted.
  [[nodiscard]] const std::string& senders_reason() const noexcept { return senders_reason_; }
  /// Whether the stream has, or may yet need, a window.
  [[nodiscard]] bool is_active() const noexcept { return !over_ || buffers_.has_value(); }
  /// Whether the sender has yet to hear that we have confirmed or left.
  [[nodiscard]] bool owes_final_report() const noexcept {
    return state_ >= Report::State::confirmed && !sender_done_;
  }
  /// The program knows nothing of such a stream, so it may as well be joined afresh.
  [[nodiscard]] bool timed_out_before_welcome() const noexcept {
    return timed_out_ && state_ == Report::State::hello && !started_;
  }
  [[nodiscard]] Time last_heard() const noexcept { return last_heard_; }
  [[nodiscard]] bool is_busy(Time now) const noexcept {
    return !over_ && now < last_data_ + keepalive;
  }

 private:
  /// They exist from the welcome until the program has released the last message.
  struct Buffers {
    Buffers(const Verdict& welcome, StreamId stream, std::size_t slots, ReceiverContext& context)
        : window(welcome.first_packet, slots, context.blocks),
          assembler(stream, welcome, context.options.max_message, slots * context.packet_size,
                    context.pool, context.messages) {}

    ReceiveWindow window;
    Assembler assembler;
  };

  /// `body` follows the header.
  void on_data(const PacketHeader& header, Bytes body, Time now);
  void on_parity(const PacketHeader& header, Bytes body, Time now);
  void on_verdict(const Verdict& verdict);
  void on_summons(std::span<const PositionRange> summoned, Time now) noexcept;
  /// Reports go straight to the sender, and speak for no child.
  void leave_tree(Time now) noexcept;
  void on_welcome(const Verdict& welcome);
  void note_senders_window(Buffers& buffers, const Heartbeat& heartbeat);
  void note_packet(std::uint32_t serial, Time now) noexcept;
  void note_unreported(Time now) noexcept;
  /// The sender has sent all packets before `end`.
  void note_sent(Sequence end, bool pause) noexcept;
  bool accept(Buffers& buffers, Sequence sequence, Bytes bytes, Arrival arrival);
  void restore_block(Buffers& buffers, Sequence block, Time now);
  /// The window in packets, where the sender suggests `bytes`.
  [[nodiscard]] std::size_t slots_given(std::size_t bytes) const noexcept;
  [[nodiscard]] std::size_t credit() const noexcept;
  void lose_sender(Delivery::Kind kind, Status status) noexcept;
  [[nodiscard]] bool takes_data() const noexcept {
    return !over_ && !final_delivery_ && accepting_;
  }
  [[nodiscard]] bool at_end() const noexcept {
    return buffers_ && end_ && buffers_->assembler.cursor() >= *end_;
  }
  /// When this receiver has something of its own to report.
  [[nodiscard]] Time report_due() const noexcept;
  [[nodiscard]] bool has_passed_stride() const noexcept {
    return stride_ != 0 && (path_.serial() + 1) / stride_ != (reported_serial_ + 1) / stride_;
  }
  /// The packet that the children must have heard, for their reports to be as fresh as ours.
  [[nodiscard]] std::uint32_t round_serial() const noexcept;
  [[nodiscard]] bool is_in_tree() const noexcept {
    return parent() != nullptr || (subtree_ && !subtree_->empty());
  }
  [[nodiscard]] Time confirms_alone_at() const noexcept;
  void note_reported(Time now) noexcept;
  void describe(Report& report, Time now);
  bool is_stuck(Time now) noexcept;
  /// When the silence of the sender must next be looked at.
  [[nodiscard]] Time silence_due() const noexcept;
  void check_silence(Time now) noexcept;

  ReceiverContext& context_;
  StreamCounters& counters_;
  StreamId stream_;
  double jitter_;
  std::size_t slots_ = slots_given(0);
  PacketDestination sender_;
  Report::State state_ = Report::State::hello;
  std::string leave_reason_;
  std::string senders_reason_;
  std::optional<Buffers> buffers_;

  std::vector<Delivery> notices_;           // They go ahead of messages.
  std::optional<Delivery> final_delivery_;  // It goes after all that can still be delivered.
  std::optional<Sequence> end_;
  bool started_ = false;      // We have been welcomed, at least once.
  bool over_ = false;         // The program has had its final delivery, or has left.
  bool sender_done_ = false;  // The sender no longer listens to us.
  bool timed_out_ = false;
  bool told_slow_ = false;
  bool accepting_ = true;

  Position position_ = 0;
  bool in_team_ = false;
  std::optional<Parent> parent_;
  Time direct_until_{};                   // After a summons, the parent is passed over until then.
  std::unique_ptr<Subtree> subtree_;      // From the first child on.
  std::unique_ptr<AnswerQueue> answers_;  // From the first answer on.
  Time confirmed_at_ = never;
  Time waiting_since_ = never;  // For the program or a repair, at packet `waiting_at_`.
  Sequence waiting_at_ = 0;

  Sequence sent_ = 0;        // How far the sender is known to have come.
  Sequence ask_before_ = 0;  // Missing packets before this are asked for.
  Duration spacing_{};
  std::uint32_t stride_ = 0;
  PathStatistics path_;
  std::uint8_t overruns_ = 0;
  Time first_heard_;
  Time last_heard_;
  Time last_data_{};
  Time last_chance_ends_ = never;  // Set once the sender has been silent for most of the deadline.

  bool urgent_ = false;  // A report is due as soon as the spacing allows.
  bool prompt_ = false;  // It is due at once, unless the sender has a crowd and so sets no stride.
  Time last_report_{};
  Time unreported_since_ = never;
  std::uint32_t reported_heard_ = 0;
  std::uint32_t reported_serial_ = path_.serial();
  std::optional<std::uint32_t> unanswered_heartbeat_;  // Its serial.
  Sequence reported_consumed_ = 0;

  Duration packet_gap_{};          // The mean between the last two reports, or 0.
  bool flow_was_broken_ = true;    // Since the last report, so that its time tells no gap.
  std::size_t bytes_to_come_ = 0;  // Of the message that the last packet belongs to.
  bool sender_paused_ = true;      // The sender had nothing waiting behind the last packet.
};

}  // namespace verbcast::detail
