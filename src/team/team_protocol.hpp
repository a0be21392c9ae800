// A rank's side of a team. It sends one stream and follows that of every other rank, so repair and
// rate control are the streams' own. No I/O and no clock.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "stream/sender_protocol.hpp"
#include "team/collective.hpp"
#include "team/mailbox.hpp"
#include "team/remote_rank.hpp"

namespace verbcast::detail {

/// send() is multicast.
class TeamSink : public PacketSink {
 public:
  /// False if the fabric has no way to that peer. What it has no room for is lost.
  virtual bool unicast(const Peer& peer, std::span<const Message> packets) = 0;
};

/// What all ranks have agreed on.
struct TeamTerms {
  std::uint64_t identity = 0;  ///< A rank's stream has this plus the rank as its id.
  std::size_t packet_size = 0;
  std::size_t window = 0;
  bool mail = false;  ///< After the proof, the team carries a Mailbox in place of collectives.
};

/// What a team's multicast has done so far.
struct TeamTraffic {
  std::uint64_t bytes = 0;  ///< In the packets of all ranks.
  /// For how long data of this rank has been on its way, while no rank held it up by being late.
  Duration sending_time{};
  bool by_unicast = false;  ///< Multicast has stopped arriving.
};

class TeamProtocol final : private PacketSink {
 public:
  /// It starts with a barrier, the ticket 0, as the proof that the network serves.
  TeamProtocol(Seat seat, const TeamTerms& terms, TeamSink& sink);

  /// What is still missing for that proof, in words; empty once there is nothing.
  [[nodiscard]] std::string doubt() const;
  Ticket start(Collective collective);
  /// Requires TeamTerms::mail.
  Mailbox& mailbox() noexcept { return mailbox_; }

  void handle(Bytes packet, const Peer& source, Time now);
  /// Carries the collectives on, and sends what is due.
  void transmit(Time now);
  /// Tells the others where this rank is, after an outage.
  void introduce(Time now);
  /// Asks the others how much of this rank's stream they have taken.
  void poll(Time now) { sender_.poll(*this, now); }
  /// Fails the team at every rank, for a cause outside the protocol. transmit() may not follow.
  void abort(const Error& cause);
  /// Tells the others that this rank is gone.
  void close(Time now);
  [[nodiscard]] Time deadline() noexcept;
  /// As ReceiverProtocol::restful_until().
  [[nodiscard]] Time restful_until() const noexcept;

  /// Every ticket below this is complete.
  [[nodiscard]] std::uint64_t completed() const noexcept { return completed_; }
  [[nodiscard]] std::uint64_t started() const noexcept { return completed_ + queue_.size(); }
  [[nodiscard]] bool flushed() const noexcept {
    return !error_ && queue_.empty() && sender_.flushed();
  }
  [[nodiscard]] const std::optional<Error>& error() const noexcept { return error_; }
  [[nodiscard]] std::optional<Ticket> degraded_at() const noexcept { return degraded_at_; }
  [[nodiscard]] TeamCounters counters() const noexcept {
    return {sender_.counters(), context_.counters};
  }
  [[nodiscard]] TeamTraffic traffic() const noexcept {
    return {sender_.counters().packet_bytes + context_.counters.packet_bytes, sending_time_,
            by_unicast()};
  }
  [[nodiscard]] const SenderProtocol& sender() const noexcept { return sender_; }

 private:
  std::size_t send(std::span<const Message> packets) override;
  std::size_t queued() override { return sink_.queued(); }
  void nudge(ReceiverId receiver, Bytes packet) override;

  void on_report(Bytes packet, const Peer& source, Time now);
  void on_notice(RemoteRank& from);

  void carry_mail(Time now);
  void feed(Collective& collective);
  /// Takes what has come for the first in the queue, and returns whether that completed it.
  bool complete_first();
  /// Returns whether the part is complete.
  bool fill(Collective::Part& part, Preface::Kind kind);
  void accept(Collective::Part& part, Preface::Kind kind, const Delivery& delivery);
  /// Fails if a rank has sent something for a collective in which nothing is awaited from it.
  void reject_strays();
  /// The same at every rank: the others are told until each has answered.
  void fail(const Error& cause);
  void send_questions(Time now);
  /// To one rank, or with null to all by multicast.
  void send_notice(const RemoteRank* to, std::uint8_t flags = 0);
  void send_control(const RemoteRank* to);
  /// After anything that may have made its report due.
  void watch(const RemoteRank& from) noexcept {
    reports_due_ = std::min(reports_due_, std::max(from.follower.deadline(), next_look_));
  }
  void send_reports(Time now);
  [[nodiscard]] bool can_feed(const Collective& collective) const noexcept;
  [[nodiscard]] bool by_unicast() const noexcept { return sender_.is_cut_off() && is_past_proof(); }
  [[nodiscard]] bool is_past_proof() const noexcept { return started() > 1 || mailbox_.has_sent(); }
  [[nodiscard]] bool carries_mail() const noexcept {
    return for_mail_ && completed_ > 0 && !error_;
  }
  [[nodiscard]] bool is_busy() const noexcept { return !queue_.empty() && !error_; }
  [[nodiscard]] std::uint64_t prefaced() const noexcept {
    return completed_ + (!queue_.empty() && !queue_.front().owes_preface ? 1 : 0);
  }
  /// Null unless that is another rank of the team. Every number from the wire goes through here.
  [[nodiscard]] RemoteRank* find(std::uint64_t rank) noexcept {
    return rank < seat_.size && rank != seat_.rank ? &others_[index_of(rank)] : nullptr;
  }
  [[nodiscard]] std::size_t index_of(std::size_t rank) const noexcept {
    return rank - (rank > seat_.rank ? 1 : 0);
  }

  Seat seat_;
  std::uint64_t identity_;
  TeamSink& sink_;
  SenderProtocol sender_;
  ReceiverContext context_;
  std::deque<RemoteRank> others_;
  std::vector<RemoteRank*> unread_;

  std::vector<std::byte> proof_;  // What it sends for that, and where all the others' goes.
  std::deque<Collective> queue_;
  bool both_ways_ = false;  // This rank may not know that multicast has stopped, or a rank moved.
  std::uint64_t completed_ = 0;
  bool degrading_ = false;  // A preface of the first in the queue says so.
  std::optional<Ticket> degraded_at_;
  std::optional<Error> error_;
  std::string told_error_;  // The error as other ranks are told it.

  bool for_mail_;
  Mailbox mailbox_;
  Time sending_since_ = never;
  Duration sending_time_{};

  // Questions go to a root that is long in coming, or after a failure to whoever may not know.
  Time questions_due_ = never;
  Duration question_gap_{};

  Time reports_due_ = never;
  Time next_look_{};
  std::size_t first_served_ = 0;
  Heartbeat heartbeat_;
  Report report_;
  Notice notice_;
  std::vector<std::byte> packet_;
};

}  // namespace verbcast::detail
