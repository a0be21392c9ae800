// The receiving half of a team's transport: the streams of the other ranks.
#pragma once

#include <queue>

#include "stream/wire/decoder.hpp"
#include "team/rank_table.hpp"

namespace verbcast::detail {

/// The work for a packet does not depend on the size of the team, and nor does the memory for data.
class InboundRanks {
 public:
  /// `addresses` has one for each rank.
  InboundRanks(RankInfo self, const TeamTerms& terms, std::span<const Peer> addresses,
               const LinkFacts& link);

  /// Requires a rank of the team.
  [[nodiscard]] RemoteRank& rank(std::size_t number) noexcept { return ranks_[number]; }
  [[nodiscard]] const RemoteRank& rank(std::size_t number) const noexcept { return ranks_[number]; }
  /// Whether this rank receives that stream. Every origin from the wire goes through here.
  [[nodiscard]] bool receives(Origin origin) const noexcept {
    return origin.rank < self_.size && origin.rank != self_.rank &&
           (!origin.upward || (origin.rank != 0 && self_.parent_of(origin.rank) == self_.rank));
  }
  /// Null until a packet of it has come.
  [[nodiscard]] RankStream* find(Origin origin) const noexcept {
    return ranks_[origin.rank].streams[origin.upward ? 1 : 0].get();
  }

  /// As in Inlet.
  void handle(Origin origin, PacketType type, const Decoder& decoder, Bytes packet,
              const Peer& source, Way way, Time now);
  /// From a child in the feedback tree.
  void on_report(Origin origin, const Report& report, Time now);
  /// Its streams end in `lost`.
  void note_left(std::size_t rank, Time now);

  /// Data that is awaited is always taken in, and other data only up to TeamTerms::early_bytes().
  void set_awaited(Origin origin, bool awaited);
  /// Calls `read` for each stream that may have something to deliver.
  template <typename Read>
  void for_each_unread(Read read) {
    std::size_t kept = 0;
    // NOLINTNEXTLINE(modernize-loop-convert): `read` may add to the list.
    for (std::size_t i = 0; i < unread_.size(); ++i) {
      RankStream& from = *unread_[i];
      read(from);
      from.unread = from.peek() != nullptr;
      update(from);
      if (from.unread) std::swap(unread_[kept++], unread_[i]);
    }
    unread_.resize(kept);
  }
  /// Requires that from.peek() is not null, within for_each_unread().
  void pop(RankStream& from);
  /// Ends every loan of the program's memory.
  void recall_memory();

  /// Fills in the next report that is due, and returns the rank that it is for. What
  /// relaying has due goes to `network` meanwhile.
  std::optional<std::size_t> poll_report(Report& report, PacketSink& network, Time now);
  [[nodiscard]] Time deadline() const noexcept { return due_.empty() ? never : due_.top().first; }
  /// As in Protocol.
  [[nodiscard]] Time coalesce_until() const noexcept;

  [[nodiscard]] StreamCounters& counters() noexcept { return counters_; }
  [[nodiscard]] const StreamCounters& counters() const noexcept { return counters_; }

 private:
  using Due = std::pair<Time, RankStream*>;
  struct IsLater {
    bool operator()(const Due& a, const Due& b) const noexcept { return a.first > b.first; }
  };

  RankStream& open(Origin origin);
  void end(RankStream& from, Time now);
  [[nodiscard]] bool is_awaited(Origin origin) const noexcept {
    return ranks_[origin.rank].awaited[origin.upward ? 1 : 0];
  }
  void note_data(RankStream& from);
  void note_unread(RankStream& from);
  /// After anything that may have changed what a stream holds, or made its report due.
  void update(RankStream& from);

  RankInfo self_;
  TeamTerms terms_;
  ReceiverContext context_;
  StreamCounters counters_;
  std::vector<RemoteRank> ranks_;
  std::vector<RankStream*> unread_;
  std::vector<RankStream*> recent_;
  std::size_t held_ = 0;
  ControlEncoder encoder_;
  // An entry is stale unless it has the time of its stream's `report_due`.
  std::priority_queue<Due, std::vector<Due>, IsLater> due_;
};

}  // namespace verbcast::detail
