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

/// What a member knows of its own link before the first packet.
struct LinkFacts {
  std::uint32_t rate_mbps = 0;  ///< 0 if the device does not say.
  /// An RDMA port reports its true rate. An Ethernet interface may be virtual, and faster.
  bool rate_is_exact = false;
  /// The full packets that the socket or queue pair holds while nobody reads; 0 if unknown.
  std::size_t receive_capacity = 0;
  /// Whether the device makes and checks the ICRC, which guards each packet from end to end.
  bool checks_icrc = false;
  /// What encryption adds to each packet, or 0. Its tag guards each packet better than a checksum.
  std::size_t envelope_size = 0;

  [[nodiscard]] std::uint32_t ceiling_mbps() const noexcept {
    return rate_is_exact ? rate_mbps : 0;
  }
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
  [[nodiscard]] virtual LinkFacts link() const { return {}; }
  /// Whether the host of that peer has lately answered a packet with: this port is closed.
  virtual bool is_closed(const Peer& /*peer*/) { return false; }
  /// Packets will often be sent from `memory`, which outlives the sink.
  virtual void will_send_from(Bytes /*memory*/) {}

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
  /// The same for a packet that came by unicast.
  virtual void handle_unicast(Bytes packet, const Peer& source, Time now) {
    handle(packet, source, now);
  }
  /// A fast path for the packets that follow one given to handle(). Returns how many it has taken
  /// from the front, with the same effect as handle().
  virtual std::size_t handle_run(std::span<const Datagram> /*packets*/, Time /*now*/) { return 0; }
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
