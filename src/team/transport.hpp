// Reliable, ordered messages from each rank to all the others. A rank sends one stream and receives
// that of every other rank, so repair and rate control are the streams' own.
#pragma once

#include "stream/send/sender_protocol.hpp"
#include "team/unicast_fallback.hpp"

namespace verbcast::detail {

class TeamTransport {
 public:
  struct NoticeFrom {
    RemoteRank* rank = nullptr;
    const Notice* notice = nullptr;
  };

  TeamTransport(RankInfo self, const TeamTerms& terms, PacketSink& network);

  /// If the packet is a notice, returns it. It is valid until the next call.
  NoticeFrom handle(Bytes packet, const Peer& source, Time now);
  /// Sends what is due of this rank's stream.
  void send_stream(Time now);
  /// Sends the reports that are due on the other ranks' streams.
  void send_reports(Time now);
  /// To one rank, or with null to all. What unicast cannot reach gets it by multicast.
  void send_notice(const RemoteRank* to, const Notice& notice);
  /// Tells the others where this rank is, after an outage.
  void introduce(Time now);
  void close(Time now);
  [[nodiscard]] Time deadline() noexcept { return std::min(sender_.deadline(), reports_due_); }

  /// The size of the next message for `unsent` bytes. It fills whole packets, so that a fabric can
  /// send them as one batch.
  [[nodiscard]] std::size_t next_chunk(std::size_t unsent) const noexcept;
  /// Little is appended at a time, since the first packets should not wait for a long copy.
  [[nodiscard]] bool wants_chunks() noexcept;
  /// Appends the next chunk of `unsent` to the stream, and removes it there. Requires room for it.
  void append_chunk(Bytes& unsent);
  /// Whether appended data waits that could go now. A caller that stays until it has gone spares it
  /// the wait for the service thread.
  [[nodiscard]] bool is_flowing() noexcept {
    return sender_.window().waiting() > 0 && sender_.backlog() > 0;
  }

  /// Calls `read` for each rank that may have something to deliver.
  template <typename Read>
  void for_each_unread(Read read) {
    std::erase_if(unread_, [&](RemoteRank* from) {
      read(*from);
      from->unread = from->peek() != nullptr;
      return !from->unread;
    });
  }
  void pop(RemoteRank& from);
  /// Has the rank's next chunks received straight into `memory`. Call `from.stream.recall()` before
  /// that goes back to the program.
  void receive_into(RemoteRank& from, std::span<std::byte> memory);
  /// The same for all ranks.
  void recall_memory() noexcept;

  /// Unicast may stand in for multicast from now on. It must not during the probe, which is of
  /// multicast.
  void allow_fallback() noexcept;
  [[nodiscard]] bool is_by_unicast() const noexcept { return fallback_.is_engaged(); }

  [[nodiscard]] RankInfo self() const noexcept { return self_; }
  [[nodiscard]] const TeamTerms& terms() const noexcept { return terms_; }
  [[nodiscard]] RankTable& ranks() noexcept { return ranks_; }
  [[nodiscard]] SenderProtocol& sender() noexcept { return sender_; }
  [[nodiscard]] const SenderProtocol& sender() const noexcept { return sender_; }
  [[nodiscard]] const StreamCounters& received() const noexcept { return context_.counters; }

 private:
  void on_report(const Report& report, const Peer& source, Time now);
  void on_heartbeat(RemoteRank& from, const Heartbeat& heartbeat, const Peer& source, Time now);
  void engage_fallback_if_needed() noexcept;
  void send_control(const RemoteRank* to, Bytes packet);
  /// After anything that may have made that rank's report due.
  void schedule_report(const RemoteRank& from) noexcept {
    reports_due_ = std::min(reports_due_, std::max(from.stream.deadline(), next_scan_));
  }

  RankInfo self_;
  TeamTerms terms_;
  PacketSink& network_;
  ReceiverContext context_;
  RankTable ranks_;
  UnicastFallback fallback_;
  SenderProtocol sender_;
  std::vector<RemoteRank*> unread_;
  bool fallback_allowed_ = false;
  Time reports_due_ = never;
  Time next_scan_{};
  Decoder decoder_;
  Report report_;
  ControlEncoder encoder_;
};

/// Copies a chunk to its place, unless it was received there.
inline void settle_chunk(Bytes chunk, std::byte* place) noexcept {
  if (!chunk.empty() && chunk.data() != place) std::memmove(place, chunk.data(), chunk.size());
}

/// For a message that no rank of this version would send.
Error broken_protocol(std::size_t rank);

}  // namespace verbcast::detail
