#include "fabric/verbs/kernel_join.hpp"

#include "base/bytes.hpp"
#include "base/errors.hpp"
#include "base/mgid.hpp"

namespace verbcast::detail {
namespace {

constexpr Duration look_interval = std::chrono::milliseconds(50);
// A send-only member that is stopped must not keep all receivers of its host out.
constexpr Duration longest_wait = 10 * look_interval;

}  // namespace

void KernelJoins::look_at_roles() {
  const Time now = Clock::now();
  if (now < next_look) return;
  for (KernelJoin* const each : std::vector(watchers.begin(), watchers.end()))
    each->look_at_roles(now);
  timer.set(next_look = watchers.empty() ? never : now + look_interval);
}

// Each role is marked before the other is looked for, so of two that join at once, one sees the
// other.
KernelJoin::KernelJoin(KernelJoins& all, const Group& group, Role role, bool open,
                       Observer observer)
    : all_(all), group_(group), open_(open), observer_(std::move(observer)) {
  if (!all.device.infiniband() || group.kind() == Group::Kind::any_sa) {
    plan(role);
    return;
  }
  const Gid mgid = mgid_.emplace(mgid_on(all.device.port(), group));
  // Little but its own traffic is in a stream's group, so to be a full member costs its sender
  // nothing.
  if (role == Role::send_only && !all.device.config().own_protocol) {
    as_send_only_.emplace(all.roles, mgid, Role::send_only);
    if (!all.roles.has(mgid, Role::full)) {
      plan(Role::send_only);
      return;
    }
    as_send_only_.reset();
  }
  as_full_.emplace(all.roles, mgid, Role::full);
  if (!all.roles.has(mgid, Role::send_only)) {
    plan(Role::full);
    return;
  }
  waits_until_ = Clock::now() + longest_wait;
  watch_roles();
}

void KernelJoin::watch_roles() {
  all_.watchers.insert(this);
  if (all_.next_look == never) all_.timer.set(all_.next_look = Clock::now() + look_interval);
}

void KernelJoin::look_at_roles(Time now) try {
  const Gid mgid = mgid_.value_or(Gid{});
  if (joined_) {
    if (!all_.roles.has(mgid, Role::full)) return;
    as_full_.emplace(all_.roles, mgid, Role::full);
    replaced_ = std::move(request_);
    replaced_->ignore_events();
  } else if (now < waits_until_ && all_.roles.has(mgid, Role::send_only)) {
    return;
  }
  all_.watchers.erase(this);
  plan(Role::full);
} catch (const Error& cause) {
  give_up(cause);
}

// The SA has one answer for a group that was made in the other port space, and for a role that it
// does not know. So each is tried.
void KernelJoin::plan(Role role) {
  std::vector spaces{all_.device.infiniband() ? port_space_of(group_) : PortSpace::udp};
  if (mgid_ && !is_assigned(*mgid_) && spaces.front() == PortSpace::udp)
    spaces.insert(open_ ? spaces.begin() : spaces.end(), PortSpace::ipoib);
  attempts_.clear();
  for (const PortSpace space : spaces) attempts_.push_back({space, role});
  if (role == Role::send_only && all_.device.infiniband()) {
    for (const PortSpace space : spaces) attempts_.push_back({space, Role::full});
  }
  std::ranges::reverse(attempts_);
  try_next();
}

void KernelJoin::try_next() {
  const FabricConfig& config = all_.device.config();
  const IpAddress source = all_.device.infiniband() ? config.interface.addresses.front().address
                                                    : require_source(config, true);
  for (request_.reset(); !attempts_.empty(); attempts_.pop_back()) {
    const auto [space, role] = attempts_.back();
    const bool by_mgid = mgid_ && space != port_space_of(group_);
    request_ = all_.manager.join(source, by_mgid ? Group::from_mgid(*mgid_) : group_, space, role,
                                 [this](const CmEvent& event) { on_event(event); });
    if (request_) return;
  }
  throw errno_error(fmt::format("join {}", group_.to_string()), EOPNOTSUPP);
}

void KernelJoin::on_event(const CmEvent& event) try {
  if (event.type == RDMA_CM_EVENT_ADDR_CHANGE) return;  // The DeviceWatch hears of it too.
  if (event.type == RDMA_CM_EVENT_MULTICAST_JOIN) return on_joined(event);
  const bool refused = event.error == EINVAL || event.error == EOPNOTSUPP;
  if (!refused || attempts_.size() <= 1) return give_up(explain(event));
  attempts_.pop_back();
  try_next();
} catch (const Error& cause) {
  give_up(cause);
}

void KernelJoin::on_joined(const CmEvent& event) {
  const Role role = attempts_.back().role;
  attempts_.clear();
  replaced_.reset();
  if (role == Role::full) as_send_only_.reset();
  if (std::exchange(joined_, true)) return;
  // On RoCE the event's Q_Key is only librdmacm's habit.
  if (!all_.device.infiniband()) return observer_.on_joined({event.path});

  const Gid mgid = mgid_.emplace(load<Gid>(&event.path.grh.dgid));
  if (group_.kind() == Group::Kind::any_sa) group_ = group_.with_address_of(Group::from_mgid(mgid));
  if (auto& mark = role == Role::full ? as_full_ : as_send_only_; !mark)
    mark.emplace(all_.roles, mgid, role);
  if (role == Role::send_only) watch_roles();
  observer_.on_joined(
      {event.path, port_space_of(group_) == PortSpace::udp ? default_qkey : event.qkey});
}

void KernelJoin::give_up(const Error& cause) {
  all_.watchers.erase(this);
  if (request_) request_->ignore_events();
  observer_.on_failed(cause);
}

Error KernelJoin::explain(const CmEvent& event) const {
  const RdmaPort& port = all_.device.port();
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL)
    return make_error(Status::network_down, "the RDMA device {} is being removed", port.device);
  if (event.error == ENETRESET) {
    return make_error(Status::network_down,
                      "the port of {} was reset, or the subnet manager restarted", port.device);
  }
  if (all_.device.infiniband() && event.error == ETIMEDOUT) {
    return make_error(Status::timed_out,
                      "cannot join {}: the subnet administrator does not answer; is a subnet "
                      "manager running?",
                      group_.to_string());
  }
  if (all_.device.infiniband() && event.error == EINVAL) {
    return make_error(
        Status::system,
        "cannot join {}: the subnet administrator refused. It may be out of multicast LIDs, or the "
        "group has another Q_Key, or its creator's port has more than this one's {:g} Gbit/s or "
        "MTU "
        "of {}; a group with ',space=ipoib' admits every port",
        group_.to_string(), port.rate_mbps / 1000.0, port.mtu);
  }
  return errno_error(fmt::format("join {}", group_.to_string()), event.error);
}

}  // namespace verbcast::detail
