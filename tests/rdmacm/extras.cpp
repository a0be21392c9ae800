// What Soft-RoCE cannot do, and what only it can.
#include <rdma/rdma_verbs.h>
#include <rdma/rsocket.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "rig.hpp"

namespace probe {
namespace {

const Scenario own_copies("block-self", [] {
  std::optional<Station> deaf;
  try {
    deaf.emplace(IBV_QP_CREATE_BLOCK_SELF_MCAST_LB);
  } catch (const std::system_error& error) {
    return note("who hears what", errno_name(error.code().value()));
  }
  Station neighbour;
  const Target group = deaf->join(usual_group);
  const Target neighbours_group = neighbour.join(usual_group);
  deaf->offer(2);
  neighbour.offer(2);
  deaf->send(group, "first");
  // Another traffic class leaves by another socket.
  ibv_ah_attr marked = deaf->joined.ah_attr;
  marked.grh.traffic_class = 0x20;
  deaf->send(deaf->keep(ibv_create_ah(deaf->id->pd, &marked), group.qpn), "second");
  std::string heard = neighbour.hear();
  heard += " and " + neighbour.hear();
  neighbour.send(neighbours_group, "the neighbour's");
  const std::string foreign = deaf->hear();
  deaf->send(deaf->reach(*deaf), "its own unicast");
  note("who hears what", fmt::format("{}; {}; {}", heard, foreign, deaf->hear()));
});

const Scenario over_ipv6("ipv6", [] {
  const std::string source = await_line();
  Station speaker(0, source);
  Station listener(0, source);
  const Target group = speaker.join("ff15::7");
  listener.join("ff15::7");
  listener.offer(2);
  speaker.send(group, "to all");
  const ibv_wc arrival = next_completion(listener.receives);
  const auto& header = *reinterpret_cast<ibv_grh*>(listener.bytes(arrival.wr_id));
  note("multicast", listener.payload_of(arrival), ntohl(header.version_tclass_flow) >> 28,
       ntohs(header.paylen), header.next_hdr, text_of(header.sgid), text_of(header.dgid));
  speaker.send(speaker.reach(listener), "to one");
  note("unicast", listener.hear());
});

// On Soft-RoCE the next three hang or crash.
const Scenario own_qkey("own-qkey", [] {
  Station station;
  const Target group = station.join(usual_group);
  station.offer();
  station.send({group.handle, group.qpn, 0x80000000}, "stands for the pair's own");
  note("the high bit", station.hear());
});

const Scenario nulls("nulls", [] {
  const Identifier bound;
  ibv_qp_init_attr wanted = Station::usual_attributes(nullptr, nullptr);
  note("no completion queue", outcome(ibv_create_qp(bound.id->pd, &wanted)));
  note("no device", outcome(rdma_create_qp(Identifier("").id, nullptr, &wanted)));
  note("no address", outcome(rdma_join_multicast(bound.id, nullptr, nullptr)));
  note("no context", outcome(ibv_alloc_pd(nullptr)));
});

const Scenario drained("drained", [] {
  Station station;
  const Target group = station.join(usual_group);
  station.offer(2);
  ibv_qp_attr change{};
  change.qp_state = IBV_QPS_SQD;
  change.en_sqd_async_notify = 1;
  must(ibv_modify_qp(station.pair, &change, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
  ibv_async_event event{};
  must(ibv_get_async_event(station.id->verbs, &event));
  note("the event", ibv_event_type_str(event.event_type));
  ibv_ack_async_event(&event);
  ibv_sge entry = station.outgoing("held");
  ibv_send_wr request = request_for(group, {&entry, 1}, 3);
  request.send_flags |= IBV_SEND_INLINE;
  must(station.post(request));
  station.outgoing("lost");
  ibv_wc completion{};
  note("completions meanwhile", ibv_poll_cq(station.sends, 1, &completion));
  must(move_to(station.pair, IBV_QPS_RTS));
  note("back in RTS", text_of(next_completion(station.sends)), station.hear());
});

const Scenario refusals("refusals", [] {
  Station station;
  ibv_pd* const domain = station.id->pd;
  ibv_qp_init_attr connected = Station::usual_attributes(station.sends, station.receives);
  connected.qp_type = IBV_QPT_RC;
  note("a queue pair of another type than UD", outcome(ibv_create_qp(domain, &connected)));
  connected.qp_type = IBV_QPT_UC;
  note("again, for an id",
       outcome(rdma_create_qp(Identifier(own_address(), RDMA_PS_TCP).id, domain, &connected)));
  const Target group = station.join(usual_group);
  ibv_send_wr request = request_for(group, {});
  request.opcode = IBV_WR_RDMA_WRITE;
  note("a work request other than a send", outcome(station.post(request)));
  request.opcode = IBV_WR_RDMA_READ;
  note("again, to read", outcome(station.post(request)));
  ibv_srq_init_attr shared{};
  note("ibv_create_srq", outcome(ibv_create_srq(domain, &shared)));
  note("ibv_alloc_mw", outcome(ibv_alloc_mw(domain, IBV_MW_TYPE_1)));
  ibv_cq_init_attr_ex extended{};
  note("ibv_create_cq_ex", outcome(ibv_create_cq_ex(station.id->verbs, &extended)));
  note("ibv_rereg_mr", outcome(ibv_rereg_mr(station.region, 0, nullptr, nullptr, 0, 0)));
  note("rdma_establish", outcome(rdma_establish(station.id)));
  note("rsocket", outcome(rsocket(AF_INET, SOCK_STREAM, 0)));
  station.offer();
  station.send(group, "all is well");
  note("afterwards", station.hear());
});

const Scenario forking("fork", [] {
  Station parent;
  const Target group = parent.join(usual_group);
  parent.offer(2);
  ibv_device** const listed = must(ibv_get_device_list(nullptr));
  const pid_t child = fork();
  if (child == 0) {
    note("the child uses what it inherited", outcome(parent.post(request_for(group, {}))),
         outcome(parent.leave(usual_group)));
    note("it opens a listed device", outcome(ibv_open_device(listed[0])));
    {
      Station own;
      own.send(own.join(usual_group), "from the child");
    }
    _exit(0);
  }
  ibv_free_device_list(listed);
  int status = 0;
  waitpid(child, &status, 0);
  note("the parent hears", parent.hear(), status);
});

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

const Scenario exhaustion("exhaustion", [] {
  const auto exchange = [] {
    Station station;
    station.offer();
    station.send(station.join(usual_group), "works");
    return station.hear();
  };
  exchange();
  const std::ptrdiff_t before = open_descriptors();
  const Identifier bound;
  ibv_cq* const queue = must(ibv_create_cq(bound.id->verbs, 1, nullptr, nullptr, 0));
  ibv_qp_init_attr wanted = Station::usual_attributes(queue, queue);
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit tight{128, usual.rlim_max};
  must(setrlimit(RLIMIT_NOFILE, &tight));
  std::vector<ibv_qp*> pairs;
  while (pairs.size() < tight.rlim_cur) {
    ibv_qp* const made = ibv_create_qp(bound.id->pd, &wanted);
    if (made == nullptr) {
      note("one queue pair too many", outcome(made));
      break;
    }
    pairs.push_back(made);
  }
  for (ibv_qp* const each : pairs) must(ibv_destroy_qp(each));
  must(setrlimit(RLIMIT_NOFILE, &usual));
  note("destroying their queue", outcome(ibv_destroy_cq(queue)));
  note("afterwards", exchange());
  note("descriptors, of which the id's channel has two", open_descriptors() - before);
});

}  // namespace
}  // namespace probe
