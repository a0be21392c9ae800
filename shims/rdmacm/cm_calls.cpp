// librdmacm's calls.
#include "cm_id.hpp"

using namespace standin;

ibv_context** rdma_get_devices(int* num_devices) {
  if (num_devices != nullptr) *num_devices = 0;
  return object_or_null([&] {
    const std::vector<Device*> devices = current_devices();
    require(!devices.empty(), ENODEV);
    auto list = std::make_unique<ibv_context*[]>(devices.size() + 1);
    Manager& manager = Manager::get();
    const std::scoped_lock lock(manager.mutex);
    std::ranges::transform(devices, list.get(),
                           [&](Device* each) { return &manager.open(*each).context.context; });
    if (num_devices != nullptr) *num_devices = static_cast<int>(devices.size());
    return list.release();
  });
}

void rdma_free_devices(ibv_context** list) { delete[] list; }

rdma_event_channel* rdma_create_event_channel() {
  return object_or_null([] {
    require(!current_devices().empty(), ENODEV);
    return new CmChannel;
  });
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
  zero_or_errno([&] { delete &unwrap<CmChannel>(channel); });
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  std::shared_ptr<CmEvents> events;
  zero_or_errno([&] {
    require(event != nullptr);
    events = unwrap<CmChannel>(channel).events;
  });
  const auto taken = events ? events->pop() : std::nullopt;
  return taken ? zero_or_minus_one([&] { *event = Id::hand_over(*taken); }) : -1;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  return zero_or_minus_one([&] { Id::acknowledge(event); });
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space ps) {
  return zero_or_minus_one([&] {
    require(id != nullptr &&
            (ps == RDMA_PS_UDP || ps == RDMA_PS_IPOIB || ps == RDMA_PS_TCP || ps == RDMA_PS_IB));
    *id = new Id(channel, context, ps);
  });
}

int rdma_destroy_id(rdma_cm_id* id) {
  return zero_or_minus_one([&] { delete &unwrap<Id>(id); });
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  return zero_or_minus_one([&] { unwrap<Id>(id).migrate(channel); });
}

int rdma_create_ep(rdma_cm_id** id, rdma_addrinfo* res, ibv_pd* pd,
                   ibv_qp_init_attr* qp_init_attr) {
  return zero_or_minus_one([&] {
    require(id != nullptr);
    const auto type = static_cast<ibv_qp_type>(given(res).ai_qp_type);
    if (type != IBV_QPT_UD && type != IBV_QPT_RC) refuse("a queue pair of another type than UD");
    const rdma_port_space space = type == IBV_QPT_UD ? RDMA_PS_UDP : RDMA_PS_TCP;
    require(res->ai_port_space == space);
    auto made = std::make_unique<Id>(nullptr, nullptr, space);
    if (qp_init_attr != nullptr) qp_init_attr->qp_type = type;
    if ((res->ai_flags & RAI_PASSIVE) != 0) {
      if (qp_init_attr != nullptr) made->for_requests = *qp_init_attr;
      made->bind(SocketAddress(res->ai_src_addr));
      if (pd != nullptr) made->pd = pd;
    } else {
      made->resolve(res->ai_src_addr, SocketAddress(res->ai_dst_addr));
      made->resolve_route();
      if (qp_init_attr != nullptr && rdma_create_qp(made.get(), pd, qp_init_attr) != 0) fail(errno);
    }
    *id = made.release();
  });
}

void rdma_destroy_ep(rdma_cm_id* id) {
  if (id != nullptr && id->qp != nullptr) rdma_destroy_qp(id);
  rdma_destroy_id(id);
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
  return zero_or_minus_one([&] { unwrap<Id>(id).bind(SocketAddress(addr)); });
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int /*timeout_ms*/) {
  return zero_or_minus_one([&] { unwrap<Id>(id).resolve(src_addr, SocketAddress(dst_addr)); });
}

int rdma_resolve_route(rdma_cm_id* id, int /*timeout_ms*/) {
  return zero_or_minus_one([&] { unwrap<Id>(id).resolve_route(); });
}

namespace {

__be16 port_or_zero(const sockaddr& address) {
  __be16 port = 0;
  if (address.sa_family != AF_UNSPEC) zero_or_errno([&] { port = SocketAddress(&address).port(); });
  return port;
}

}  // namespace

__be16 rdma_get_src_port(rdma_cm_id* id) { return port_or_zero(id->route.addr.src_addr); }
__be16 rdma_get_dst_port(rdma_cm_id* id) { return port_or_zero(id->route.addr.dst_addr); }

int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval, size_t optlen) {
  return zero_or_minus_one([&] {
    if (level == RDMA_OPTION_IB && optname == RDMA_OPTION_IB_PATH) refuse("RDMA_OPTION_IB_PATH");
    require(level == RDMA_OPTION_ID, ENOSYS);
    unwrap<Id>(id).set_option(optname, {static_cast<const std::byte*>(optval), optlen});
  });
}

int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* qp_init_attr) {
  return zero_or_minus_one([&] { unwrap<Id>(id).create_queue_pair(given(qp_init_attr)); });
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  return zero_or_minus_one([&] {
    ibv_qp_init_attr_ex wanted = extended(given(qp_init_attr), pd);
    unwrap<Id>(id).create_queue_pair(wanted);
    qp_init_attr->send_cq = wanted.send_cq;
    qp_init_attr->recv_cq = wanted.recv_cq;
    qp_init_attr->cap = wanted.cap;
  });
}

void rdma_destroy_qp(rdma_cm_id* id) {
  zero_or_errno([&] { unwrap<Id>(id).destroy_queue_pair(); });
}

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
  return zero_or_minus_one(
      [&] { given(qp_attr_mask) = unwrap<Id>(id).initial_attributes(given(qp_attr)); });
}

int rdma_join_multicast(rdma_cm_id* id, sockaddr* addr, void* context) {
  return zero_or_minus_one([&] { unwrap<Id>(id).join(SocketAddress(addr), false, context); });
}

int rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* mc_join_attr, void* context) {
  return zero_or_minus_one([&] {
    const rdma_cm_join_mc_attr_ex& wanted = given(mc_join_attr);
    require(wanted.comp_mask < RDMA_CM_JOIN_MC_ATTR_RESERVED, EOPNOTSUPP);
    require(wanted.comp_mask == (RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) &&
            wanted.join_flags < RDMA_MC_JOIN_FLAG_RESERVED);
    unwrap<Id>(id).join(SocketAddress(wanted.addr),
                        wanted.join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context);
  });
}

int rdma_leave_multicast(rdma_cm_id* id, sockaddr* addr) {
  return zero_or_minus_one([&] { unwrap<Id>(id).leave(SocketAddress(addr)); });
}

int rdma_listen(rdma_cm_id* id, int /*backlog*/) {
  return zero_or_minus_one([&] { unwrap<Id>(id).listen(); });
}

int rdma_get_request(rdma_cm_id* listen, rdma_cm_id** id) {
  return zero_or_minus_one([&] {
    require(id != nullptr);
    *id = &unwrap<Id>(listen).await_request();
  });
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  return zero_or_minus_one([&] { unwrap<Id>(id).connect(conn_param); });
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  return zero_or_minus_one([&] { unwrap<Id>(id).accept(conn_param); });
}

int rdma_reject(rdma_cm_id* id, const void* private_data, uint8_t private_data_len) {
  return zero_or_minus_one([&] {
    const auto* const bytes = static_cast<const char*>(private_data);
    unwrap<Id>(id).reject(bytes != nullptr ? std::string(bytes, private_data_len) : "");
  });
}

int rdma_disconnect(rdma_cm_id* id) {
  return zero_or_minus_one([&] { unwrap<Id>(id).disconnect(); });
}
