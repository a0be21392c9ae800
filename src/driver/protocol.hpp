// The boundary between a protocol and the network. Protocols do no I/O and read no clock: packets
// and the time go in, and packets and the next deadline come out.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include <verbcast/datagram.hpp>

#include "base/clock.hpp"
#include "stat/snapshot.hpp"

namespace verbcast::detail {

/// Where packets go. The default is multicast to the protocol's group.
struct PacketDestination {
  std::optional<Peer> peer{};
  /// If the fabric cannot reach `peer` by unicast, the packets go to this group instead.
  IpAddress reply_group{};
};

/// The one way out for every packet of a stream or a team.
class PacketSink {
 public:
  PacketSink() = default;
  PacketSink(const PacketSink&) = delete;
  PacketSink& operator=(const PacketSink&) = delete;
  virtual ~PacketSink() = default;

  /// Takes packets from the front. The status is queue_full if the rest must wait, and unsupported
  /// if there is no way to the peer. Any other failure looks like loss on the network.
  virtual SendResult send(const PacketDestination& to, std::span<const Message> packets) = 0;
  /// The bytes that were taken, and still wait in a queue shared with the host's other traffic.
  virtual std::size_t queued_bytes() { return 0; }
  /// The group on which this member can be reached by peers that have no unicast to it, if any.
  virtual IpAddress reply_group() { return {}; }

  SendResult send_one(const PacketDestination& to, Bytes packet) {
    const Message message{.payload = packet};
    return send(to, {&message, 1});
  }
};

/// What a Driver, or the simulator, runs. A protocol is given its PacketSink when it is made.
class Protocol {
 public:
  Protocol() = default;
  Protocol(const Protocol&) = delete;
  Protocol& operator=(const Protocol&) = delete;
  virtual ~Protocol() = default;

  virtual void handle(Bytes packet, const Peer& source, Time now) = 0;
  /// Sends what is due.
  virtual void transmit(Time now) = 0;
  /// When transmit() next has work, unless a packet comes first.
  [[nodiscard]] virtual Time deadline() = 0;
  /// Until then more packets are sure to come, and are better read together than one by one.
  [[nodiscard]] virtual Time coalesce_until() const { return {}; }
  /// Tells the peers that this member is gone.
  virtual void close(Time now) = 0;

  /// After an outage, in which the endpoint's address may have changed. Returns the packet size
  /// that the peers have agreed on, and that the link must carry again.
  virtual std::size_t resume(Time /*now*/) { return 0; }
  /// The driver has failed. Only close() follows.
  virtual void abort(const Error& /*cause*/) {}
  [[nodiscard]] virtual std::vector<StreamSnapshot> snapshot() const = 0;
};

}  // namespace verbcast::detail
