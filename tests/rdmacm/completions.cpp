// How a program learns of completions.
#include <array>
#include <atomic>
#include <thread>

#include "rig.hpp"

namespace probe {
namespace {

std::string take_notice(Station& station) {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  if (const int result = ibv_get_cq_event(station.notices, &queue, &context))
    return outcome(result);
  ibv_ack_cq_events(queue, 1);
  return queue == station.receives && context == &station ? "of the queue" : "of something else";
}

const Scenario notices("notices", [] {
  Station station;
  const Target group = station.join(usual_group);
  station.offer(8);
  const auto raised_by = [&](std::string_view text) {
    station.send(group, text);
    station.hear();
    return readable(station.notices->fd);
  };
  note("before it is armed", raised_by("unarmed"));
  note("arm", outcome(ibv_req_notify_cq(station.receives, 0)));
  station.send(group, "wakes");
  note("a blocking wait", take_notice(station));
  note("the datagram", station.hear());
  note("once for each arming", raised_by("spent"));

  make_non_blocking(station.notices->fd);
  note("a wait that must not block", take_notice(station));
  must(ibv_req_notify_cq(station.receives, 1));
  ibv_sge entry = station.outgoing("solicited");
  ibv_send_wr request = request_for(group, {&entry, 1});
  request.send_flags = IBV_SEND_SOLICITED;
  must(station.post(request));
  note("a solicited one", readable(station.notices->fd, patience));
  note("its notice", take_notice(station), station.hear());
  must(ibv_req_notify_cq(station.receives, 1));
  station.send(group, "unsolicited");
  station.hear();
  note("one that is not solicited", take_notice(station));
});

// As programs do that watch their memory instead of the queue.
const Scenario unattended("unattended", [] {
  Station station;
  const Target group = station.join(usual_group);
  station.offer(2);
  station.send(group, "polled for");
  station.hear();
  station.send(group, "!");
  const std::atomic_ref first(station.bytes(1)[sizeof(ibv_grh)]);
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (first == 0 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  note("a buffer fills with no call", first.load() == '!');
});

const Scenario shared_queue("shared-queue", [] {
  Station station;
  const Target group = station.join(usual_group);
  ibv_qp* const first = station.pair;
  station.offer();
  ibv_qp_init_attr wanted = Station::usual_attributes(station.receives, station.receives);
  wanted.sq_sig_all = 1;
  ibv_qp* const second = station.pair = must(ibv_create_qp(station.id->pd, &wanted));
  const ibv_gid gid = gid_from(usual_group);
  must(ibv_attach_mcast(second, &gid, 0));
  must(move_to(second, IBV_QPS_INIT, IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY));
  must(move_to(second, IBV_QPS_RTR));
  must(move_to(second, IBV_QPS_RTS, IBV_QP_SQ_PSN));
  station.offer();
  ibv_send_wr request = request_for(group, {});
  request.send_flags = 0;
  must(station.post(request));

  std::array<int, 3> counts{};
  for (int i = 0; i < 3; ++i) {
    const ibv_wc each = next_completion(station.receives);
    if (each.opcode == IBV_WC_SEND) {
      ++counts[0];
    } else if (each.src_qp == second->qp_num) {
      ++counts[each.qp_num == first->qp_num ? 1 : 2];
    }
  }
  note("a send, and a copy for each pair", counts[0], counts[1], counts[2]);
  must(ibv_detach_mcast(second, &gid, 0));
  must(ibv_destroy_qp(second));
});

const Scenario overrun("overrun", [] {
  Station station;
  const Target group = station.join(usual_group, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
  ibv_context* const device = station.id->verbs;
  must(ibv_resize_cq(station.sends, 1));
  for (int i = 0; i <= station.sends->cqe; ++i) must(station.post(request_for(group, {})));
  must(readable(device->async_fd, patience) ? 0 : ETIMEDOUT);
  ibv_async_event event{};
  must(ibv_get_async_event(device, &event));
  note("the event", ibv_event_type_str(event.event_type), event.element.cq == station.sends);
  ibv_ack_async_event(&event);
});

}  // namespace
}  // namespace probe
