// A receiver's side of one stream, from its hello to its last word.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stream/assembler.hpp"
#include "stream/receive_window.hpp"

namespace verbcast::detail {

/// What the followers of one receiver share.
struct ReceiverContext {
  ReceiverId id{};
  ReceiverOptions options{};
  std::size_t packet_size = 0;
  ParityCoder coder{};
  StreamCounters counters{};

  [[nodiscard]] std::size_t slots() const noexcept {
    return slots_for(options.window, packet_size);
  }
};

class Follower {
 public:
  /// `chance` is from 0 to 1, and spreads receivers that would otherwise all report at once.
  Follower(ReceiverContext& context, StreamId stream, double chance, Time now)
      : context_(context), stream_(stream), chance_(chance), first_heard_(now), last_heard_(now) {}

  void on_heartbeat(const Heartbeat& heartbeat, const Peer& source, Time now);
  void on_verdict(const Verdict& verdict);
  /// In place of all else: the sender has another wire version.
  void on_other_version(std::string reason);
  /// `body` follows the header.
  void on_data(const PacketHeader& header, Bytes body, Time now);
  void on_parity(const PacketHeader& header, Bytes body, Time now);

  /// Ends the life of what take() gave.
  void let_go() noexcept;
  /// Appends to `out` while it has spare capacity.
  void take(std::vector<Delivery>& out);
  [[nodiscard]] bool has_work() const noexcept;
  /// Only once the end has been taken.
  void confirm() noexcept;
  void leave(std::string_view reason);

  /// Fills in `report` if one is due; with `at_once`, however recent the last was.
  bool poll(Report& report, Time now, bool at_once = false);
  [[nodiscard]] Time deadline() const noexcept;
  [[nodiscard]] Time restful_until() const noexcept;

  [[nodiscard]] StreamId stream() const noexcept { return stream_; }
  [[nodiscard]] const Peer& sender() const noexcept { return sender_; }
  [[nodiscard]] const IpAddress& reply_group() const noexcept { return reply_group_; }
  /// Why this receiver was refused or evicted.
  [[nodiscard]] const std::string& senders_reason() const noexcept { return senders_reason_; }
  /// Whether it has, or may yet need, a window.
  [[nodiscard]] bool is_active() const noexcept { return !over_ || body_.has_value(); }
  /// Whether the sender has yet to hear that we have confirmed or left.
  [[nodiscard]] bool owes_last_word() const noexcept {
    return state_ >= Report::State::confirmed && !sender_done_;
  }
  /// The program knows nothing of such a stream, so it may as well be joined afresh.
  [[nodiscard]] bool timed_out_unwelcomed() const noexcept {
    return timed_out_ && state_ == Report::State::hello && !started_;
  }
  [[nodiscard]] Time last_heard() const noexcept { return last_heard_; }

 private:
  struct Body {
    Body(const Verdict& welcome, StreamId stream, const ReceiverContext& context)
        : window(welcome.first_packet, context.slots(), context.packet_size),
          assembler(stream, welcome, context.options) {}

    ReceiveWindow window;
    Assembler assembler;
  };

  void on_welcome(const Verdict& welcome);
  void note(std::uint32_t serial, Time now) noexcept;
  void note_news(Time now) noexcept;
  void note_sent(Sequence end, bool pause) noexcept;
  bool accept(Body& body, Sequence sequence, Bytes bytes);
  void mend(Body& body, Sequence block);
  void lose_sender(Delivery::Kind kind, Status status) noexcept;
  [[nodiscard]] bool at_end() const noexcept {
    return body_ && end_ && body_->assembler.cursor() >= *end_;
  }
  [[nodiscard]] Time report_due() const noexcept;
  /// When the silence of the sender must next be looked at.
  [[nodiscard]] Time silence_due() const noexcept;
  void check_silence(Time now) noexcept;

  ReceiverContext& context_;
  StreamId stream_;
  double chance_;
  Peer sender_;
  IpAddress reply_group_;
  Report::State state_ = Report::State::hello;
  std::string reason_;  // For leaving.
  std::string senders_reason_;
  std::optional<Body> body_;

  std::vector<Delivery> notices_;      // These go ahead of messages,
  std::optional<Delivery> last_word_;  // and this after all that can still be delivered.
  std::optional<Sequence> end_;
  bool started_ = false;      // It has been welcomed, at least once.
  bool over_ = false;         // The program has been told the last of it, or has left.
  bool sender_done_ = false;  // The sender no longer listens to us.
  bool timed_out_ = false;
  bool told_slow_ = false;

  Sequence sent_ = 0;  // As far as we know.
  Sequence ask_before_ = 0;
  Duration spacing_{};
  std::uint32_t serial_ = 0;
  std::uint32_t heard_ = 0;
  std::uint8_t overruns_ = 0;
  Time first_heard_;
  Time last_heard_;
  Time last_chance_ends_ = never;  // Set once the sender has been silent for most of the deadline.
  Time last_report_{};
  Time news_since_ = never;  // The first packet that is not reported.
  std::uint32_t reported_heard_ = 0;
  Duration packet_gap_{};              // Between the last two reports.
  std::size_t fragments_to_come_ = 0;  // Of the message that the last packet belongs to.
  Sequence reported_consumed_ = 0;
  bool paused_ = true;  // The sender had nothing waiting behind the last packet.

  bool urgent_ = false;
};

}  // namespace verbcast::detail
