// The sending side of a stream. No I/O and no clock: messages, reports and the time go in; packets,
// events and the next deadline come out.
#pragma once

#include <span>
#include <vector>

#include "stream/audience.hpp"
#include "stream/pacer.hpp"
#include "stream/parity.hpp"
#include "stream/repair_plan.hpp"
#include "stream/roll_call.hpp"
#include "stream/send_window.hpp"

namespace verbcast::detail {

class PacketSink {
 public:
  PacketSink() = default;
  PacketSink(const PacketSink&) = delete;
  PacketSink& operator=(const PacketSink&) = delete;
  virtual ~PacketSink() = default;

  /// Returns how many it took, from the front.
  virtual std::size_t send(std::span<const Message> packets) = 0;
  /// The bytes that it has taken, and that wait in a queue shared with the host's other traffic.
  virtual std::size_t queued() { return 0; }
  /// With a fixed audience: a poll that this receiver may not be hearing by multicast.
  virtual void nudge(ReceiverId /*receiver*/, Bytes /*packet*/) {}
};

class SenderProtocol {
 public:
  /// Reports come at this rate at most, however many receivers there are; or, if that is more, at
  /// one for every so many packets sent.
  static constexpr double reports_per_second = 4000;
  static constexpr double most_packets_per_report = 32;
  static constexpr double least_packets_per_report = 4;

  SenderProtocol(StreamId stream, const SenderOptions& options, std::size_t packet_size,
                 std::uint64_t first_message = 0);

  /// Before anything is sent: makes these the receivers, for good. Each already follows the stream
  /// with a window like ours. They are never given up, nobody else is heard, and an idle stream is
  /// silent.
  void fix_audience(std::span<const ReceiverId> receivers);
  /// Whether one of them answers, but gets no repair.
  [[nodiscard]] bool is_cut_off() const noexcept { return cut_off_; }
  /// The part of the paths' rate to use, while the rest is for others who send at the same time.
  void set_share(double share) noexcept { audience_.set_share(share); }

  /// False if there is no room. Not after finish(). Nothing leaves until transmit().
  bool append(Bytes message, bool in_place);
  [[nodiscard]] bool has_room_for(std::size_t size, bool in_place) const noexcept {
    return started_ && window_.has_room_for(size, in_place);
  }
  void finish() noexcept;
  void evict(ReceiverId receiver) { audience_.evict(receiver, "the sender evicted it"); }
  void set_reply_group(const IpAddress& group) noexcept { heartbeat_.reply_group = group; }

  void handle(Bytes packet, const Peer& source, Time now);
  /// Sends what is due. Without `push`, a packet that has room for more messages stays.
  void transmit(PacketSink& sink, Time now, bool push = true);
  /// Sends a heartbeat now, which tells the receivers where this sender is and asks for reports.
  void poll(PacketSink& sink, Time now) { send_heartbeat(sink, Heartbeat::poll, now); }
  /// Tells whoever is left that the sender is gone.
  void close(PacketSink& sink, Time now);
  /// When transmit() next has work. It does not count what the sink has refused.
  [[nodiscard]] Time deadline() noexcept;

  /// The packets that could go now, but for the pacer.
  [[nodiscard]] std::size_t backlog() noexcept;
  /// Whether data is on its way or waits for the pacer, and every receiver answers.
  [[nodiscard]] bool is_limited_by_paths() noexcept {
    const Audience::Summary& worst = audience_.summary();
    return !worst.any_silent && (worst.acknowledged < window_.sent() || backlog() > 0);
  }
  [[nodiscard]] const SendWindow& window() const noexcept { return window_; }
  [[nodiscard]] bool flushed() const noexcept { return window_.released() == window_.messages(); }
  /// Whether the program of every receiver has taken all that was sent.
  [[nodiscard]] bool all_taken() const noexcept;
  [[nodiscard]] bool finished() const noexcept { return finished_; }
  BoundedQueue<SenderEvent>& events() noexcept { return audience_.events(); }
  [[nodiscard]] std::vector<ReceiverStatus> receivers() const {
    return audience_.ranked(window_.sent());
  }
  [[nodiscard]] const StreamCounters& counters() const noexcept { return counters_; }

 private:
  static constexpr std::size_t max_batch = 128;
  static constexpr std::size_t max_parity_batch = 16;

  void on_hello(const Peer& source, Serial serial, Time now);
  void admit(Audience::Listener listener);
  void call_roll(Time now);
  void on_stranger(const Peer& source, Serial serial, Time now);
  void on_unreadable(Bytes packet, const Peer& source, Time now);
  void on_progress(Audience::Listener& listener, Serial serial, Time now);
  void measure(Audience::Listener& listener, Serial serial, Time now);
  void note_futile(Audience::Listener& listener, Time now) noexcept;
  /// Returns whether the first need has been repaired before, in vain.
  bool plan_repairs(const Audience::Listener& listener, Serial serial);
  void release();

  void review(Time now);
  std::size_t emit(PacketSink& sink, Time now);
  bool send_batch(PacketSink& sink, bool push, Time now);
  /// Returns whether there was anything that could go.
  bool send_new_data(PacketSink& sink, std::size_t allowance, bool push, Time now);
  void send_data(PacketSink& sink, std::size_t count, Time now);
  void send_packets_again(PacketSink& sink, const RepairPlan::Task& task, std::size_t allowance,
                          Time now);
  void send_parities(PacketSink& sink, const RepairPlan::Task& task, std::size_t allowance,
                     Time now);
  void send_heartbeat(PacketSink& sink, std::uint8_t flags, Time now);
  void keep_in_touch(PacketSink& sink, Time now);

  [[nodiscard]] PacketHeader header(PacketType type, Sequence sequence) const noexcept;
  [[nodiscard]] std::size_t sendable() noexcept;
  [[nodiscard]] std::size_t flight_room() noexcept;
  [[nodiscard]] bool at_end() const noexcept {
    return started_ && finishing_ && window_.all_sent();
  }
  /// Whether a receiver that was evicted for its silence could still be served as it expects.
  [[nodiscard]] bool takes_back() const noexcept {
    return !started_ || (options_.slow_receiver == SlowReceiver::run_ahead && !at_end());
  }
  [[nodiscard]] bool awaits_reports() noexcept;
  [[nodiscard]] Time heartbeat_due() noexcept;
  [[nodiscard]] Duration report_spacing() const noexcept;

  SenderOptions options_;
  SendWindow window_;
  Audience audience_;
  RollCall roll_call_;
  RepairPlan repairs_;
  ParityCoder coder_;
  Pacer pacer_;
  StreamCounters counters_;
  std::size_t most_receivers_ = 0;

  bool started_;
  bool fixed_ = false;
  bool cut_off_ = false;
  bool finishing_ = false;
  bool finished_ = false;
  bool refused_ = false;  // By the sink, in the last transmit().
  bool repaired_last_ = false;

  Serial serial_ = first_serial;  // The next.
  Serial awake_from_ = 0;         // The first after this process was last stopped.
  std::vector<Time> sent_at_;     // A ring, by serial.
  Time last_packet_{};
  Time last_heartbeat_{};
  Time next_review_{};
  Time mismatch_told_{};
  unsigned unanswered_polls_ = 0;
  bool has_news_ = false;  // For a receiver that asked for what is gone.

  Heartbeat heartbeat_;
  Report report_;
  std::vector<Message> batch_;
  std::vector<std::byte> control_;
  std::vector<std::byte> scratch_;
};

}  // namespace verbcast::detail
