// Making, changing and destroying the objects of verbs.
#include <sys/mman.h>

#include <array>

#include "rig.hpp"

namespace probe {
namespace {

constexpr int port_and_keys = IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY;

/// The outcome of making an object, which is destroyed again.
template <typename Object>
std::string briefly(Object* object, int (*destroy)(Object*)) {
  std::string result = outcome(object);
  if (object != nullptr) must(destroy(object));
  return result;
}

const Scenario regions("regions", [] {
  const Identifier bound;
  ibv_pd* const domain = must(ibv_alloc_pd(bound.id->verbs));
  std::array<char, 100> memory{};
  const auto attempt = [&](void* start, unsigned access) {
    return briefly(ibv_reg_mr(domain, start, memory.size(), access), ibv_dereg_mr);
  };
  note("read only", attempt(memory.data(), 0));
  note("remote writes without local ones", attempt(memory.data(), IBV_ACCESS_REMOTE_WRITE));
  note("optional flags", attempt(memory.data(), IBV_ACCESS_RELAXED_ORDERING));
  note("unknown flags", attempt(memory.data(), 1U << 15));
  note("memory that is not mapped", attempt(nullptr, IBV_ACCESS_LOCAL_WRITE));
  void* const sealed = mmap(nullptr, memory.size(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  note("writes to read-only memory", attempt(sealed, IBV_ACCESS_LOCAL_WRITE));
  munmap(sealed, memory.size());

  ibv_mr* const region = must(ibv_reg_mr(domain, memory.data(), memory.size(), 0));
  note("a region", region->addr == memory.data(), region->length, region->pd == domain,
       region->context == bound.id->verbs);
  note("freeing a domain in use", outcome(ibv_dealloc_pd(domain)));
  note("deregister", outcome(ibv_dereg_mr(region)));
  note("freeing it afterwards", outcome(ibv_dealloc_pd(domain)));
});

const Scenario handles("handles", [] {
  const Identifier bound;
  const auto attempt = [&](auto change) {
    ibv_ah_attr path = path_to(gid_from(usual_group), bound.id->verbs);
    change(path);
    return briefly(ibv_create_ah(bound.id->pd, &path), ibv_destroy_ah);
  };
  note("to a group", attempt([](ibv_ah_attr&) {}));
  note("with no GRH", attempt([](ibv_ah_attr& path) { path.is_global = 0; }));
  note("from port 2", attempt([](ibv_ah_attr& path) { path.port_num = 2; }));
  note("from an empty GID", attempt([](ibv_ah_attr& path) { path.grh.sgid_index = 100; }));
  note("to the zero GID", attempt([](ibv_ah_attr& path) { path.grh.dgid = {}; }));
});

const Scenario queues("queues", [] {
  Station station;
  ibv_context* const device = station.id->verbs;
  const auto attempt = [&](int entries, int vector) {
    return briefly(ibv_create_cq(device, entries, nullptr, nullptr, vector), ibv_destroy_cq);
  };
  note("no entries", attempt(0, 0));
  note("too many entries", attempt(1 << 30, 0));
  note("an unknown vector", attempt(1, device->num_comp_vectors));
  ibv_cq* const queue = must(ibv_create_cq(device, 10, nullptr, nullptr, 0));
  note("entries for 10", queue->cqe);
  note("resize", outcome(ibv_resize_cq(queue, 100)));
  note("entries for 100", queue->cqe);
  ibv_wc completion{};
  note("polling when empty", ibv_poll_cq(queue, 1, &completion));
  note("destroy", outcome(ibv_destroy_cq(queue)));
  note("destroying a queue in use", outcome(ibv_destroy_cq(station.receives)));
  note("destroying a channel in use", outcome(ibv_destroy_comp_channel(station.notices)));
});

const Scenario capacities("capacities", [] {
  Station station;
  const auto attempt = [&](ibv_qp_cap asked) {
    ibv_qp_init_attr wanted = Station::usual_attributes(station.sends, station.receives);
    wanted.cap = asked;
    return briefly(ibv_create_qp(station.id->pd, &wanted), ibv_destroy_qp);
  };
  note("too many requests", attempt({1U << 30, 1, 1, 1, 0}));
  note("too many entries", attempt({1, 1, 1, 33, 0}));
  note("too much inline", attempt({1, 1, 1, 1, 1U << 20}));

  std::array<ibv_sge, 33> entries{};
  note("a receive with too many entries", outcome(station.post(0, entries)));
  const Target group = station.join(usual_group);
  note("a send with too many entries", outcome(station.post(request_for(group, entries))));
  entries[0] = station.slot(0, 1000);
  ibv_send_wr large = request_for(group, {entries.data(), 1});
  large.send_flags |= IBV_SEND_INLINE;
  note("too large to go inline", outcome(station.post(large)));

  station.offer(Station::slots - 1);
  std::array<ibv_recv_wr, 2> chain{{{0, nullptr, entries.data(), 1}, {1, nullptr, nullptr, 0}}};
  chain[0].next = &chain[1];
  ibv_recv_wr* refused = nullptr;
  note("one receive too many", outcome(ibv_post_recv(station.pair, chain.data(), &refused)));
  note("it is the one refused", refused == &chain[1]);
});

const Scenario states("states", [] {
  Station station;
  ibv_qp_init_attr wanted = Station::usual_attributes(station.sends, station.receives);
  ibv_qp* const pair = station.pair = must(ibv_create_qp(station.id->pd, &wanted));
  const Target group = station.join(usual_group, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
  const std::uint32_t number = pair->qp_num;
  const auto move = [&](std::string_view label, ibv_qp_state state, int also = 0) {
    const std::string result = outcome(move_to(pair, state, also));
    note(label, result, +state_of(pair));
  };
  note("new", +state_of(pair), number > 1 && number < 0xffffff, number != station.id->qp->qp_num);
  move("RESET to RTS", IBV_QPS_RTS, IBV_QP_SQ_PSN);
  move("INIT without a Q_Key", IBV_QPS_INIT, IBV_QP_PORT | IBV_QP_PKEY_INDEX);
  move("INIT with access flags", IBV_QPS_INIT, port_and_keys | IBV_QP_ACCESS_FLAGS);
  move("INIT", IBV_QPS_INIT, port_and_keys);
  note("a receive in INIT", outcome(station.post(5, {})));
  move("RTR", IBV_QPS_RTR);
  note("a send in RTR", outcome(station.post(request_for(group, {}, 6))));
  move("RTS without a PSN", IBV_QPS_RTS);
  move("RTS", IBV_QPS_RTS, IBV_QP_SQ_PSN);
  move("back to RTR", IBV_QPS_RTR);

  ibv_qp_attr now{};
  must(ibv_query_qp(pair, &now, IBV_QP_QKEY | IBV_QP_CAP | port_and_keys, &wanted));
  note("query", now.qkey, now.port_num, now.pkey_index, now.cap.max_recv_wr, +wanted.qp_type,
       wanted.recv_cq == station.receives, wanted.sq_sig_all);
  move("ERR", IBV_QPS_ERR);
  note("the receive is flushed", text_of(next_completion(station.receives)));
  move("RESET", IBV_QPS_RESET);
  note("the number stays", pair->qp_num == number);

  const ibv_gid gid = gid_from(usual_group);
  const ibv_gid unicast = gid_from(own_address());
  note("detaching first", outcome(ibv_detach_mcast(pair, &gid, 0)));
  note("attaching to no group", outcome(ibv_attach_mcast(pair, &unicast, 0)));
  note("attach", outcome(ibv_attach_mcast(pair, &gid, 0)));
  note("destroying while attached", outcome(ibv_destroy_qp(pair)));
  note("detach", outcome(ibv_detach_mcast(pair, &gid, 0)));
  note("destroy", outcome(ibv_destroy_qp(pair)));
});

}  // namespace
}  // namespace probe
