// A rank's side of a team: collectives or mail, over a transport, after a probe of the network.
#pragma once

#include "team/death_watch.hpp"
#include "team/failure_notices.hpp"
#include "team/mailbox.hpp"
#include "team/probe.hpp"

namespace verbcast::detail {

/// What a team's multicast has done so far.
struct TeamTraffic {
  std::uint64_t bytes = 0;  ///< In the packets of all ranks.
  std::size_t window = 0;
  Duration sending_time{};  ///< As in Mailbox.
  bool by_unicast = false;  ///< Multicast has stopped arriving.
};

class TeamProtocol final : public Protocol {
 public:
  /// Starts the probe, which has the ticket 0. `addresses` has one for each rank.
  TeamProtocol(RankInfo self, const TeamTerms& terms, std::span<const Peer> addresses,
               PacketSink& sink)
      : transport_(self, terms, addresses, sink) {}

  [[nodiscard]] ProbeFailure probe_failure() const { return probe_.failure(); }
  /// As in Team.
  [[nodiscard]] std::string diagnosis() const;
  Ticket start(Collective collective) { return queue_.start(std::move(collective)); }
  /// Requires TeamTerms::mail.
  Mailbox& mailbox() noexcept { return mailbox_; }
  /// Asks the others how much of this rank's stream they have taken.
  void poll(Time now) { transport_.sender(false).poll(now); }
  /// As Lifelines::OnBreak.
  void on_lifeline_broken(std::size_t rank, bool said_goodbye, Time now) {
    said_goodbye ? transport_.note_left(rank, now) : deaths_.suspect(rank, now);
  }
  [[nodiscard]] AllgatherLimits allgather_limits() const noexcept {
    return transport_.allgather_limits();
  }

  void handle(Bytes packet, const Peer& source, Time now) override {
    handle(packet, source, Way::multicast, now);
  }
  void handle_unicast(Bytes packet, const Peer& source, Time now) override {
    handle(packet, source, Way::unicast, now);
  }
  void transmit(Time now) override;
  [[nodiscard]] Time deadline() noexcept override;
  [[nodiscard]] Time coalesce_until() const noexcept override;
  void close(Time now) override;
  std::size_t resume(Time now) override;
  void abort(const Error& cause) override { notices_.abort(cause); }
  [[nodiscard]] std::vector<StreamSnapshot> snapshot() const override;

  /// Every ticket below this is complete.
  [[nodiscard]] std::uint64_t completed() const noexcept { return queue_.completed(); }
  [[nodiscard]] std::uint64_t started() const noexcept { return queue_.started(); }
  [[nodiscard]] bool flushed() const noexcept {
    return !error() && completed() == started() && transport_.flushed();
  }
  [[nodiscard]] const std::optional<Error>& error() const noexcept { return notices_.error(); }
  [[nodiscard]] std::optional<Ticket> degraded_at() const noexcept { return queue_.degraded_at(); }
  [[nodiscard]] TeamCounters counters() const noexcept;
  [[nodiscard]] TeamTraffic traffic() const noexcept {
    return {sender().counters().packet_bytes + transport_.inbound().counters().packet_bytes,
            transport_.terms().window, mailbox_.sending_time(), transport_.has_relayed()};
  }
  /// Of the stream to all.
  [[nodiscard]] const SenderProtocol& sender() const noexcept { return transport_.sender(false); }

 private:
  void handle(Bytes packet, const Peer& source, Way way, Time now);
  [[nodiscard]] bool carries_mail() const noexcept {
    return transport_.terms().mail && completed() > 0;
  }

  TeamTransport transport_;
  CollectiveQueue queue_{transport_};
  NetworkProbe probe_{transport_, queue_};
  Mailbox mailbox_{transport_};
  FailureNotices notices_{transport_, queue_};
  DeathWatch deaths_{transport_};
  bool memory_recalled_ = false;
};

}  // namespace verbcast::detail
