// A membership that librdmacm makes, on InfiniBand or RoCE v1.
#pragma once

#include <functional>
#include <set>
#include <vector>

#include "fabric/verbs/connection_manager.hpp"
#include "fabric/verbs/device.hpp"
#include "fabric/verbs/port_roles.hpp"

namespace verbcast::detail {

class KernelJoin;

/// What the kernel joins of one fabric share.
struct KernelJoins {
  KernelJoins(const Device& on, ConnectionManager& through)
      : device(on), manager(through), roles(through.fd(), on.port().gid) {}

  /// Call it when the timer is readable.
  void look_at_roles();

  const Device& device;
  ConnectionManager& manager;
  PortRoles roles;
  std::set<KernelJoin*> watchers;  ///< They depend on the roles of this host's other members.
  Timer timer;
  Time next_look = never;
};

/// It works around two habits of OpenSM.
///
/// A group admits no port below its rate and MTU, and has its creator's unless the join names
/// others. Only in IPoIB's port space does the kernel name some: those of the broadcast group,
/// which every port of the partition has. So an *open group* has the MGID of the UDP port space,
/// but is made in IPoIB's. The SA then lists it with IPoIB's Q_Key, which no switch looks at, and
/// its members use the usual one.
///
/// When a group's only port leaves as a full member, its send-only membership ends too, with no
/// event. So a send-only member becomes a full one, with no queue pair attached, before any other
/// member on its port does.
class KernelJoin {
 public:
  struct Joined {
    ibv_ah_attr path{};
    std::optional<QKey> qkey{};
  };
  struct Observer {
    std::function<void(const Joined&)> on_joined;
    std::function<void(const Error&)> on_failed;
  };

  /// `open` says how a new group is to be made. Throws Error.
  KernelJoin(KernelJoins& all, const Group& group, Role role, bool open, Observer observer);
  KernelJoin(const KernelJoin&) = delete;
  KernelJoin& operator=(const KernelJoin&) = delete;
  ~KernelJoin() { all_.watchers.erase(this); }

  void look_at_roles(Time now);

 private:
  struct Attempt {
    PortSpace space = PortSpace::udp;
    Role role = Role::full;
  };

  void watch_roles();
  void plan(Role role);
  void try_next();
  void on_event(const CmEvent& event);
  void on_joined(const CmEvent& event);
  void give_up(const Error& cause);
  [[nodiscard]] Error explain(const CmEvent& event) const;

  KernelJoins& all_;
  Group group_;
  bool open_;
  Observer observer_;
  std::optional<Gid> mgid_;        // On InfiniBand, unless the SA has yet to assign it.
  std::vector<Attempt> attempts_;  // The present one is the last.
  Time waits_until_ = never;       // For this port's send-only members.
  bool joined_ = false;
  std::optional<PortRoles::Mark> as_full_;
  std::optional<PortRoles::Mark> as_send_only_;
  std::unique_ptr<CmRequest> request_;
  std::unique_ptr<CmRequest> replaced_;  // Send-only, while `request_` makes us a full member.
};

}  // namespace verbcast::detail
