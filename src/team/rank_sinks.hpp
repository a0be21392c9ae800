// What stands between a rank's two senders and the network.
#pragma once

#include "driver/protocol.hpp"
#include "team/inbound_ranks.hpp"

namespace verbcast::detail {

/// What unicast cannot reach gets it by multicast.
inline SendResult send_to_rank(PacketSink& network, const RemoteRank& rank,
                               std::span<const Message> packets) {
  const SendResult result = network.send({rank.address}, packets);
  return result.status == Status::unsupported ? network.send({}, packets) : result;
}

/// For the stream to the rank's parent.
class UpwardSink final : public PacketSink {
 public:
  UpwardSink(PacketSink& network, const RemoteRank& parent) noexcept
      : network_(network), parent_(parent) {}

  SendResult send(const PacketDestination& /*to*/, std::span<const Message> packets) override {
    return send_to_rank(network_, parent_, packets);
  }
  [[nodiscard]] LinkFacts link() const override { return network_.link(); }

 private:
  PacketSink& network_;
  const RemoteRank& parent_;
};

/// For the stream to all. Once multicast has stopped arriving somewhere, it turns each multicast
/// into a unicast to every rank.
class UnicastFallback final : public PacketSink {
 public:
  UnicastFallback(PacketSink& network, const InboundRanks& ranks, RankInfo self) noexcept
      : network_(network), ranks_(ranks), self_(self) {}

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
    bool reached_all = true;
    for (std::size_t i = 0; i < self_.size; ++i) {
      const std::size_t rank = (first_served_ + i) % self_.size;
      if (rank == self_.rank) continue;
      const SendResult result = network_.send({ranks_.rank(rank).address}, packets);
      reached_all = reached_all && result.status != Status::unsupported;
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
  const InboundRanks& ranks_;
  RankInfo self_;
  bool engaged_ = false;
  bool redundant_ = false;
  std::size_t first_served_ = 0;
};

}  // namespace verbcast::detail
