// Joining and leaving groups.
#include <fmt/core.h>

#include "cm_id.hpp"
#include "settings.hpp"

namespace standin {

Join::Allocation::Allocation(const verbcast::EndpointOptions& options, std::weak_ptr<Served> join)
    : endpoint(options),
      member(endpoint.join(verbcast::Group::any(), {.role = verbcast::Role::send_only})),
      watch(endpoint.fd(), std::move(join)) {}

void Join::allocate(const std::shared_ptr<Join>& join, const verbcast::EndpointOptions& options) {
  join->allocation_ = std::make_unique<Allocation>(options, join);
}

// After a lost link the endpoint joins again by itself, which the program need not know.
Served::Again Join::serve() {
  const std::scoped_lock lock(Manager::get().mutex);
  if (!allocation_) return Again::when_ready;
  while (const std::optional<verbcast::Event> event = allocation_->endpoint.next_event()) {
    const bool final = allocation_->member.state() == verbcast::Membership::State::lost;
    if (event->kind == verbcast::EventKind::joined && !group) {
      succeed(event->group.address());
    } else if (event->kind == verbcast::EventKind::failed) {
      report(RDMA_CM_EVENT_MULTICAST_ERROR,
             -errno_for(verbcast::Error(event->status, event->reason)), {});
    } else if (event->kind == verbcast::EventKind::lost && final) {
      report(RDMA_CM_EVENT_MULTICAST_ERROR, -ENETRESET, {});
    } else if (event->kind == verbcast::EventKind::conflict) {
      say(event->reason);
    }
  }
  allocation_->watch.renew();
  return Again::when_ready;
}

void Join::succeed(const IpAddress& address_joined) {
  rdma_ud_param parameters{};
  parameters.qp_num = multicast_qpn;
  parameters.qkey = RDMA_UDP_QKEY;
  parameters.ah_attr.is_global = 1;
  parameters.ah_attr.port_num = the_port;
  const auto source = id_.source_for(address_joined);
  const auto index = source ? id_.device_->index_of(*source) : std::nullopt;
  if (!index) {
    report(RDMA_CM_EVENT_MULTICAST_ERROR, -EADDRNOTAVAIL, {});
    return;
  }
  parameters.ah_attr.grh = {gid_of(address_joined), 0, *index, settings().hop_limit,
                            id_.traffic_class_};
  group = address_joined;
  report(RDMA_CM_EVENT_MULTICAST_JOIN, 0, parameters);
}

void Join::report(rdma_cm_event_type type, int status, rdma_ud_param parameters) {
  parameters.private_data = context_;
  id_.events_->push({{&id_, nullptr, type, status, {.ud = parameters}}, {}, &events, this});
}

void Join::end() noexcept {
  ended_ = true;
  allocation_.reset();
}

std::optional<IpAddress> Id::source_for(const IpAddress& group) const {
  const IpAddress bound = local_address().ip();
  return bound.is_ipv4() == group.is_ipv4() ? bound : device_->first_address(group.is_ipv4());
}

void Id::join(const SocketAddress& address, bool send_only, void* user_context) {
  Lock lock(manager_.mutex);
  require(device_ != nullptr && qp_type == IBV_QPT_UD &&
          (stage_ == Stage::bound || stage_ == Stage::resolved));
  const auto made = std::make_shared<Join>(*this, address, send_only, user_context);
  if (is_wildcard(address.ip())) {
    // A zero MGID has no family, and takes that of the id's address.
    const auto source =
        source_for(address.get()->sa_family == AF_IB ? local_address().ip() : address.ip());
    if (!source) fail(EADDRNOTAVAIL);
    Join::allocate(made, device_->endpoint_options(*source));
  } else {
    require(address.ip().is_multicast());
    made->succeed(address.ip());
  }
  joins_.push_front(made);
  await_if_synchronous(lock);
}

rdma_cm_event* Id::hand_over(const CmEvent& taken) {
  auto handed = std::make_unique<CmEvent>(taken);
  if (const std::string& data = handed->private_data; !data.empty()) {
    // Both kinds of parameters begin with these two.
    handed->param.conn.private_data = data.data();
    handed->param.conn.private_data_len = static_cast<std::uint8_t>(data.size());
  }
  const std::scoped_lock lock(Manager::get().mutex);
  const Join* const joined = taken.event == RDMA_CM_EVENT_MULTICAST_JOIN ? taken.join : nullptr;
  if (joined != nullptr && !joined->ended() && !joined->send_only && taken.id->qp != nullptr) {
    handed->status = -ibv_attach_mcast(taken.id->qp, &taken.param.ud.ah_attr.grh.dgid, 0);
    if (handed->status != 0) handed->event = RDMA_CM_EVENT_MULTICAST_ERROR;
  }
  return handed.release();
}

void Id::leave(const SocketAddress& address) {
  Lock lock(manager_.mutex);
  const auto found = std::ranges::find(joins_, address, &Join::address);
  require(found != joins_.end(), EADDRNOTAVAIL);
  const std::shared_ptr<Join> left = std::move(*found);
  joins_.erase(found);
  left->end();
  events_->forget(left->events);
  if (const std::optional<IpAddress> group = left->group;
      group && qp != nullptr && !left->send_only) {
    const ibv_gid gid = gid_of(*group);
    ibv_detach_mcast(qp, &gid, 0);  // It was not attached if its event is unread.
  }
  lock.unlock();
  // A synchronous id may still hold the join's event, and would wait for itself.
  if (event != nullptr && unwrap<CmEvent>(event).join == left.get()) acknowledge_own_event();
  left->events.wait_for_none();
}

}  // namespace standin
