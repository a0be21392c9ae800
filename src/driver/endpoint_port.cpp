#include "driver/endpoint_port.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "endpoint/internal.hpp"
#include "envelope/default_key.hpp"
#include "fabric/udp/sender.hpp"
#include "runtime/log.hpp"

namespace verbcast::detail {
namespace {

std::optional<Endpoint> socket_beside(const Endpoint& endpoint, const Group& group,
                                      EndpointOptions options) {
  if (endpoint.fabric() != FabricKind::verbs || group.via().empty()) return std::nullopt;
  options.fabric = FabricKind::udp;
  options.udp_port = suggested_udp_port;  // It joins no group, so any will do.
  options.qkey = group.qkey().value_or(options.qkey.value_or(default_qkey));
  return open_for_protocol(options);
}

}  // namespace

EndpointPort::EndpointPort(const Group& group, const EndpointOptions& options, Role role,
                           std::size_t max_reply_groups, const std::optional<Key>& key)
    : guard_(key_or_default(key)),
      endpoint_(open_for_protocol(options)),
      socket_(socket_beside(endpoint_, group, options)),
      member_(endpoint_.join(group, {.role = role, .loopback = false})),
      reply_groups_(endpoint_, member_, max_reply_groups) {}

SendResult EndpointPort::send(const PacketDestination& to, std::span<const Message> packets) {
  return guard_.send(to.peer ? Lane::unicast : Lane::multicast, packets,
                     [&](std::span<const Message> sealed) { return send_as_is(to, sealed); });
}

SendResult EndpointPort::send_as_is(const PacketDestination& to, std::span<const Message> packets) {
  if (!to.peer) return multicast(packets);
  if (socket_ && port_of_qpn(to.peer->qpn)) return socket_->reply(*to.peer, packets);
  const SendResult result = endpoint_.reply(*to.peer, packets);
  if (result.status != Status::unsupported) return result;
  Membership* const group = reply_groups_.join(to.reply_group);
  return group != nullptr ? group->send(packets) : result;
}

// A call sends from one region, so the packets go in runs that share theirs.
SendResult EndpointPort::multicast(std::span<const Message> packets) {
  std::size_t sent = 0;
  while (sent < packets.size()) {
    Region* const region = region_for(packets[sent]);
    std::size_t end = regions_.empty() ? packets.size() : sent + 1;
    while (end < packets.size() && region_for(packets[end]) == region) ++end;
    const auto run = packets.subspan(sent, end - sent);
    const SendResult result = region != nullptr ? member_.send(run, *region) : member_.send(run);
    if (result.status == Status::queue_full) return {sent + result.sent, Status::queue_full};
    // Any other failure counts as loss, since the link may well come back in time.
    sent = end;
  }
  return {sent};
}

std::size_t EndpointPort::queued_bytes() { return bytes_in_shared_queue(endpoint_); }

LinkFacts EndpointPort::link() const {
  const Interface& interface = endpoint_.interface();
  const bool rdma = endpoint_.fabric() == FabricKind::verbs;
  return {interface.rate_mbps, rdma, receive_capacity(endpoint_), rdma && !socket_,
          guard_.overhead()};
}

bool EndpointPort::is_closed(const Peer& peer) {
  return detail::is_closed(socket_ ? *socket_ : endpoint_, peer);
}

// An empty batch tells the pump that nothing waits, so one that is all dropped does not end the
// call.
std::span<const Datagram> EndpointPort::receive() {
  constexpr int most_batches = 8;
  for (int batches = 0; batches < most_batches; ++batches) {
    const std::span<const Datagram> batch = receive_as_is();
    if (batch.empty()) break;
    const std::span<const Datagram> admitted = guard_.receive(batch, Clock::now);
    if (const auto refusal = guard_.take_refusal()) [[unlikely]] {
      const Message packet{.payload = refusal->packet};
      send_as_is({refusal->to}, {&packet, 1});
    }
    if (!admitted.empty()) return admitted;
  }
  return {};
}

std::span<const Datagram> EndpointPort::receive_as_is() {
  armed_ = false;
  if (!socket_) [[likely]]
    return receive_unarmed(endpoint_);
  socket_had_turn_ = !socket_had_turn_;
  const auto batch = receive_unarmed(socket_had_turn_ ? *socket_ : endpoint_);
  return batch.empty() ? receive_unarmed(socket_had_turn_ ? endpoint_ : *socket_) : batch;
}

int EndpointPort::fd() {
  if (!socket_) return endpoint_.fd();
  if (!both_) {
    both_.emplace().watch(endpoint_.fd());
    both_->watch(socket_->fd());
  }
  return both_->fd();
}

std::optional<Event> EndpointPort::next_event() {
  while (socket_ && socket_->next_event()) {
  }
  while (auto event = endpoint_.next_event()) {
    if (event->id == member_.id()) return event;
  }
  return std::nullopt;
}

std::size_t EndpointPort::max_payload() const noexcept {
  std::size_t most = member_.max_payload();
  // On IPoIB a socket carries less than the port.
  if (socket_)
    most = std::min<std::size_t>(most, udp_limits(socket_->interface().mtu, false).plain);
  return most - std::min(most, guard_.overhead());
}

std::string EndpointPort::explain(const std::string& heard) const {
  const Interface& interface = endpoint_.interface();
  if (member_.state() != Membership::State::joined)
    return member_.reason().empty() ? "the join is still pending" : member_.reason();
  const Counters counters = endpoint_.counters();
  if (counters.received > 0) return with_device_drops(guard_.explain(heard), endpoint_);
  if (counters.dropped_wrong_qkey + counters.dropped_wrong_pkey > 0) {
    return fmt::format(
        "packets arrive, but with another {}; give all members the same text for the group",
        counters.dropped_wrong_qkey > 0 ? "Q_Key" : "P_Key");
  }
  if (interface.loopback)
    return "nothing was heard, and nothing left this host; to reach others, name an interface with "
           "-i";
  // A device drops those unseen.
  const bool may_differ = endpoint_.fabric() == FabricKind::verbs;
  return with_device_drops(
      heard + (may_differ ? "; or the Q_Keys differ, which `verbcast ping` shows" : ""), endpoint_);
}

void EndpointPort::arm() noexcept {
  if (std::exchange(armed_, true)) return;
  arm_descriptor(endpoint_);
  if (socket_) arm_descriptor(*socket_);
}

void EndpointPort::register_memory(Bytes memory) {
  Region region = endpoint_.register_memory(memory);
  if (endpoint_.fabric() == FabricKind::verbs && !guard_.encrypts())
    regions_.push_back({memory, std::move(region)});
}

void EndpointPort::will_send_from(Bytes memory) try {
  if (!guard_.encrypts()) register_memory(memory);  // Sealing copies each packet anyway.
} catch (const Error& error) {
  if (error.status() != Status::no_resources) throw;
  log_line(LogLevel::info, "each packet is copied before it is sent: {}", error.what());
}

Region* EndpointPort::region_for(const Message& packet) noexcept {
  const Bytes bulk = packet.rest.empty() ? packet.payload : packet.rest.front();
  const auto found = std::ranges::find_if(
      regions_, [bulk](const Registered& each) { return contains(each.memory, bulk); });
  return found == regions_.end() ? nullptr : &found->region;
}

}  // namespace verbcast::detail
