#include "driver/endpoint_port.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "endpoint/internal.hpp"
#include "runtime/log.hpp"

namespace verbcast::detail {

EndpointPort::EndpointPort(const Group& group, const EndpointOptions& options, Role role,
                           std::size_t max_reply_groups)
    : endpoint_(open_for_protocol(options)),
      member_(endpoint_.join(group, {.role = role, .loopback = false})),
      reply_groups_(endpoint_, member_, max_reply_groups) {}

SendResult EndpointPort::send(const PacketDestination& to, std::span<const Message> packets) {
  if (!to.peer) return multicast(packets);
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
  return {interface.rate_mbps, rdma, receive_capacity(endpoint_), rdma};
}

std::span<const Datagram> EndpointPort::receive() {
  armed_ = false;
  return receive_unarmed(endpoint_);
}

void EndpointPort::arm() noexcept {
  if (!std::exchange(armed_, true)) arm_descriptor(endpoint_);
}

void EndpointPort::register_memory(Bytes memory) {
  Region region = endpoint_.register_memory(memory);
  if (endpoint_.fabric() == FabricKind::verbs) regions_.push_back({memory, std::move(region)});
}

void EndpointPort::will_send_from(Bytes memory) try {
  register_memory(memory);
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
