// Scenarios that a test leads, by typing lines and by changing the network.
#include <cstring>

#include "rig.hpp"

namespace probe {
namespace {

// Holds the group until a line is typed. Answers a datagram by unicast, and then the answer to
// that.
const Scenario owner("own", [] {
  const std::string zero = await_line();
  Station station;
  station.offer(2);
  station.join(zero);
  note("group", text_of(station.joined.ah_attr.grh.dgid));
  await_line();
  const ibv_wc arrival = next_completion(station.receives);
  note("heard", station.payload_of(arrival));
  // rdma-core makes no handle from a multicast completion, so programs read the sender's address.
  ibv_gid sender = gid_from("0.0.0.0");
  std::memcpy(&sender.raw[12], station.bytes(arrival.wr_id) + 32, 4);
  ibv_ah_attr path = path_to(sender, station.id->verbs);
  station.send(station.keep(ibv_create_ah(station.id->pd, &path), arrival.src_qp), "welcome");
  note("then", station.hear());
  note("leave", outcome(station.leave(zero)));
  await_line();
});

const Scenario visitor("visit", [] {
  Station station;
  station.offer();
  station.send(station.join(await_line(), RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER), "knock");
  ibv_wc arrival = next_completion(station.receives);
  note("heard", station.payload_of(arrival));
  auto* const header = reinterpret_cast<ibv_grh*>(station.bytes(arrival.wr_id));
  station.send(
      station.keep(ibv_create_ah_from_wc(station.id->pd, &arrival, header, 1), arrival.src_qp),
      "thanks");
});

const Scenario allocation("allocate", [] {
  Station station;
  must(station.start_join(await_line()));
  const rdma_cm_event event = station.event();
  note("event", text_of(event), text_of(event.param.ud.ah_attr.grh.dgid));
});

void await_port_event(ibv_context* device, ibv_event_type wanted) {
  for (ibv_async_event event{}; readable(device->async_fd, patience);) {
    must(ibv_get_async_event(device, &event));
    ibv_ack_async_event(&event);
    if (event.event_type != wanted) continue;
    ibv_port_attr port{};
    must(ibv_query_port(device, 1, &port));
    return note(ibv_event_type_str(wanted), ibv_port_state_str(port.state));
  }
  throw std::runtime_error("the port's event did not come");
}

// What is sent just as the link returns may be lost.
std::string echo_again(Station& station, const Target& group) {
  must(ibv_req_notify_cq(station.receives, 0));
  const std::chrono::milliseconds pause{10};
  for (auto left = patience; left.count() > 0 && !readable(station.notices->fd, pause);
       left -= pause)
    station.send(group, "back");
  return station.hear();
}

const Scenario outage("outage", [] {
  Station station;
  Station unused;
  const Target group = station.join(usual_group);
  station.offer();
  unused.offer();
  note("ready", true);
  await_port_event(station.id->verbs, IBV_EVENT_PORT_ERR);
  ibv_wc completion{};
  note("meanwhile", text_of(station.send(group, "back")),
       ibv_poll_cq(unused.receives, 1, &completion));
  ibv_qp_init_attr wanted = Station::usual_attributes(station.sends, station.sends);
  note("a new queue pair", outcome(ibv_create_qp(station.id->pd, &wanted)));
  await_port_event(station.id->verbs, IBV_EVENT_PORT_ACTIVE);
  note("it hears", echo_again(station, group));
  note("then", text_of(station.event()));
  await_port_event(station.id->verbs, IBV_EVENT_DEVICE_FATAL);
});

const Scenario readdressed("readdress", [] {
  Station station;
  const Target group = station.join(usual_group);
  station.offer();
  note("ready", true);
  await_port_event(station.id->verbs, IBV_EVENT_GID_CHANGE);
  await_line();
  note("it hears", echo_again(station, group));
});

// A burst that is many times what the socket can hold, on a slow link.
const Scenario burst("burst", [] {
  Station station;
  const Target group = station.join(usual_group, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
  ibv_sge entry = station.outgoing(std::string(1000, 'x'));
  std::vector chain(50, request_for(group, {&entry, 1}));
  for (std::size_t i = 1; i < chain.size(); ++i) chain[i - 1].next = &chain[i];
  int completed = 0;
  for (int round = 0; round < 20; ++round) {
    must(station.post(chain[0]));
    for (std::size_t i = 0; i < chain.size(); ++i)
      completed += next_completion(station.sends).status == IBV_WC_SUCCESS ? 1 : 0;
  }
  note("completed", completed);
});

}  // namespace
}  // namespace probe
