#include "stream/group_sink.hpp"

#include "endpoint/access.hpp"
#include "endpoint/core.hpp"

namespace verbcast::detail {

void GroupSink::register_memory(Bytes memory) {
  Region region = endpoint_.register_memory(memory);
  if (endpoint_.fabric() == FabricKind::verbs) regions_.push_back({memory, std::move(region)});
}

void GroupSink::try_to_register(Bytes memory) try {
  register_memory(memory);
} catch (const Error& error) {
  if (error.status() != Status::no_resources) throw;
}

Region* GroupSink::region_for(const Message& packet) noexcept {
  const Bytes bulk = packet.rest.empty() ? packet.payload : packet.rest.front();
  const auto found = std::ranges::find_if(
      regions_, [bulk](const Registered& each) { return contains(each.memory, bulk); });
  return found == regions_.end() ? nullptr : &found->region;
}

std::size_t GroupSink::send(std::span<const Message> packets) {
  std::size_t sent = 0;
  while (sent < packets.size()) {
    Region* const region = region_for(packets[sent]);
    std::size_t end = regions_.empty() ? packets.size() : sent + 1;
    while (end < packets.size() && region_for(packets[end]) == region) ++end;
    const auto run = packets.subspan(sent, end - sent);
    const SendResult result = region != nullptr ? member_.send(run, *region) : member_.send(run);
    if (result.status == Status::queue_full) return sent + result.sent;
    // Any other failure is loss, like that on the network: a link may well come back in time.
    sent = end;
  }
  return sent;
}

std::size_t GroupSink::queued() {
  const Call call(Access::core(endpoint_));
  return call ? call->fabric->bytes_in_shared_queue() : 0;
}

}  // namespace verbcast::detail
