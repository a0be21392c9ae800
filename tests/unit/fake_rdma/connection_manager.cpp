// The fake's librdmacm, with the kernel's core/cma.c and OpenSM's osm_sa_mcmember_record.c behind
// it.
#include <infiniband/ib.h>

#include "base/bytes.hpp"
#include "unit/fake_rdma/objects.hpp"

// NOLINTBEGIN(*-static-cast-downcast): librdmacm hands our own objects back to us
namespace verbcast::test {
namespace fake_rdma {
namespace {

using detail::load;
using Join = FakeRdma::Join;
using EventChannel = Channel<rdma_event_channel, rdma_cm_event>;

// OpenSM's defaults for a partition's broadcast group.
constexpr std::uint32_t broadcast_gbps = 10;
constexpr std::uint32_t broadcast_mtu = 2048;

struct Id : rdma_cm_id {
  Id() : rdma_cm_id{} {}

  ibv_context shared_context{};
  std::uint16_t pkey = 0;
  int unacknowledged = 0;
};

int fail_with(int error) {
  errno = error;
  return -1;
}

IpAddress ip_of(const sockaddr* address) {
  return address->sa_family == AF_INET
             ? IpAddress::from_ipv4(ntohl(load<sockaddr_in>(address).sin_addr.s_addr))
             : std::bit_cast<IpAddress>(load<sockaddr_in6>(address).sin6_addr);
}

void post(rdma_cm_id* id, rdma_cm_event_type type, int error = 0, const rdma_ud_param& ud = {}) {
  rdma_cm_event event{id, nullptr, type, -error, {}};
  event.param.ud = ud;
  static_cast<EventChannel*>(id->channel)->push(event);
}

// The kernel's rule, written apart from the library's.
Gid map_address(const Id& id, const sockaddr* address) {
  if (address->sa_family == AF_IB) return std::bit_cast<Gid>(load<sockaddr_ib>(address).sib_addr);
  const bool ipv4 = address->sa_family == AF_INET;
  Gid mgid = ip_of(address).gid;
  if (mgid == Gid{})
    return IpAddress::parse("ff12:a01b:fe80::" + std::to_string(fake->sa_groups.size() + 1))
        .value()
        .gid;
  if (ipv4) detail::store_big(&mgid.bytes[8], std::uint64_t{IpAddress{mgid}.ipv4() & 0x0fffffff});
  detail::store_big(mgid.bytes.data(), 0xff120000U | (ipv4 ? 0x4000U : 0x6000U) |
                                           (id.ps == RDMA_PS_UDP ? 0x01U : 0x1bU));
  detail::store_big(&mgid.bytes[4], id.pkey);
  return mgid;
}

bool is_member(const Gid& mgid, bool send_only) {
  return std::ranges::any_of(fake->joins, [&](const Join& each) {
    return each.is_member && each.mgid == mgid && each.send_only == send_only;
  });
}

// Only a join in IPoIB's port space names a rate and an MTU, and then requires them. Otherwise a
// new group gets the port's. Returns an errno or 0.
int admit(const Join& join) {
  if (join.send_only && !fake->sa_has_send_only) return EINVAL;
  const bool ipoib = join.id->ps == RDMA_PS_IPOIB;
  // From the MGID, so that every process's copy of the subnet has the same.
  const auto mlid = static_cast<std::uint16_t>(
      0xc000 + (std::hash<std::string>()(join.mgid.to_string()) % 0x3fff));
  const FakeRdma::SaGroup asked{mlid, ipoib ? FakeRdma::ipoib_qkey : RDMA_UDP_QKEY,
                                ipoib ? broadcast_gbps : fake->rate_gbps,
                                ipoib ? broadcast_mtu : fake->mtu};
  FakeRdma::SaGroup& group = fake->sa_groups.try_emplace(join.mgid, asked).first->second;
  if (group.qkey != asked.qkey || group.rate_gbps > fake->rate_gbps || group.mtu > fake->mtu ||
      (ipoib && (group.rate_gbps != asked.rate_gbps || group.mtu != asked.mtu)))
    return EINVAL;
  if (!join.send_only && !is_member(join.mgid, false))
    group.forwarded_from = detail::Clock::now() + fake->time_to_program_switches;
  return 0;
}

void answer(Join& join, int error) {
  if (error == 0) error = admit(join);
  join.answered = true;
  join.is_member = error == 0;
  if (error != 0) return post(join.id, RDMA_CM_EVENT_MULTICAST_ERROR, error);
  const FakeRdma::SaGroup& group = fake->sa_groups.at(join.mgid);
  rdma_ud_param ud{};
  ud.qkey = group.qkey;
  ud.ah_attr = {.grh = {std::bit_cast<ibv_gid>(join.mgid), 0, 0, 0, 0x20},
                .dlid = group.mlid,
                .sl = 3,
                .src_path_bits = 0,
                .static_rate = static_cast<std::uint8_t>(
                    group.rate_gbps == broadcast_gbps ? IBV_RATE_10_GBPS : IBV_RATE_100_GBPS),
                .is_global = 1,
                .port_num = 1};
  post(join.id, RDMA_CM_EVENT_MULTICAST_JOIN, 0, ud);
}

int join_multicast(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* request, void* /*user*/) {
  // As with `default_roce_mode` at v1, whose groups hear no IP packet.
  if (!fake->profile.infiniband) return fail_with(EPROTONOSUPPORT);
  const bool send_only = request->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER;
  if (send_only && !fake->sa_has_send_only && fake->kernel_asks_sa_first)
    return fail_with(EOPNOTSUPP);
  fake->joins.push_back(
      {id, request->addr->sa_family, send_only, map_address(*static_cast<Id*>(id), request->addr)});
  if (fake->sa_answers_at_once) fake->answer_joins();
  return 0;
}

void drop_events(rdma_cm_id* id) {
  EXPECT_EQ(static_cast<Id*>(id)->unacknowledged, 0) << "librdmacm would block for ever";
  static_cast<EventChannel*>(id->channel)->drop_if([id](const auto& each) {
    return each.id == id;
  });
}

int leave_multicast(rdma_cm_id* id, sockaddr* /*address*/) {
  drop_events(id);
  const auto place = std::ranges::find(fake->joins, id, &Join::id);
  const Join left = *place;
  fake->joins.erase(place);
  const auto group = fake->sa_groups.find(left.mgid);
  if (!left.is_member || group == fake->sa_groups.end() || group->second.has_other_ports ||
      is_member(left.mgid, false))
    return 0;
  if (!is_member(left.mgid, true)) {
    fake->sa_groups.erase(group);
  } else if (!left.send_only) {
    ++fake->silent_losses;
  }
  return 0;
}

rdma_event_channel* create_event_channel() { return make<EventChannel>(); }
void destroy_event_channel(rdma_event_channel* channel) { destroy<EventChannel>(channel); }

int create_id(rdma_event_channel* channel, rdma_cm_id** id, void* user, rdma_port_space space) {
  *id = make<Id>();
  (*id)->channel = channel;
  (*id)->context = user;
  (*id)->ps = space;
  fake->ids.insert(*id);
  return 0;
}

int destroy_id(rdma_cm_id* id) {
  drop_events(id);
  fake->ids.erase(id);
  return destroy<Id>(id);
}

int bind_addr(rdma_cm_id* id, sockaddr* address) {
  for (const detail::Netdev& netdev : fake->netdevs) {
    if (std::ranges::count(netdev.interface.addresses, ip_of(address), &Prefix::address) == 0)
      continue;
    Id& bound = *static_cast<Id*>(id);
    if (netdev.ipoib) bound.pkey = detail::load_big<std::uint16_t>(&netdev.broadcast_address.at(8));
    bound.shared_context.device = &fake->device;
    bound.verbs = &bound.shared_context;
    bound.port_num = fake->kernels_port;
    return 0;
  }
  return fail_with(ENODEV);
}

int resolve_addr(rdma_cm_id* id, sockaddr* /*source*/, sockaddr* destination, int /*timeout*/) {
  const bool answers = fake->mac_of(ip_of(destination).gid) != 0;
  post(id, answers ? RDMA_CM_EVENT_ADDR_RESOLVED : RDMA_CM_EVENT_ADDR_ERROR,
       answers ? 0 : ETIMEDOUT);
  return 0;
}

int get_cm_event(rdma_event_channel* channel, rdma_cm_event** result) {
  const auto event = static_cast<EventChannel*>(channel)->pop();
  if (!event) return fail_with(EAGAIN);
  ++static_cast<Id*>(event->id)->unacknowledged;
  *result = new rdma_cm_event(*event);
  return 0;
}

int ack_cm_event(rdma_cm_event* event) {
  --static_cast<Id*>(event->id)->unacknowledged;
  delete event;
  return 0;
}

}  // namespace

void offer_connection_manager(detail::RdmaCore& table) {
  table.rdma_create_event_channel = locked<create_event_channel>;
  table.rdma_destroy_event_channel = locked<destroy_event_channel>;
  table.rdma_create_id = locked<create_id>;
  table.rdma_destroy_id = locked<destroy_id>;
  table.rdma_bind_addr = locked<bind_addr>;
  table.rdma_resolve_addr = locked<resolve_addr>;
  table.rdma_join_multicast_ex = locked<join_multicast>;
  table.rdma_leave_multicast = locked<leave_multicast>;
  table.rdma_get_cm_event = locked<get_cm_event>;
  table.rdma_ack_cm_event = locked<ack_cm_event>;
}

}  // namespace fake_rdma

void FakeRdma::answer_joins(int error) {
  for (Join& join : joins) {
    if (!join.answered) fake_rdma::answer(join, error);
  }
}

void FakeRdma::reset_port() {
  sa_groups.clear();
  for (Join& join : joins) fake_rdma::answer(join, ENETRESET);
}

void FakeRdma::tell_ids(rdma_cm_event_type type) {
  for (rdma_cm_id* const id : ids) fake_rdma::post(id, type);
}

}  // namespace verbcast::test
// NOLINTEND(*-static-cast-downcast)
