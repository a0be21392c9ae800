// Unicast from one rank to another.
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

}  // namespace verbcast::detail
