// The sending side of a stream. It decides what is sent next, and routes each report to the parts
// that act on it.
#pragma once

#include <span>
#include <vector>

#include "stream/send/admission.hpp"
#include "stream/send/heartbeats.hpp"
#include "stream/send/rate_control.hpp"
#include "stream/send/repairer.hpp"
#include "stream/send/slow_receiver_policy.hpp"
#include "stream/wire/decoder.hpp"

namespace verbcast::detail {

class SenderProtocol final : public Protocol {
 public:
  /// A stream that any receiver may join. `fan` is as in TreeShape; for the last, see rounds.hpp.
  SenderProtocol(StreamId stream, const SenderOptions& options, std::size_t packet_size,
                 PacketSink& sink, std::uint64_t first_message = 0,
                 Position fan = TreeShape::usual_fan, bool carries_rounds = false);
  /// A rank's stream in a team. Its receivers are fixed, and follow it from the start with a window
  /// like ours. They are never given up, nobody else is heard, and while idle it is silent.
  SenderProtocol(StreamId stream, const TreeShape& ranks, std::size_t window,
                 std::size_t packet_size, std::uint32_t ceiling_mbps, PacketSink& sink,
                 RelayDirector::Locate locate);

  /// Answers receivers that ask by unicast for the stream of `group`.
  void answer_knocks(const Gid& group) noexcept { group_ = group; }
  /// A team's stream relays nothing until then.
  void allow_relays() noexcept { may_relay_ = true; }

  /// False if there is no room. Not after finish(). Nothing leaves until transmit().
  bool append(Bytes message, bool in_place);
  [[nodiscard]] bool has_room_for(std::size_t size, bool in_place) const noexcept {
    return started() && window_.has_room_for(size, in_place);
  }
  void finish() noexcept;
  void evict(ReceiverId receiver, const char* reason) { receivers_.evict(receiver, reason); }
  // These are for a stream that carries rounds.
  void set_limits(std::size_t least, std::size_t most) { admission_->set_limits(least, most); }
  void set_patience(std::optional<Duration> patience) noexcept { policy_->set_patience(patience); }
  void set_aside(ReceiverId receiver, bool aside) { receivers_.set_aside(receiver, aside); }
  /// The receiver has all that it needs.
  void dismiss(ReceiverId receiver) { receivers_.remove(receiver, SenderEvent::Kind::confirmed); }
  /// Undoes SenderOptions::program_checks_data.
  void check_all_data() noexcept { program_checks_data_ = false; }

  /// A rank has left the team.
  void forget(Position rank) { receivers_.forget(rank); }
  /// The part of the paths' rate to use, while the rest is for others who send at the same time.
  /// `usual` is as in ReceiverTable::set_share().
  void set_share(double share, double usual) noexcept { receivers_.set_share(share, usual); }
  /// No receiver needs an earlier packet.
  [[nodiscard]] Sequence acknowledged() noexcept {
    return std::min(receivers_.summary().acknowledged, window_.sent());
  }
  /// While this is on, transmit() keeps back a packet that has room for more messages.
  void set_cork(bool corked) noexcept { corked_ = corked; }

  void handle(Bytes packet, const Peer& source, Time now) override;
  /// For a team, which decodes its packets itself.
  void handle(const Report& report, const Peer& source, Time now);
  void handle(const Reach& reach, std::optional<Position> position, const Peer& source, Time now);
  void transmit(Time now) override;
  /// It does not count packets that the sink has refused: the sink wakes its driver for those.
  [[nodiscard]] Time deadline() noexcept override;
  void close(Time now) override;
  std::size_t resume(Time /*now*/) override { return window_.packet_size(); }
  [[nodiscard]] std::vector<StreamSnapshot> snapshot() const override;

  /// Sends a heartbeat now, which tells the receivers where this sender is and asks for reports.
  void poll(Time now) { heartbeats_.send(Heartbeat::poll | Heartbeat::pause, activity(), now); }
  /// If the last transmit() ended in a heartbeat: calls `repeat(position, heartbeat)` for each
  /// receiver that seems not to hear them.
  template <typename Repeat>
  void for_each_missed_heartbeat(Time now, Repeat repeat) const {
    if (!sent_heartbeat_) return;
    for (const Branch& branch : receivers_.branches()) {
      if (!heartbeats_.were_missed_by(branch, now)) continue;
      const auto repeat_to = [&](Position each) { repeat(each, heartbeats_.latest()); };
      branch.head ? repeat_to(*branch.head) : branch.members.for_each(repeat_to);
    }
  }

  /// The packets that could go now, but for the pacer.
  [[nodiscard]] std::size_t backlog() noexcept;
  /// The packets that have been filled since transmit() last ran.
  [[nodiscard]] std::size_t new_packets() const noexcept {
    return window_.built() - built_at_transmit_;
  }
  /// Whether data is on its way or waits for the pacer, and every receiver answers.
  [[nodiscard]] bool is_limited_by_paths() noexcept;
  [[nodiscard]] bool has_relayed() const noexcept { return relays_.has_relayed(); }
  [[nodiscard]] Bytes latest_heartbeat() const noexcept { return heartbeats_.latest(); }
  [[nodiscard]] const SendWindow& window() const noexcept { return window_; }
  [[nodiscard]] bool flushed() const noexcept { return window_.released() == window_.messages(); }
  /// Whether the program of every receiver has taken all that was sent.
  [[nodiscard]] bool all_taken() const noexcept;
  [[nodiscard]] bool finished() const noexcept { return finished_; }
  [[nodiscard]] bool started() const noexcept { return !admission_ || admission_->started(); }
  [[nodiscard]] bool answers_knocks() const noexcept { return group_.has_value(); }
  /// Words on the last peer of another wire version, if one has been heard.
  [[nodiscard]] const std::string& version_mismatch() const noexcept { return version_mismatch_; }
  [[nodiscard]] const ReceiverTable& receiver_table() const noexcept { return receivers_; }
  BoundedQueue<SenderEvent>& events() noexcept { return receivers_.events(); }
  [[nodiscard]] std::vector<ReceiverStatus> receivers() const {
    return receivers_.ranked(window_.sent(),
                             [this](Position each) { return relays_.is_relayed(each); });
  }
  /// How many receivers report straight to this sender, or are summoned to.
  [[nodiscard]] std::size_t branches() const noexcept { return receivers_.branches().size(); }
  [[nodiscard]] const StreamCounters& counters() const noexcept { return emitter_.counters(); }

 private:
  void on_stranger(const Report& report, const Peer& source, Time now);
  void on_hello(const Report& report, const Peer& source, Time now);
  Verdict welcome_for(const Report& hello);
  /// Returns the bytes that suit a receiver with this round trip.
  std::size_t fit_window(Duration round_trip, Duration in_relays);
  void on_answer(Branch& branch, const Report& report, Time now);
  void on_progress(const Report& report, Time now);

  void on_reach(const Reach& reach, const Peer& source, Time now);
  void on_programs_answer(const Answer& answer);

  void review_receivers(Time now);
  void review_relays(Time now);
  void release();
  /// These two return whether there was anything that could go.
  bool send_batch(Time now);
  bool send_new_data(std::size_t allowance, Time now);

  /// The new packets that flow control allows.
  [[nodiscard]] std::size_t sendable() noexcept;
  /// The packets of any kind that may be sent before a report must come.
  [[nodiscard]] std::size_t flight_room() noexcept;
  [[nodiscard]] bool at_end() const noexcept {
    return finishing_ && started() && window_.all_sent();
  }
  [[nodiscard]] StreamPosition position() const noexcept {
    return {window_.sent(), started(), at_end()};
  }
  [[nodiscard]] Heartbeats::Activity activity() noexcept;

  LinkFacts link_;
  bool sizes_window_ = false;
  bool program_checks_data_ = false;
  bool may_relay_ = false;
  bool evicts_ = false;
  bool carries_rounds_ = false;
  std::optional<Gid> group_;
  SendWindow window_;
  ReceiverTable receivers_;
  RelayDirector relays_;
  Emitter emitter_;
  std::unique_ptr<Admission> admission_;  // Null where nobody may join.
  std::unique_ptr<SlowReceiverPolicy> policy_;
  RateControl rate_;
  Heartbeats heartbeats_;
  Repairer repairer_{window_, receivers_, emitter_};
  Decoder decoder_;

  bool corked_ = false;
  bool finishing_ = false;
  bool finished_ = false;
  bool repaired_last_ = false;
  bool sent_heartbeat_ = false;
  Sequence built_at_transmit_ = first_sequence;
  Time next_version_event_{};
  std::string version_mismatch_;
};

}  // namespace verbcast::detail
