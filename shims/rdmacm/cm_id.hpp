// The connection manager's channels, ids, joins and connections.
//
// One lock covers all ids and joins of the process. It comes before any lock of the verbs objects,
// and is not held while waiting for an event or an acknowledgement.
#pragma once

#include <list>
#include <map>
#include <set>

#include "connected_pair.hpp"
#include "queue_pair.hpp"

namespace standin {

class Id;
class Join;
class Listener;
class Connection;

struct CmEvent : rdma_cm_event, ForkStamp {
  Unacknowledged* account = nullptr;
  Join* join = nullptr;
  std::string private_data{};  ///< The event points to it once it is handed over.
};
using CmEvents = EventQueue<CmEvent>;

class CmChannel : public rdma_event_channel, public ForkStamp {
 public:
  CmChannel() : rdma_event_channel{-1} { fd = events->fd(); }

  const std::shared_ptr<CmEvents> events = std::make_shared<CmEvents>();
};

/// What the ids of a process share.
class Manager {
 public:
  /// The one context of a device that all its ids use, and their default domain.
  struct Opened {
    explicit Opened(Device& device) : context(device), domain(context), kept(domain) {}
    Context context;
    Domain domain;
    Use<Domain> kept;
  };

  static Manager& get() { return per_process<Manager>(); }

  std::mutex mutex;
  // The rest needs the lock.
  Opened& open(Device& device);
  std::set<Id*> ids;
  std::uint16_t last_port = 0;
  std::map<std::pair<IpAddress, in_port_t>, std::weak_ptr<Listener>> listeners;

 private:
  std::map<Device*, Opened> opened_;
};

/// One call of rdma_join_multicast(). Like the kernel's, it holds nothing on a RoCE network: the
/// queue pair's attachment is the membership. Only an allocated group is held here, and defended.
class Join final : public Served {
 public:
  Join(Id& owner, const SocketAddress& asked, bool only_sends, void* user_context)
      : address(asked), send_only(only_sends), id_(owner), context_(user_context) {}

  /// Starts to look for a free group. The event follows from the engine.
  static void allocate(const std::shared_ptr<Join>& join, const verbcast::EndpointOptions& options);
  void succeed(const IpAddress& address_joined);
  void end() noexcept;
  [[nodiscard]] bool ended() const noexcept { return ended_; }

  const SocketAddress address;
  const bool send_only;
  std::optional<IpAddress> group;
  Unacknowledged events;

 private:
  struct Allocation {
    Allocation(const verbcast::EndpointOptions& options, std::weak_ptr<Served> join);
    verbcast::Endpoint endpoint;
    verbcast::Membership member;
    Watch watch;
  };

  Again serve() override;
  void report(rdma_cm_event_type type, int status, rdma_ud_param parameters);

  Id& id_;
  void* context_;
  std::unique_ptr<Allocation> allocation_;
  bool ended_ = false;
};

/// Null if no device has the address.
Device* owner_of(const SocketAddress& address);

/// Its public functions take the lock.
class Id : public rdma_cm_id, public ForkStamp {
 public:
  /// With no channel it is synchronous.
  Id(rdma_event_channel* events, void* user_context, rdma_port_space space);
  Id(const Id&) = delete;
  Id& operator=(const Id&) = delete;
  /// Waits until its events are acknowledged.
  ~Id();

  void bind(const SocketAddress& address);
  void resolve(const sockaddr* source, const SocketAddress& destination);
  void resolve_route();
  void set_option(int name, std::span<const std::byte> value);
  void migrate(rdma_event_channel* target);

  void create_queue_pair(ibv_qp_init_attr_ex& wanted);
  void destroy_queue_pair();
  /// Returns the mask.
  int initial_attributes(ibv_qp_attr& attributes) const;

  void join(const SocketAddress& address, bool send_only, void* user_context);
  void leave(const SocketAddress& address);

  void listen();
  /// For a synchronous id that listens. The new id has a queue pair, if `for_requests` says which.
  Id& await_request();
  void connect(const rdma_conn_param* parameters);
  void accept(const rdma_conn_param* parameters);
  void reject(std::string private_data);
  void disconnect();
  std::optional<ibv_qp_init_attr> for_requests;

  /// Gives the program an event that it has taken. A join attaches the queue pair only now.
  static rdma_cm_event* hand_over(const CmEvent& taken);
  static void acknowledge(rdma_cm_event* handed);

 private:
  friend Join;
  friend Manager;
  friend Connection;
  enum class Stage : std::uint8_t { idle, bound, resolved, routed, listening, connecting, removed };
  using Lock = std::unique_lock<std::mutex>;

  /// For a request that `listening` has got. The caller has the lock.
  explicit Id(const Id* listening);
  void set_destination(const SocketAddress& destination);
  void set_route();
  void use_channel(rdma_event_channel* target);
  void bind_locked(SocketAddress address);
  [[nodiscard]] bool port_is_taken(const SocketAddress& address) const;
  void settle_on(Device& device, const SocketAddress& address);
  void find_source(const SocketAddress& destination);
  void post(rdma_cm_event_type type);
  [[nodiscard]] LinkFrame frame_for(LinkFrame::Kind kind, const rdma_conn_param* parameters) const;
  void await_if_synchronous(Lock& lock);
  void acknowledge_own_event();
  void make_queue(ibv_comp_channel*& notified, ibv_cq*& queue, std::uint32_t entries);
  void destroy_queues();
  [[nodiscard]] std::optional<IpAddress> source_for(const IpAddress& group) const;
  [[nodiscard]] SocketAddress local_address() const { return SocketAddress(&route.addr.src_addr); }
  static void report_removals();

  Manager& manager_ = Manager::get();
  std::unique_ptr<CmChannel> own_channel_;  // Only for a synchronous id.
  std::shared_ptr<CmEvents> events_;
  Unacknowledged own_events_;  // The events that belong to no join.
  Stage stage_ = Stage::idle;
  Device* device_ = nullptr;
  std::uint8_t traffic_class_ = 0;
  bool reuse_address_ = false;
  ibv_sa_path_rec path_{};
  std::list<std::shared_ptr<Join>> joins_;  // The newest first.
  std::shared_ptr<Listener> listener_;
  std::shared_ptr<Connection> connection_;
  std::shared_ptr<ConnectedPair> connected_pair_;  // It lasts even if the program destroys `qp`.
};

}  // namespace standin
