// The C API's endpoints, events and memberships.
#include "c/boundary.hpp"

using namespace verbcast;
using namespace verbcast::c;

namespace {

static_assert(static_cast<int>(EventKind::completed) == VERBCAST_EVENT_COMPLETED &&
              static_cast<int>(Membership::State::left) == VERBCAST_STATE_LEFT &&
              static_cast<int>(FabricKind::shm) == VERBCAST_FABRIC_SHM &&
              Group::max_text_size < VERBCAST_TEXT_SIZE);

std::optional<bool> loopback_of(const verbcast_loopback& loopback) {
  const int value = checked(loopback, VERBCAST_LOOPBACK_OFF, "verbcast_loopback");
  if (value == VERBCAST_LOOPBACK_DEFAULT) return std::nullopt;
  return value == VERBCAST_LOOPBACK_ON;
}

void join(verbcast_endpoint* endpoint, const Group& group, const verbcast_join_options* given,
          verbcast_membership** membership) {
  auto& result = required(membership, "membership");
  const verbcast_join_options options = read_options(given);
  result = new verbcast_membership{
      required(endpoint, "endpoint")
          .endpoint.join(group, {options.send_only ? Role::send_only : Role::full,
                                 loopback_of(options.loopback)})};
}

}  // namespace

EndpointOptions verbcast::c::to_cpp(const verbcast_endpoint_options* given) {
  const verbcast_endpoint_options from = read_options(given);
  EndpointOptions to;
  if (from.interface != nullptr) to.interface = from.interface;
  if (from.range != nullptr) to.range = Prefix::parse(from.range);
  if (const int fabric = checked(from.fabric, VERBCAST_FABRIC_SHM, "verbcast_fabric")) {
    to.fabric = static_cast<FabricKind>(fabric);
  }
  to.loopback = loopback_of(from.loopback).value_or(to.loopback);
  if (from.claim_time_ms != 0) to.claim_time = std::chrono::milliseconds(from.claim_time_ms);
  if (from.send_depth != 0) to.send_depth = from.send_depth;
  if (from.receive_depth != 0) to.receive_depth = from.receive_depth;
  if (from.has_qkey) to.qkey = QKey{from.qkey};
  if (from.has_traffic_class) to.traffic_class = from.traffic_class;
  if (from.has_service_level) to.service_level = from.service_level;
  if (from.manual_progress) to.progress = Progress::manual;
  if (from.hop_limit != 0) to.hop_limit = from.hop_limit;
  to.answer_pings = !from.ignore_pings;
  to.udp_offload = !from.no_udp_offload;
  to.udp_port = from.udp_port;
  to.unicast_port = from.unicast_port;
  if (from.unicast_hop_limit != 0) to.unicast_hop_limit = from.unicast_hop_limit;
  return to;
}

int verbcast_endpoint_open(const verbcast_endpoint_options* options, verbcast_endpoint** endpoint) {
  return guarded([&] {
    auto& result = required(endpoint, "endpoint");
    result = new verbcast_endpoint{Endpoint(to_cpp(options))};
  });
}

void verbcast_endpoint_close(verbcast_endpoint* endpoint) { delete endpoint; }

int verbcast_endpoint_fd(verbcast_endpoint* endpoint) {
  return guarded([&] { return required(endpoint, "endpoint").endpoint.fd(); });
}

int verbcast_endpoint_counters(const verbcast_endpoint* endpoint, verbcast_counters* counters) {
  return guarded(
      [&] { write_counters(counters, required(endpoint, "endpoint").endpoint.counters()); });
}

int verbcast_next_event(verbcast_endpoint* endpoint, verbcast_event* event, int64_t timeout) {
  return guarded([&] {
    verbcast_endpoint& it = required(endpoint, "endpoint");
    return take_event(it.endpoint, it.reason, event, timeout);
  });
}

int verbcast_join(verbcast_endpoint* endpoint, const char* group,
                  const verbcast_join_options* options, verbcast_membership** membership) {
  return guarded(
      [&] { join(endpoint, Group::parse(&required(group, "group")), options, membership); });
}

int verbcast_join_sockaddr(verbcast_endpoint* endpoint, const sockaddr* address, socklen_t length,
                           const verbcast_join_options* options, verbcast_membership** membership) {
  return guarded(
      [&] { join(endpoint, Group::from_sockaddr(address, length), options, membership); });
}

void verbcast_leave(verbcast_membership* membership) { delete membership; }

int verbcast_membership_wait(verbcast_membership* membership, int64_t timeout) {
  return guarded([&] {
    required(membership, "membership").membership.wait(std::chrono::nanoseconds(timeout));
  });
}

int verbcast_membership_query(const verbcast_membership* membership,
                              verbcast_membership_info* info) {
  return guarded([&] {
    const Membership& member = required(membership, "membership").membership;
    const Membership::State state = member.state();
    const Group group = member.group();
    const QKey qkey = member.mgid() == Gid{} ? QKey{} : group.qkey().value_or(default_qkey);
    write_result(info,
                 {0, member.id(), static_cast<verbcast_state>(state), to_c(group),
                  to_c(member.mgid()), to_c(member.source()), static_cast<std::uint32_t>(qkey),
                  member.max_payload(), member.max_payload_with_immediate()},
                 "info");
  });
}

int verbcast_membership_counters(const verbcast_membership* membership,
                                 verbcast_group_counters* counters) {
  return guarded(
      [&] { write_counters(counters, required(membership, "membership").membership.counters()); });
}

int verbcast_pin_service_thread(unsigned cpu) {
  return guarded([&] { pin_service_thread(cpu); });
}
