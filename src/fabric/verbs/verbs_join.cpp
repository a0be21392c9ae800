#include "fabric/verbs/verbs_join.hpp"

#include "base/bytes.hpp"
#include "base/errors.hpp"
#include "base/mgid.hpp"

namespace verbcast::detail {

VerbsJoin::VerbsJoin(VerbsJoinContext& context, const Group& group, Role role)
    : context_(context), group_(group), role_(role), requested_role_(role) {
  const bool own_qkey =
      port_space_of(group) == PortSpace::udp && group.qkey().value_or(default_qkey) != default_qkey;
  if (device().infiniband() && (own_qkey || device().config().interface.addresses.empty())) {
    ask_administrator();
    return;
  }
  if (device().infiniband() || group.address().is_ipv4()) {
    request(role);
    return;
  }
  // The kernel refuses IPv6 groups on RoCE v2. All that it would add is MLD, and a socket does
  // that.
  const ibv_ah_attr path = device().path_to(group.address().gid, 0);
  if (role == Role::full) listener_.emplace(context.listeners, group.address());
  establish(path, std::nullopt, device().port().mtu);
}

VerbsJoin::~VerbsJoin() {
  std::erase(context_.changed, this);
  if (handle_) context_.qp->sends().retire(std::move(handle_));
  const auto& joined = info();
  const auto sibling = joined ? context_.send_only.find(joined->mgid) : context_.send_only.end();
  if (sibling == context_.send_only.end()) return;
  if (sibling->second == this) {
    context_.send_only.erase(sibling);
  } else if (role_ == Role::full && membership_ && !error()) {
    // If a port leaves as a full member while it is a send-only one too, OpenSM ends both and leaks
    // the group. So we only detach now, and leave in the other order.
    membership_->ignore_events();
    sibling->second->outlived_ = std::move(membership_);
  }
}

SendResult VerbsJoin::send(std::span<const Message> batch, const Registration* in_place) noexcept {
  if (context_.qp == nullptr) return {.status = Status::unsupported};
  // NOLINTNEXTLINE(*-static-cast-downcast): this fabric made it
  const auto* const region = static_cast<const MemoryRegion*>(in_place);
  return context_.qp->send({handle_.get(), multicast_qpn}, batch, region);
}

void VerbsJoin::request(Role role) {
  const FabricConfig& config = device().config();
  const bool infiniband = device().infiniband();
  requested_role_ = role;
  membership_ = context_.manager.join(
      infiniband ? config.interface.addresses.front().address : require_source(config, true),
      group_, infiniband ? port_space_of(group_) : PortSpace::udp, role,
      [this](const CmEvent& event) { on_event(event); });
}

void VerbsJoin::on_event(const CmEvent& event) {
  if (error() || event.type == RDMA_CM_EVENT_ADDR_CHANGE) return;
  const bool infiniband = device().infiniband();
  try {
    if (event.type == RDMA_CM_EVENT_MULTICAST_JOIN) {
      // On RoCE the event's Q_Key is only librdmacm's habit.
      establish(device().with_settings(event.path),
                infiniband ? std::optional(event.qkey) : std::nullopt, device().port().mtu);
    } else if (infiniband && !info() && requested_role_ == Role::send_only &&
               (event.error == EINVAL || event.error == EOPNOTSUPP)) {
      // An older SA has no send-only full members. A full member that is not attached will do.
      request(Role::full);
      return;
    } else {
      fail(explain(event));
    }
  } catch (const Error& cause) {
    fail(cause);
  }
  context_.changed.push_back(this);
}

void VerbsJoin::ask_administrator() {
  try {
    direct_ = context_.administrator->join(
        group_, role_, [this](EventKind kind, const sa::Join& join) { on_change(kind, join); });
  } catch (const Error& cause) {
    if (device().config().interface.addresses.empty()) {
      throw make_error(cause.status(), "a port with no IPoIB joins without librdmacm, but: {}",
                       cause.what());
    }
    throw make_error(Status::key_mismatch,
                     "the Q_Key {:#x} is not the port space's {:#x}, so the join has to do without "
                     "librdmacm, but: {}",
                     static_cast<std::uint32_t>(group_.qkey().value_or(default_qkey)),
                     static_cast<std::uint32_t>(default_qkey), cause.what());
  }
}

void VerbsJoin::on_change(EventKind kind, const sa::Join& join) {
  if (error()) return;
  context_.changed.push_back(this);
  if (join.error) {
    attachment_.reset();
    if (handle_) context_.qp->sends().retire(std::move(handle_));
    const bool rejoins = kind == EventKind::lost && join.state == Membership::State::joining;
    return rejoins ? interrupt(*join.error) : fail(*join.error);
  }
  try {
    const GroupRecord& record = join.record;
    ibv_ah_attr path = device().path_to(record.mgid, record.mlid);
    path.sl = record.service_level;
    path.static_rate = sa::rate_code(record.rate_mbps);
    path.grh.traffic_class = record.traffic_class;
    path.grh.flow_label = record.flow_label;
    establish(device().with_settings(path), record.qkey, std::min(record.mtu, device().port().mtu));
  } catch (const Error& cause) {
    fail(cause);
  }
}

void VerbsJoin::establish(const ibv_ah_attr& path, std::optional<QKey> qkey, std::uint32_t mtu) {
  const RdmaPort& port = device().port();
  const auto mgid = load<Gid>(&path.grh.dgid);
  path_ = path;
  Peer source{.gid = device().source_for(group_.address().gid), .lid = device().lid()};
  if (!device().infiniband()) device().note_source(source.gid, path.grh.sgid_index);
  if (context_.qp != nullptr) {
    handle_ = device().create_handle(path);
    if (role_ == Role::full) attachment_.emplace(port, context_.qp->get(), mgid, path.dlid);
    source.qpn = context_.qp->qpn();
  }
  if (device().infiniband() && membership_ && role_ == Role::send_only)
    context_.send_only[mgid] = this;
  complete({mgid, source, {mtu, mtu}, qkey});
}

Error VerbsJoin::explain(const CmEvent& event) const {
  const std::string& name = device().port().device;
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
    return make_error(Status::network_down, "the RDMA device {} is being removed", name);
  }
  if (event.error == ENETRESET) {
    return make_error(Status::network_down,
                      "the port of {} was reset, or the subnet manager restarted", name);
  }
  if (device().infiniband() && event.error == ETIMEDOUT) {
    return make_error(Status::timed_out,
                      "cannot join {}: the subnet administrator does not answer; is a subnet "
                      "manager running?",
                      group_.to_string());
  }
  if (device().infiniband() && event.error == EINVAL) {
    return make_error(
        Status::system,
        "cannot join {}: the subnet administrator refused; it may be out of multicast "
        "LIDs, or the group has a Q_Key, MTU or rate that this join cannot match",
        group_.to_string());
  }
  return errno_error(fmt::format("join {}", group_.to_string()), event.error);
}

}  // namespace verbcast::detail
