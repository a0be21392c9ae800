// An id's events, addresses and queue pair.
#include "cm_id.hpp"

#include <cstring>

#include <fmt/core.h>

#include "cm_connection.hpp"
#include "settings.hpp"

namespace standin {
namespace {

template <typename Value>
Value option_value(std::span<const std::byte> bytes) {
  Value value{};
  require(bytes.size() == sizeof value && bytes.data() != nullptr);
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

}  // namespace

Device* owner_of(const SocketAddress& address) {
  for (Device* const device : current_devices()) {
    if (device->index_of(address.ip()) &&
        (address.scope() == 0 || address.scope() == device->index()))
      return device;
  }
  return nullptr;
}

Manager::Opened& Manager::open(Device& device) {
  on_device_change(Id::report_removals);
  return opened_.try_emplace(&device, device).first->second;
}

Id::Id(rdma_event_channel* events, void* user_context, rdma_port_space space) : rdma_cm_id{} {
  context = user_context;
  ps = space;
  qp_type = space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
  use_channel(events);
  const Lock lock(manager_.mutex);
  manager_.ids.insert(this);
}

Id::Id(const Id* listening) : rdma_cm_id{}, events_(listening->events_) {
  channel = listening->channel;
  context = listening->context;
  ps = listening->ps;
  qp_type = listening->qp_type;
  manager_.ids.insert(this);
}

Id::~Id() {
  Lock lock(manager_.mutex);
  manager_.ids.erase(this);
  for (const auto& each : joins_) each->end();
  if (connection_) connection_->end();
  listener_.reset();
  const auto unread = events_->withdraw(
      [this](const CmEvent& each) { return each.id == this || each.listen_id == this; });
  lock.unlock();
  // The program has never heard of these ids.
  for (const CmEvent& each : unread) {
    if (each.listen_id == this) zero_or_errno([&] { delete &unwrap<Id>(each.id); });
  }
  zero_or_errno([this] { acknowledge_own_event(); });
  own_events_.wait_for_none();
  for (const auto& each : joins_) each->events.wait_for_none();
}

void Id::use_channel(rdma_event_channel* target) {
  auto own = target == nullptr ? std::make_unique<CmChannel>() : nullptr;
  CmChannel& chosen = own ? *own : unwrap<CmChannel>(target);
  channel = &chosen;
  events_ = chosen.events;
  own_channel_ = std::move(own);
}

void Id::migrate(rdma_event_channel* target) {
  Lock lock(manager_.mutex);
  require(own_channel_ == nullptr || (target != nullptr && target != channel));
  const std::shared_ptr<CmEvents> before = events_;
  use_channel(target);
  for (const CmEvent& each : before->withdraw([this](const CmEvent& e) {
         return (e.listen_id != nullptr ? e.listen_id : e.id) == this;
       }))
    events_->push(each);
  const auto joins = joins_;
  lock.unlock();
  acknowledge_own_event();
  own_events_.wait_for_none();
  for (const auto& each : joins) each->events.wait_for_none();
}

void Id::post(rdma_cm_event_type type) {
  events_->push({{this, nullptr, type, 0, {}}, {}, &own_events_});
}

void Id::acknowledge(rdma_cm_event* handed) {
  const std::unique_ptr<CmEvent> done(&unwrap<CmEvent>(handed));
  done->account->acknowledge(1);
}

void Id::acknowledge_own_event() {
  if (event != nullptr) acknowledge(std::exchange(event, nullptr));
}

// A synchronous id keeps its last event in `event`.
void Id::await_if_synchronous(Lock& lock) {
  if (!own_channel_) return;
  const std::shared_ptr<CmEvents> queue = events_;
  lock.unlock();
  acknowledge_own_event();
  const std::optional<CmEvent> taken = queue->pop();
  if (!taken) fail(errno);
  event = hand_over(*taken);
  require(event->status == 0, event->status < 0 ? -event->status : ECONNREFUSED);
}

void Id::report_removals() {
  Manager& manager = Manager::get();
  const Lock lock(manager.mutex);
  for (Id* const id : manager.ids) {
    if (id->device_ == nullptr || !id->device_->removed()) continue;
    if (std::exchange(id->stage_, Stage::removed) != Stage::removed)
      id->post(RDMA_CM_EVENT_DEVICE_REMOVAL);
  }
}

void Id::bind(const SocketAddress& address) {
  const Lock lock(manager_.mutex);
  bind_locked(address);
}

void Id::bind_locked(SocketAddress address) {
  require(stage_ == Stage::idle);
  Device* const device = is_wildcard(address.ip()) ? nullptr : owner_of(address);
  if (device == nullptr && !is_wildcard(address.ip())) {
    if (const std::string& chosen = settings().interface; !chosen.empty())
      say(fmt::format("{} is not on {}, the one interface that was chosen",
                      address.ip().to_string(), chosen));
    fail(EADDRNOTAVAIL);
  }
  require(device == nullptr || ps != RDMA_PS_IPOIB);

  constexpr unsigned first_ephemeral = 32768;
  const bool any_port = address.port() == 0;
  for (unsigned tries = 0; any_port && tries < first_ephemeral; ++tries) {
    address.set_port(htons(static_cast<std::uint16_t>(++manager_.last_port | first_ephemeral)));
    if (!port_is_taken(address)) break;
  }
  require(!port_is_taken(address), EADDRINUSE);
  if (device != nullptr) settle_on(*device, address);
  address.copy_to(route.addr.src_storage);
  route.addr.dst_addr.sa_family = address.get()->sa_family;
  stage_ = Stage::bound;
}

// Within the process. Only an id that listens takes a port of the host.
bool Id::port_is_taken(const SocketAddress& address) const {
  return std::ranges::any_of(manager_.ids, [&](const Id* other) {
    if (other->stage_ == Stage::idle || other->stage_ == Stage::connecting || other->ps != ps)
      return false;
    const SocketAddress theirs = other->local_address();
    return theirs.port() == address.port() && !(reuse_address_ && other->reuse_address_) &&
           (theirs.ip() == address.ip() || is_wildcard(theirs.ip()) || is_wildcard(address.ip()));
  });
}

void Id::settle_on(Device& device, const SocketAddress& address) {
  Manager::Opened& opened = manager_.open(device);
  device_ = &device;
  verbs = &opened.context.context;
  pd = &opened.domain;
  port_num = the_port;
  address.copy_to(route.addr.src_storage);
  route.addr.addr.ibaddr.sgid = gid_of(address.ip());
}

void Id::resolve(const sockaddr* source, const SocketAddress& destination) {
  Lock lock(manager_.mutex);
  const bool ipv4 = destination.ip().is_ipv4();
  if (stage_ == Stage::idle) {
    bind_locked(source != nullptr ? SocketAddress(source)
                                  : SocketAddress(ipv4 ? IpAddress::from_ipv4(0) : IpAddress{}));
  }
  require(stage_ == Stage::bound && local_address().ip().is_ipv4() == ipv4);
  if (device_ == nullptr) find_source(destination);
  set_destination(destination);
  stage_ = Stage::resolved;
  post(RDMA_CM_EVENT_ADDR_RESOLVED);
  await_if_synchronous(lock);
}

void Id::set_destination(const SocketAddress& destination) {
  destination.copy_to(route.addr.dst_storage);
  route.addr.addr.ibaddr.dgid = gid_of(destination.ip());
}

// The routes decide, unless the user chose an interface or there is no destination to route to.
void Id::find_source(const SocketAddress& destination) {
  require(ps != RDMA_PS_IPOIB);
  std::optional<SocketAddress> source;
  if (settings().interface.empty() && !is_wildcard(destination.ip())) {
    source = routed_source(destination);
  } else {
    for (const Device* const each : current_devices()) {
      const auto address = each->first_address(destination.ip().is_ipv4());
      if (address && !source) source.emplace(*address, each->index());
    }
  }
  Device* const device = source ? owner_of(*source) : nullptr;
  if (!source || device == nullptr) {
    say(fmt::format("no interface leads to {}; bind to an address, or name an interface with -i",
                    destination.ip().to_string()));
    fail(ENETUNREACH);
  }
  source->set_port(local_address().port());
  settle_on(*device, *source);
}

void Id::set_route() {
  path_.sgid = route.addr.addr.ibaddr.sgid;
  path_.dgid = route.addr.addr.ibaddr.dgid;
  path_.pkey = the_pkey;
  path_.hop_limit = settings().hop_limit;
  path_.traffic_class = traffic_class_;
  path_.mtu = static_cast<std::uint8_t>(device_->mtu());
  path_.reversible = path_.numb_path = 1;
  route.path_rec = &path_;
  route.num_paths = 1;
}

void Id::resolve_route() {
  Lock lock(manager_.mutex);
  require(stage_ == Stage::resolved);
  set_route();
  stage_ = Stage::routed;
  post(RDMA_CM_EVENT_ROUTE_RESOLVED);
  await_if_synchronous(lock);
}

void Id::set_option(int name, std::span<const std::byte> value) {
  const Lock lock(manager_.mutex);
  switch (name) {
    case RDMA_OPTION_ID_TOS: traffic_class_ = option_value<std::uint8_t>(value); break;
    case RDMA_OPTION_ID_REUSEADDR:
      require(option_value<int>(value) != 0 || stage_ == Stage::idle);
      reuse_address_ = option_value<int>(value) != 0;
      break;
    // These two have no effect here.
    case RDMA_OPTION_ID_AFONLY:
      option_value<int>(value);
      require(stage_ <= Stage::bound);
      break;
    case RDMA_OPTION_ID_ACK_TIMEOUT:
      option_value<std::uint8_t>(value);
      require(qp_type != IBV_QPT_UD);
      break;
    default: fail(ENOSYS);
  }
}

int Id::initial_attributes(ibv_qp_attr& attributes) const {
  if (qp_type != IBV_QPT_UD) refuse("a queue pair of another type than UD");
  require(verbs != nullptr);
  attributes.pkey_index = 0;
  attributes.port_num = the_port;
  attributes.qkey = RDMA_UDP_QKEY;
  return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
}

void Id::make_queue(ibv_comp_channel*& notified, ibv_cq*& queue, std::uint32_t entries) {
  require(entries <= limits::work_requests);
  notified = new CompletionChannel(Context::of(verbs));
  queue = new CompletionQueue(Context::of(verbs), static_cast<int>(entries),
                              static_cast<rdma_cm_id*>(this), notified, 0);
}

void Id::destroy_queues() {
  for (ibv_cq** const queue : {&recv_cq, &send_cq}) {
    if (*queue != nullptr) ibv_destroy_cq(std::exchange(*queue, nullptr));
  }
  for (ibv_comp_channel** const each : {&recv_cq_channel, &send_cq_channel}) {
    if (*each != nullptr) ibv_destroy_comp_channel(std::exchange(*each, nullptr));
  }
}

void Id::create_queue_pair(ibv_qp_init_attr_ex& wanted) {
  const Lock lock(manager_.mutex);
  const bool is_connected = ps == RDMA_PS_TCP && wanted.qp_type == IBV_QPT_RC;
  ibv_qp_attr attributes{};
  const auto mask = static_cast<unsigned>(is_connected ? 0 : initial_attributes(attributes));
  require(verbs != nullptr);
  if ((wanted.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || wanted.pd == nullptr) wanted.pd = pd;
  wanted.comp_mask |= IBV_QP_INIT_ATTR_PD;
  require(qp == nullptr && wanted.pd->context == verbs);

  ibv_qp_init_attr_ex complete = wanted;
  try {
    if (wanted.recv_cq == nullptr) make_queue(recv_cq_channel, recv_cq, wanted.cap.max_recv_wr);
    if (wanted.send_cq == nullptr) make_queue(send_cq_channel, send_cq, wanted.cap.max_send_wr);
    if (wanted.recv_cq == nullptr) complete.recv_cq = recv_cq;
    if (wanted.send_cq == nullptr) complete.send_cq = send_cq;
    if (is_connected) {
      connected_pair_ = ConnectedPair::create(complete);
      qp = connected_pair_.get();
    } else {
      QueuePair& made = QueuePair::create(complete, local_address().ip(), traffic_class_);
      for (const auto& [next, given_now] : {std::pair(IBV_QPS_INIT, mask),
                                            {IBV_QPS_RTR, IBV_QP_STATE},
                                            {IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_SQ_PSN}}) {
        attributes.qp_state = next;
        made.modify(attributes, given_now);
      }
      qp = &made;
    }
  } catch (const std::exception&) {
    destroy_queues();
    throw;
  }
  wanted = complete;
  pd = wanted.pd;
}

// librdmacm leaks a queue pair that is still attached, since it cannot report EBUSY.
void Id::destroy_queue_pair() {
  Lock lock(manager_.mutex);
  auto& pair = unwrap<AnyPair>(qp);
  qp = nullptr;
  lock.unlock();
  pair.destroy();
  destroy_queues();
}

}  // namespace standin
