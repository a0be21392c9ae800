#include "stream/diagnosis.hpp"

#include <fmt/core.h>

#include "fabric/fabric.hpp"

namespace verbcast::detail {
namespace {

std::string host_of(const Peer& peer) { return IpAddress{peer.gid}.to_string(); }

std::string way_in(const Peer& peer) {
  const auto port = port_of_qpn(peer.qpn);
  return port ? fmt::format("UDP port {}", *port) : "unicast";
}

std::string diagnose_stream(const InboundStream& stream, const Inlet& inlet, Time now) {
  if (!stream.senders_reason().empty()) return stream.senders_reason();
  const Peer sender = stream.sender().peer.value_or(Peer{});
  if (!stream.is_welcomed() && now - stream.last_heard() < 10 * keepalive) {
    return fmt::format(
        "it hears the sender at {}, but its answers get no reply; a firewall there must let in {}, "
        "which --unicast-port at the sender keeps the same",
        host_of(sender), way_in(sender));
  }
  if (!stream.has_sender() || now - stream.last_heard() > 3 * keepalive) {
    return fmt::format(
        "nothing has come from the sender at {} for {:.1f} s, by multicast or by unicast; it has "
        "ended or is stopped, or the network between has failed",
        host_of(sender), in_seconds(now - stream.last_heard()));
  }
  if (stream.awaits_repair()) {
    return fmt::format(
        "small packets come from the sender at {}, but not the large ones that it has asked for; "
        "look for loss, or for a switch port with a small MTU",
        host_of(sender));
  }
  return fmt::format("it hears the sender at {} by {}, and has all that has been sent",
                     host_of(sender), inlet.hears_multicast() ? "multicast" : "unicast only");
}

}  // namespace

std::string diagnose(const ReceiverProtocol& receiver, Time now) {
  std::string text;
  Time latest{};
  receiver.for_each_stream([&](const InboundStream& stream, const Inlet& inlet) {
    if (stream.last_heard() < latest) return;
    latest = stream.last_heard();
    text = diagnose_stream(stream, inlet, now);
  });
  if (!text.empty()) return text;
  const StreamCounters counters = receiver.counters();
  if (receiver.has_heard_another_label())
    return "it hears a sender, but one that has another label or none";
  if (counters.dropped_foreign > 0)
    return "multicast arrives, but only of a stream that has ended or cannot be joined";
  if (counters.dropped_malformed > 0)
    return "multicast arrives, but it is no stream; the sender must be `verbcast put` or a "
           "StreamSender";
  if (const auto door = receiver.door()) {
    return fmt::format(
        "nothing at all was heard: no multicast, and no answer from {} at {}; if a sender runs "
        "there with the same group, a firewall must let that port in",
        host_of(*door), way_in(*door));
  }
  return "nothing at all was heard; if a sender runs, the network may drop multicast, so add "
         ",via=ITS_ADDRESS to the group at both ends";
}

std::string diagnose(const SenderProtocol& sender, const Peer& own) {
  const ReceiverTable& receivers = sender.receiver_table();
  for (const Branch& each : receivers.branches()) {
    const std::string name = receivers.name_of(each.members.ranges().front().first);
    if (each.silent) {
      return fmt::format(
          "receiver {} has stopped answering; it has ended or is stopped, or unicast from it no "
          "longer arrives",
          name);
    }
    if (each.futile_rounds > 1) {
      return fmt::format(
          "small packets reach receiver {}, but not the large ones that it asks for; look for "
          "loss, "
          "or for a switch port with a small MTU",
          name);
    }
    if (each.stuck) {
      return fmt::format("receiver {} answers, but its program takes nothing",
                         receivers.name_of(each.laggard));
    }
  }
  if (!sender.version_mismatch().empty()) return sender.version_mismatch();
  if (sender.started() && receivers.size() > 0) return "every receiver answers";
  return fmt::format(
      "{}; if {} running, either a firewall here must let in {}, which --unicast-port keeps the "
      "same, or {}",
      receivers.size() == 0 ? "no receiver has been heard" : "no further receiver has been heard",
      receivers.size() == 0 ? "any is" : "others are", way_in(own),
      sender.answers_knocks()
          ? "they lack the group's `via`, or it does not name this host"
          : fmt::format("the network drops multicast, so add ,via={} to the group at both ends",
                        host_of(own)));
}

}  // namespace verbcast::detail
