#include "fabric/verbs/verbs_join.hpp"

#include "base/bytes.hpp"
#include "base/errors.hpp"
#include "base/mgid.hpp"

namespace verbcast::detail {

void VerbsJoinContext::complete_settled() {
  for (const Time now = Clock::now(); !settling.empty() && settling.front()->settles_at_ <= now;
       settling.pop_front()) {
    VerbsJoin& join = *settling.front();
    join.complete(join.settling_info_);
    changed.push_back(&join);
  }
  settle_timer.set(settling.empty() ? never : settling.front()->settles_at_);
}

VerbsJoin::VerbsJoin(VerbsJoinContext& context, const Group& group, Role role)
    : context_(context), group_(group), role_(role) {
  const FabricConfig& config = device().config();
  const bool own_qkey =
      port_space_of(group) == PortSpace::udp && group.qkey().value_or(default_qkey) != default_qkey;
  // Another program's join in the UDP port space would be refused by an open group.
  const bool open = config.own_protocol || is_in_ipv6_range_of_any(group);
  if (device().infiniband() && (own_qkey || config.interface.addresses.empty())) {
    ask_administrator(open);
  } else if (device().infiniband() ||
             (device().port().link == LinkType::roce_v1 && group.address().is_ipv4())) {
    ask_kernel(open);
  } else {
    // The kernel refuses IPv6 groups, and its `default_roce_mode` may be v1. All that it would add
    // is IGMP or MLD, and a socket does that.
    const ibv_ah_attr path = device().path_to(group.address().gid, 0);
    if (role == Role::full) listener_.emplace(context.listeners, group.address(), group.source());
    establish(path, std::nullopt, device().port().mtu);
  }
}

VerbsJoin::~VerbsJoin() {
  std::erase(context_.changed, this);
  std::erase(context_.settling, this);
  if (handle_) context_.qp->sends().retire(std::move(handle_));
}

SendResult VerbsJoin::send(std::span<const Message> batch, const Registration* in_place) noexcept {
  if (context_.qp == nullptr) return {.status = Status::unsupported};
  // NOLINTNEXTLINE(*-static-cast-downcast): this fabric made it
  const auto* const region = static_cast<const MemoryRegion*>(in_place);
  return context_.qp->send({handle_.get(), multicast_qpn}, batch, region);
}

void VerbsJoin::ask_kernel(bool open) {
  const auto on_joined = [this](const KernelJoin::Joined& joined) {
    establish(device().with_settings(joined.path), joined.qkey, device().port().mtu);
    context_.changed.push_back(this);
  };
  const auto on_failed = [this](const Error& cause) {
    fail(cause);
    context_.changed.push_back(this);
  };
  through_kernel_.emplace(context_.kernel, group_, role_, open,
                          KernelJoin::Observer{on_joined, on_failed});
}

void VerbsJoin::ask_administrator(bool open) {
  try {
    direct_ = context_.administrator->join(
        group_, role_, open,
        [this](EventKind kind, const sa::Join& join) { on_change(kind, join); });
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
    std::erase(context_.settling, this);
    attachment_.reset();
    if (handle_) context_.qp->sends().retire(std::move(handle_));
    const bool rejoins = kind == EventKind::lost && join.state == Membership::State::joining;
    return rejoins ? interrupt(*join.error) : fail(*join.error);
  }
  try {
    const GroupRecord& record = join.record;
    ibv_ah_attr path = device().path_to(record.mgid, record.mlid);
    path.sl = record.service_level;
    path.grh.traffic_class = record.traffic_class;
    path.grh.flow_label = record.flow_label;
    // Our own protocols agree on a size that all their members take.
    const std::uint32_t mtu = device().port().mtu;
    establish(device().with_settings(path), record.qkey,
              device().config().own_protocol ? mtu : std::min(record.mtu, mtu));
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
  context_.device.note_group_level(path.sl);
  const Info joined{mgid, source, {mtu, mtu}, qkey};
  // OpenSM answers first, and programs the switches afterwards. Nothing tells when it has. Our own
  // protocols repeat what goes unheard.
  const FabricConfig& config = device().config();
  if (!device().infiniband() || config.own_protocol) return complete(joined);
  settling_info_ = joined;
  settles_at_ = Clock::now() + config.settle_time;
  context_.settling.push_back(this);
}

}  // namespace verbcast::detail
