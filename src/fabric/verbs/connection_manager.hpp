// librdmacm, which joins groups and resolves neighbours for us without blocking.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/rdma_core.hpp"
#include "fabric/fabric.hpp"
#include "runtime/fork.hpp"

namespace verbcast::detail {

struct CmEvent {
  rdma_cm_event_type type{};
  int error = 0;  ///< A positive errno.
  ibv_ah_attr path{};
  QKey qkey{};
};

/// One request and its events. Destroying it cancels the request, or leaves the group.
class CmRequest {
 public:
  /// The handler may destroy the request.
  using Handler = std::function<void(const CmEvent&)>;

  CmRequest(const CmRequest&) = delete;
  CmRequest& operator=(const CmRequest&) = delete;
  ~CmRequest();

  void ignore_events() noexcept { handler_ = nullptr; }
  /// librdmacm's device context, which the whole process shares.
  [[nodiscard]] const ibv_context* context() const noexcept { return id_->verbs; }

 private:
  friend class ConnectionManager;
  CmRequest(rdma_event_channel* channel, rdma_port_space space, Handler handler);

  Handler handler_;
  RdmaHandle<rdma_cm_id, &RdmaCore::rdma_destroy_id> id_;
  std::optional<sockaddr_storage> joined_;
};

/// Each request has an id of its own, because librdmacm tells an id's memberships apart only by the
/// address joined, and the kernel fixes an id's Q_Key at its first join.
class ConnectionManager {
 public:
  explicit ConnectionManager(const FabricConfig& config);

  /// These throw Error. `source` is an address of the interface. A join gives null where the kernel
  /// knows at once that the subnet administrator has no send-only members.
  std::unique_ptr<CmRequest> join(const IpAddress& source, const Group& group, PortSpace space,
                                  Role role, CmRequest::Handler handler);
  std::unique_ptr<CmRequest> resolve(const IpAddress& source, const IpAddress& neighbour,
                                     CmRequest::Handler handler);
  /// A request that joins nothing, and hears only of what happens to the device.
  std::unique_ptr<CmRequest> bind(const IpAddress& source, rdma_port_space space,
                                  CmRequest::Handler handler);

  [[nodiscard]] int fd() const noexcept { return channel_->fd; }
  /// Gives each waiting event to its request's handler.
  void dispatch();

 private:
  unsigned interface_;
  RdmaPort port_;
  RdmaHandle<rdma_event_channel, &RdmaCore::rdma_destroy_event_channel> channel_;
  CloseInChild channel_fd_;
};

}  // namespace verbcast::detail
