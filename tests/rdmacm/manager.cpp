// The connection manager: addresses, options, channels and joins.
#include <netdb.h>

#include <utility>

#include "rig.hpp"

namespace probe {
namespace {

void look_up(std::string_view label, const char* node, const char* service, rdma_addrinfo hints) {
  rdma_addrinfo* found = nullptr;
  const int result = rdma_getaddrinfo(node, service, &hints, &found);
  if (result != 0) return note(label, result);
  note(label, found->ai_flags, found->ai_family, found->ai_qp_type, found->ai_port_space,
       text_of(found->ai_src_addr), found->ai_src_len, text_of(found->ai_dst_addr),
       found->ai_dst_len, found->ai_next == nullptr);
  rdma_freeaddrinfo(found);
}

const Scenario look_ups("getaddrinfo", [] {
  rdma_addrinfo* found = nullptr;
  note("nothing to go by", outcome(rdma_getaddrinfo(nullptr, nullptr, nullptr, &found)));
  rdma_addrinfo hints{};
  look_up("empty hints", usual_group, "7", hints);
  hints.ai_port_space = RDMA_PS_UDP;
  look_up("a group", usual_group, nullptr, hints);
  look_up("an IPv6 group", "ff15::7", nullptr, hints);
  Address source(own_address());
  rdma_addrinfo with_source = hints;
  with_source.ai_src_addr = source.get();
  with_source.ai_src_len = sizeof(sockaddr_in);
  look_up("with a source", usual_group, nullptr, with_source);
  look_up("hints alone", nullptr, nullptr, with_source);
  hints.ai_flags = RAI_PASSIVE;
  look_up("passive", own_address().c_str(), "7", hints);
  hints.ai_flags = RAI_NUMERICHOST;
  look_up("a name where a number is due", "not a number", nullptr, hints);
});

void note_route(std::string_view label, rdma_cm_id* id) {
  const rdma_ib_addr& gids = id->route.addr.addr.ibaddr;
  note(label, text_of(rdma_get_local_addr(id)), text_of(rdma_get_peer_addr(id)), text_of(gids.sgid),
       gids.pkey, id->port_num, id->verbs != nullptr, id->pd != nullptr);
}

int bind_to(const Identifier& unbound, const std::string& address, std::uint16_t port = 0) {
  return rdma_bind_addr(unbound.id, Address(address, port).get());
}

int resolve(const Identifier& from, const std::string& destination) {
  return rdma_resolve_addr(from.id, nullptr, Address(destination).get(), 2000);
}

const Scenario binding("bind", [] {
  const Identifier first("");
  note("a new id", +first.id->ps, +first.id->qp_type, first.id->context == &first,
       first.id->verbs == nullptr, rdma_get_src_port(first.id));
  note("somebody else's address", outcome(bind_to(first, "10.77.0.250")));
  sockaddr local{AF_UNIX, {}};
  note("another family", outcome(rdma_bind_addr(first.id, &local)));
  note("our address", outcome(bind_to(first, own_address(), 7000)));
  note_route("bound", first.id);
  note("its port", ntohs(rdma_get_src_port(first.id)));
  note("twice", outcome(bind_to(first, own_address())));
  note("a port that is taken", outcome(bind_to(Identifier(""), own_address(), 7000)));
  note("in another port space", outcome(bind_to(Identifier("", RDMA_PS_TCP), own_address(), 7000)));
  note("in IPoIB's port space", outcome(bind_to(Identifier("", RDMA_PS_IPOIB), own_address())));
  note("a port is chosen", rdma_get_src_port(Identifier().id) != 0);
  note("the wildcard has no device", Identifier("0.0.0.0").id->verbs == nullptr);
});

const Scenario resolving("resolve", [] {
  const Identifier bound;
  note("a route before the address", outcome(rdma_resolve_route(bound.id, 2000)));
  note("from a bound id", outcome(resolve(bound, usual_group)));
  note("its event", text_of(bound.event()));
  note_route("resolved", bound.id);
  note("twice", outcome(resolve(bound, usual_group)));

  const Identifier routed("");
  note("by the routes", outcome(resolve(routed, usual_group)));
  note("that event", text_of(routed.event()));
  note_route("routed", routed.id);
  note("to another family", outcome(resolve(Identifier(), "ff15::7")));

  note("with no route", outcome(resolve(Identifier(""), "198.51.100.1")));

  const Identifier unicast;
  must(resolve(unicast, own_address()));
  note("a unicast address", text_of(unicast.event()));
  note("its route", outcome(rdma_resolve_route(unicast.id, 2000)));
  note("the route's event", text_of(unicast.event()));
  note("paths", unicast.id->route.num_paths);
});

template <typename Value>
std::string set_option(const Identifier& of, int name, Value value, int level = RDMA_OPTION_ID) {
  return outcome(rdma_set_option(of.id, level, name, &value, sizeof value));
}

const Scenario options("options", [] {
  Identifier first("");
  const Identifier second("");
  note("TOS", set_option(first, RDMA_OPTION_ID_TOS, std::uint8_t{0x60}));
  note("TOS of the wrong size", set_option(first, RDMA_OPTION_ID_TOS, 0x60));
  note("AFONLY", set_option(first, RDMA_OPTION_ID_AFONLY, 1));
  note("ACK_TIMEOUT", set_option(first, RDMA_OPTION_ID_ACK_TIMEOUT, std::uint8_t{14}));
  note("an unknown option", set_option(first, 99, 1));
  note("an unknown level", set_option(first, 0, 1, 99));
  note("REUSEADDR", set_option(first, RDMA_OPTION_ID_REUSEADDR, 1),
       set_option(second, RDMA_OPTION_ID_REUSEADDR, 1));
  must(bind_to(first, own_address(), 7001));
  note("a port is shared", outcome(bind_to(second, own_address(), 7001)));
  note("REUSEADDR off once bound", set_option(first, RDMA_OPTION_ID_REUSEADDR, 0));
  must(first.start_join(usual_group));
  note("the join's traffic class", first.event().param.ud.ah_attr.grh.traffic_class);
});

const Scenario channels("channels", [] {
  Identifier bound;
  rdma_cm_event* event = nullptr;
  make_non_blocking(bound.channel->fd);
  note("readable when empty", readable(bound.channel->fd));
  note("reading when empty", outcome(rdma_get_cm_event(bound.channel, &event)));
  must(bound.start_join(usual_group));
  note("readable with an event", readable(bound.channel->fd, patience));
  must(bound.leave(usual_group));
  note("a leave takes the unread event back", outcome(rdma_get_cm_event(bound.channel, &event)));

  const Identifier elsewhere;
  must(bound.start_join(usual_group));
  must(readable(bound.channel->fd, patience) ? 0 : ETIMEDOUT);
  note("migrate", outcome(rdma_migrate_id(bound.id, elsewhere.channel)));
  note("the event moves along", text_of(elsewhere.event()), readable(bound.channel->fd));
  note("readable once read", readable(elsewhere.channel->fd));
  must(rdma_migrate_id(bound.id, bound.channel));
  note("acknowledging nothing", outcome(rdma_ack_cm_event(nullptr)));
});

const Scenario synchronous("synchronous", [] {
  rdma_cm_id* id = nullptr;
  must(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_UDP));
  Address group(usual_group);
  note("resolve", outcome(rdma_resolve_addr(id, Address(own_address()).get(), group.get(), 2000)));
  note("the id keeps the event", text_of(*must(id->event)));
  ibv_qp_init_attr wanted = Station::usual_attributes(nullptr, nullptr);
  note("a queue pair with no queues given", outcome(rdma_create_qp(id, nullptr, &wanted)));
  note("it has its own", id->send_cq != nullptr, id->recv_cq->channel == id->recv_cq_channel,
       id->recv_cq->cq_context == id, id->qp->pd == id->pd, +state_of(id->qp));
  note("a second queue pair", outcome(rdma_create_qp(id, nullptr, &wanted)));
  note("join", outcome(rdma_join_multicast(id, group.get(), nullptr)));
  note("the join's event", text_of(*must(id->event)));
  must(rdma_ack_cm_event(std::exchange(id->event, nullptr)));
  note("leave", outcome(rdma_leave_multicast(id, group.get())));
  rdma_destroy_qp(id);
  note("the queues go with the pair", id->qp == nullptr, id->recv_cq == nullptr);
  note("destroy", outcome(rdma_destroy_id(id)));

  must(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_UDP));
  note("no route", outcome(rdma_resolve_addr(id, nullptr, Address("198.51.100.1").get(), 2000)));
  must(rdma_destroy_id(id));

  rdma_addrinfo hints{};
  hints.ai_port_space = RDMA_PS_UDP;
  rdma_addrinfo* found = nullptr;
  must(rdma_getaddrinfo(own_address().c_str(), "7", &hints, &found));
  wanted = Station::usual_attributes(nullptr, nullptr);
  must(rdma_create_ep(&id, found, nullptr, &wanted));
  note("rdma_create_ep", +id->qp->qp_type, +state_of(id->qp), ntohs(rdma_get_dst_port(id)));
  rdma_destroy_ep(id);
  rdma_freeaddrinfo(found);
});

std::string try_join(const std::string& group, const std::string& source = own_address()) {
  Identifier joining(source);
  const int result = joining.start_join(group);
  return result != 0 ? outcome(result) : text_of(joining.event());
}

const Scenario joins("join", [] {
  Identifier bound;
  Address group(usual_group);
  note("join", outcome(rdma_join_multicast(bound.id, group.get(), &group)));
  const rdma_cm_event event = bound.event();
  const rdma_ud_param& given = event.param.ud;
  const ibv_ah_attr& path = given.ah_attr;
  note("its event", text_of(event), event.id == bound.id, given.private_data == &group);
  note("where to send", given.qp_num, given.qkey, text_of(path.grh.dgid));
  note("the path", path.is_global, path.port_num, path.dlid, path.sl, path.grh.flow_label,
       path.grh.sgid_index == path_to({}, bound.id->verbs).grh.sgid_index);
  note("hop limit", path.grh.hop_limit);
  note("leaving another group", outcome(bound.leave(other_group)));
  note("leave", outcome(bound.leave(usual_group)));
  note("leaving twice", outcome(bound.leave(usual_group)));

  note("unbound", try_join(usual_group, ""));
  note("bound to the wildcard", try_join(usual_group, "0.0.0.0"));
  note("the zero address", try_join("0.0.0.0"));
  note("an IPv6 group", try_join("ff15::7"));
  note("unknown join flags", outcome(bound.start_join(usual_group, 9)));
  rdma_cm_join_mc_attr_ex wanted{RDMA_CM_JOIN_MC_ATTR_ADDRESS, 0, group.get()};
  note("no join flags", outcome(rdma_join_multicast_ex(bound.id, &wanted, nullptr)));
  wanted.comp_mask = 0x80;
  note("unknown attributes", outcome(rdma_join_multicast_ex(bound.id, &wanted, nullptr)));
});

}  // namespace
}  // namespace probe
