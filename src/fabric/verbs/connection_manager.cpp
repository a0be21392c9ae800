#include "fabric/verbs/connection_manager.hpp"

#include <infiniband/ib.h>

#include <bit>
#include <cstdlib>
#include <cstring>

#include "base/errors.hpp"
#include "base/socket_address.hpp"
#include "runtime/fd.hpp"

namespace verbcast::detail {
namespace {

// For `any:sa` this is the zero address, which asks the subnet administrator for an MGID.
sockaddr_storage address_to_join(const Group& group) noexcept {
  sockaddr_storage storage{};
  if (group.kind() == Group::Kind::mgid && !group.address().is_ipv4()) {
    sockaddr_ib address{};
    address.sib_family = AF_IB;
    address.sib_addr = std::bit_cast<ib_addr>(group.address());
    std::memcpy(&storage, &address, sizeof address);
  } else {
    const SocketAddress address(group.address(), 0, 0);
    std::memcpy(&storage, address.get(), address.size());
  }
  return storage;
}

}  // namespace

CmRequest::CmRequest(rdma_event_channel* channel, rdma_port_space space, Handler handler)
    : handler_(std::move(handler)) {
  rdma_cm_id* id = nullptr;
  if (rdma().rdma_create_id(channel, &id, this, space) != 0) throw errno_error("create an RDMA id");
  id_.reset(id);
}

// Destroying the id would leave too, but librdmacm would leak its record of the membership.
CmRequest::~CmRequest() {
  if (joined_) rdma().rdma_leave_multicast(id_.get(), reinterpret_cast<sockaddr*>(&*joined_));
}

ConnectionManager::ConnectionManager(const FabricConfig& config)
    : interface_(config.interface.index), port_(config.interface.rdma.value_or(RdmaPort{})) {
  const auto lock = hold_off_fork();
  channel_.reset(rdma().rdma_create_event_channel());
  if (!channel_) throw errno_error("open /dev/infiniband/rdma_cm (is the rdma_ucm module loaded?)");
  channel_fd_ = adopt_descriptor(channel_->fd);
}

std::unique_ptr<CmRequest> ConnectionManager::bind(const IpAddress& source, rdma_port_space space,
                                                   CmRequest::Handler handler) {
  std::unique_ptr<CmRequest> request(new CmRequest(channel_.get(), space, std::move(handler)));
  SocketAddress address(source, 0, interface_);
  if (rdma().rdma_bind_addr(request->id_.get(), address.get()) != 0) {
    const int error = errno;
    throw errno_error(fmt::format("bind an RDMA id to {}", source.to_string()), error);
  }
  return request;
}

std::unique_ptr<CmRequest> ConnectionManager::join(const IpAddress& source, const Group& group,
                                                   PortSpace space, Role role,
                                                   CmRequest::Handler handler) {
  auto request =
      bind(source, space == PortSpace::ipoib ? RDMA_PS_IPOIB : RDMA_PS_UDP, std::move(handler));
  // The kernel chooses the port by the address. Groups would be joined there, and awaited here.
  const rdma_cm_id& id = *request->id_;
  if (const std::string_view device = id.verbs->device->name;
      device != port_.device || id.port_num != port_.port) {
    throw make_error(Status::network_down,
                     "cannot join {}: the kernel has the address {} on {}:{}, and not on {}:{}",
                     group.to_string(), source.to_string(), device, id.port_num, port_.device,
                     port_.port);
  }
  sockaddr_storage address = address_to_join(group);
  rdma_cm_join_mc_attr_ex attributes{
      .comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
      .join_flags =
          role == Role::full ? RDMA_MC_JOIN_FLAG_FULLMEMBER : RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
      .addr = reinterpret_cast<sockaddr*>(&address),
  };
  if (rdma().rdma_join_multicast_ex(request->id_.get(), &attributes, nullptr) != 0) {
    const int error = errno;
    if (error == EOPNOTSUPP && role == Role::send_only) return nullptr;
    throw errno_error(fmt::format("join {}{}", group.to_string(),
                                  error == EADDRNOTAVAIL ? " (is IPoIB up?)" : ""),
                      error);
  }
  request->joined_ = address;
  return request;
}

std::unique_ptr<CmRequest> ConnectionManager::resolve(const IpAddress& source,
                                                      const IpAddress& neighbour,
                                                      CmRequest::Handler handler) {
  constexpr int timeout_ms = 2000;
  auto request = bind(source, RDMA_PS_UDP, std::move(handler));
  SocketAddress address(neighbour, 0, interface_);
  if (rdma().rdma_resolve_addr(request->id_.get(), nullptr, address.get(), timeout_ms) != 0) {
    throw errno_error("resolve a peer's address");
  }
  return request;
}

void ConnectionManager::dispatch() {
  rdma_cm_event* raw = nullptr;
  while (rdma().rdma_get_cm_event(channel_.get(), &raw) == 0) {
    const CmRequest::Handler handler = static_cast<CmRequest*>(raw->id->context)->handler_;
    const CmEvent event{raw->event, std::abs(raw->status), raw->param.ud.ah_attr,
                        QKey{raw->param.ud.qkey}};
    // First, because leaving blocks until every event has been acknowledged.
    rdma().rdma_ack_cm_event(raw);
    if (handler) handler(event);
  }
}

}  // namespace verbcast::detail
