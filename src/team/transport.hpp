// Reliable, ordered messages from each rank to all the others, and to its parent. They travel in
// streams, so repair, rate control and the feedback tree are the streams' own.
#pragma once

#include "stream/send/sender_protocol.hpp"
#include "team/chunks.hpp"
#include "team/rank_sinks.hpp"
#include "team/schedules.hpp"

namespace verbcast::detail {

class TeamTransport {
 public:
  struct NoticeFrom {
    std::size_t rank = 0;
    const Notice* notice = nullptr;
  };

  /// `addresses` has one for each rank.
  TeamTransport(RankInfo self, const TeamTerms& terms, std::span<const Peer> addresses,
                PacketSink& network);

  /// If the packet is a notice, returns it. It is valid until the next call.
  NoticeFrom handle(Bytes packet, const Peer& source, Way way, Time now);
  /// Nothing more is awaited from that rank, nor sent to it.
  void note_left(std::size_t rank, Time now);
  /// Sends what is due of this rank's streams.
  void send_streams(Time now);
  /// Sends the reports that are due on the other ranks' streams.
  void send_reports(Time now);
  /// To one rank, or with none to all.
  void send_notice(std::optional<std::size_t> to, const Notice& notice);
  /// Tells the others where this rank is, after an outage.
  void introduce(Time now);
  void close(Time now);
  [[nodiscard]] Time deadline() noexcept {
    return std::min({to_all_.deadline(), upward_.deadline(), inbound_.deadline()});
  }

  /// For what the stream to all carries from now on.
  void set_share(const LinkShare& share) noexcept;
  /// Whether the stream has room for the next chunk of `unsent` bytes.
  [[nodiscard]] bool has_room_for(bool upward, std::size_t unsent) const noexcept {
    return sender(upward).has_room_for(std::min(unsent, chunk_size(terms_, upward)), false);
  }
  /// Little is appended at a time, since the first packets should not wait for a long copy.
  [[nodiscard]] bool wants_chunks(bool upward) noexcept;
  /// Appends the next chunk of `unsent` to the stream, and removes it there. Requires room for it.
  void append_chunk(bool upward, Bytes& unsent);
  /// Whether appended data waits that could go now. A caller that stays until it has gone spares it
  /// the wait for the service thread.
  [[nodiscard]] bool is_flowing() noexcept;
  /// Has a stream's next chunks received straight into `memory`. Call `from.stream.recall()` before
  /// that goes back to the program.
  void receive_into(RankStream& from, std::span<std::byte> memory) const;

  /// Relays may stand in for multicast from now on. They must not during the probe, which is of
  /// multicast.
  void allow_relays() noexcept;
  /// Whether they ever have, for this rank's stream.
  [[nodiscard]] bool has_relayed() const noexcept { return to_all_.has_relayed(); }

  [[nodiscard]] RankInfo self() const noexcept { return self_; }
  [[nodiscard]] const TeamTerms& terms() const noexcept { return terms_; }
  [[nodiscard]] const AllgatherLimits& allgather_limits() const noexcept { return limits_; }
  [[nodiscard]] InboundRanks& inbound() noexcept { return inbound_; }
  [[nodiscard]] const InboundRanks& inbound() const noexcept { return inbound_; }
  [[nodiscard]] SenderProtocol& sender(bool upward) noexcept { return upward ? upward_ : to_all_; }
  [[nodiscard]] const SenderProtocol& sender(bool upward) const noexcept {
    return upward ? upward_ : to_all_;
  }
  [[nodiscard]] bool flushed() const noexcept { return to_all_.flushed() && upward_.flushed(); }

 private:
  /// False if the report is not for this rank.
  bool on_report(Origin origin, const Peer& source, Time now);
  /// Likewise.
  bool on_reach(Origin origin, const Peer& source, Time now);
  /// For what must arrive although multicast may have stopped, or a rank may have moved.
  void repeat_heartbeat_to_each();
  void send_control(std::optional<std::size_t> to, Bytes packet);

  RankInfo self_;
  TeamTerms terms_;
  PacketSink& network_;
  AllgatherLimits limits_;
  InboundRanks inbound_;
  UpwardSink upward_sink_;
  SenderProtocol to_all_;
  SenderProtocol upward_;
  LinkShare share_;
  Sequence share_began_ = 0;  // In the stream to all.
  std::uint64_t received_before_share_ = 0;
  bool may_relay_ = false;
  Decoder decoder_;
  Report report_;
  ControlEncoder encoder_;
};

/// For a message that no rank of this version would send.
Error broken_protocol(std::size_t rank);

}  // namespace verbcast::detail
