// When a sender sends heartbeats, and what they say. A heartbeat keeps the stream alive, finds new
// receivers and carries verdicts. As a poll it also shows a loss at the tail, which no later packet
// would, as TCP's tail loss probe does (RFC 8985).
#pragma once

#include "stream/relay/director.hpp"
#include "stream/send/emitter.hpp"
#include "stream/send/receiver_table.hpp"
#include "stream/send/send_window.hpp"

namespace verbcast::detail {

class Heartbeats {
 public:
  struct Style {
    std::uint8_t flags = 0;  ///< Set in every heartbeat.
    bool while_idle = true;  ///< Whether there are keepalives while all is acknowledged.
    /// The least time between the last data and the first poll.
    Duration least_poll_delay{};
    /// How long a loss may wait for the end of its block, while data flows to several receivers.
    Duration longest_block = std::chrono::seconds(1);
  };
  /// What the sender is doing.
  struct Activity {
    bool seeks_receivers = false;  ///< No message has been sent yet.
    bool calls_roll = false;
    bool awaits_reports = false;  ///< Nothing can be sent, and not all is acknowledged.
    bool has_backlog = false;     ///< Data or repairs wait for the pacer.
    bool flight_is_full = false;  ///< On a calm path with no tree, only a report is lacking.
    bool at_end = false;
    Duration report_spacing{};
  };

  Heartbeats(const Style& style, const SendWindow& window, ReceiverTable& receivers,
             Emitter& emitter, RelayDirector& relays)
      : style_(style),
        window_(window),
        receivers_(receivers),
        emitter_(emitter),
        relays_(relays),
        heartbeat_{.stream = emitter.stream()} {}

  [[nodiscard]] Time due(const Activity& activity) noexcept {
    return std::min(due_unasked(activity),
                    is_called_for_ ? last_heartbeat_ + (5 * report_period) : never);
  }
  [[nodiscard]] bool owes_keepalive(Time now) const noexcept {
    return now >= last_heartbeat_ + keepalive;
  }
  /// Returns whether one was due.
  bool send_if_due(const Activity& activity, Time now);
  void send(std::uint8_t flags, const Activity& activity, Time now);

  /// Whether the stream is idle, and so sends no heartbeat at all.
  [[nodiscard]] bool is_dormant() noexcept {
    return !style_.while_idle && receivers_.summary().acknowledged >= window_.sent();
  }
  /// A dormant stream has data again. No keepalive is owed for the time in between.
  void wake(Time now) noexcept { last_heartbeat_ = std::max(last_heartbeat_, now - report_period); }
  void note_data_sent(Time now) noexcept {
    last_data_ = now;
    reset_backoff();
  }
  void reset_backoff() noexcept { unanswered_ = 0; }
  /// A receiver has asked for packets that are gone, and must learn so soon.
  void announce_window() noexcept { window_unannounced_ = true; }
  /// A receiver has asked for one by unicast. All hear it, so however many ask, it is not often.
  void answer_call() noexcept { is_called_for_ = true; }

  /// Whether the receiver should have answered the latest heartbeats by now.
  [[nodiscard]] bool were_missed_by(const Branch& branch, Time now) const noexcept;
  [[nodiscard]] Bytes latest() const noexcept { return latest_; }

 private:
  static constexpr unsigned prompt_polls = 2;

  [[nodiscard]] Time due_unasked(const Activity& activity) noexcept;
  [[nodiscard]] bool is_held_up(const Activity& activity) const noexcept {
    return emitter_.stride() != 0 && (activity.at_end || window_.waiting() > 0);
  }

  Style style_;
  const SendWindow& window_;
  ReceiverTable& receivers_;
  Emitter& emitter_;
  RelayDirector& relays_;
  Heartbeat heartbeat_;
  ControlEncoder encoder_;
  Bytes latest_;
  Time last_data_{};
  Time last_heartbeat_{};
  Time block_seen_{};        // When a heartbeat first found the stream in its present block.
  unsigned unanswered_ = 0;  // Heartbeats since data was sent, or a receiver made progress.
  bool window_unannounced_ = false;
  bool is_called_for_ = false;
};

}  // namespace verbcast::detail
