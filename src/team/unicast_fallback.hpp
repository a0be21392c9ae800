#pragma once

#include "driver/protocol.hpp"
#include "team/rank_table.hpp"

namespace verbcast::detail {

/// Stands between a rank's sender and the network. Once multicast has stopped arriving somewhere,
/// it turns each multicast into a unicast to every rank.
class UnicastFallback final : public PacketSink {
 public:
  UnicastFallback(PacketSink& network, RankTable& ranks) noexcept
      : network_(network), ranks_(ranks) {}

  /// For good.
  void engage() noexcept { engaged_ = true; }
  [[nodiscard]] bool is_engaged() const noexcept { return engaged_; }
  /// Has packets go both ways, for those that must arrive although this rank may not know that
  /// multicast has stopped, or that a rank has moved.
  void set_redundant(bool redundant) noexcept { redundant_ = redundant; }

  SendResult send(const PacketDestination& to, std::span<const Message> packets) override {
    if (to.peer || (!engaged_ && !redundant_)) [[likely]]
      return network_.send(to, packets);
    // The first rank rotates, so that a full queue does not always cost the same ones.
    const std::deque<RemoteRank>& all = ranks_.all();
    bool reached_all = true;
    for (std::size_t i = 0; i < all.size(); ++i) {
      const std::optional<Peer>& address = all[(first_served_ + i) % all.size()].address;
      reached_all =
          address && network_.send({address}, packets).status != Status::unsupported && reached_all;
    }
    ++first_served_;
    if (!reached_all || redundant_) network_.send({}, packets);
    return {packets.size()};
  }
  std::size_t queued_bytes() override { return network_.queued_bytes(); }
  [[nodiscard]] LinkFacts link() const override { return network_.link(); }
  void will_send_from(Bytes memory) override { network_.will_send_from(memory); }

 private:
  PacketSink& network_;
  RankTable& ranks_;
  bool engaged_ = false;
  bool redundant_ = false;
  std::size_t first_served_ = 0;
};

}  // namespace verbcast::detail
