#include "endpoint/internal.hpp"

#include "endpoint/access.hpp"
#include "endpoint/core.hpp"

namespace verbcast::detail {

Endpoint open_for_protocol(const EndpointOptions& options) {
  Settings settings = settle(options);
  settings.fabric.own_protocol = true;
  return Access::make_endpoint(std::make_shared<Core>(std::move(settings)));
}

void replace_qkey(Endpoint& endpoint, QKey qkey) {
  Call(Access::core(endpoint)).require_open().keys().replace_qkey(qkey);
}

Peer own_address(const Membership& member) noexcept {
  const auto& state = Access::state(member);
  const Call call(core_of(state));
  return state ? state->member.info.source : Peer{};
}

std::size_t bytes_in_shared_queue(const Endpoint& endpoint) noexcept {
  const Call call(Access::core(endpoint));
  return call ? call->fabric().bytes_in_shared_queue() : 0;
}

std::size_t receive_capacity(const Endpoint& endpoint) noexcept {
  const Call call(Access::core(endpoint));
  return call ? call->fabric().receive_capacity() : 0;
}

bool is_closed(const Endpoint& endpoint, const Peer& peer) noexcept {
  const Call call(Access::core(endpoint));
  return call && call->fabric().is_closed(peer);
}

std::string with_device_drops(std::string reason, const Endpoint& endpoint) {
  const Call call(Access::core(endpoint));
  const DropCounts drops = call ? call->fabric().device_drops() : DropCounts{};
  if (drops.empty()) return reason;
  return fmt::format("{}{}the RDMA device of {} has dropped packets: {}", reason,
                     reason.empty() ? "" : "; ", endpoint.interface().name, to_string(drops));
}

std::span<const Datagram> receive_unarmed(Endpoint& endpoint) noexcept {
  const Call call(Access::core(endpoint));
  return call ? call->receive_path().receive(Endpoint::max_batch) : std::span<const Datagram>{};
}

void arm_descriptor(Endpoint& endpoint) noexcept {
  const Call call(Access::core(endpoint));
  if (auto* const ready = call ? call->ready_descriptor() : nullptr) ready->note_batch(0);
}

void defer_stat(Endpoint& endpoint, bool deferred) {
  if (const Call call(Access::core(endpoint)); call) call->defer_stat(deferred);
}

bool stat_is_waiting(const Endpoint& endpoint) noexcept {
  return Access::core(endpoint)->stat_is_waiting();
}

void answer_stat(Endpoint& endpoint, std::vector<StreamSnapshot> streams) {
  if (const Call call(Access::core(endpoint)); call) call->answer_stat(std::move(streams));
}

}  // namespace verbcast::detail
