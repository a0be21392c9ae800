/* verbcast finds and joins an unused group; a queue pair of our own sends to it and hears the echo.
 * VERBCAST_INTERFACE must name an RDMA interface. Given a number, it does so after that many joins:
 * take the link or the device away in between. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <verbcast/verbs.h>

enum { grh_size = 40 };

static void need(bool condition, const char* what) {
  if (condition) return;
  fprintf(stderr, "%s\n", what);
  exit(1);
}

static void check(int result) { need(result >= 0, verbcast_last_error()); }

static struct ibv_context* open_device(const char* name) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  struct ibv_context* context = NULL;
  for (struct ibv_device** each = devices; each != NULL && *each != NULL; ++each) {
    if (strcmp((*each)->name, name) == 0) context = ibv_open_device(*each);
  }
  need(context != NULL, "cannot open the device");
  ibv_free_device_list(devices);
  return context;
}

static struct ibv_qp* create_qp(struct ibv_pd* pd, struct ibv_cq* cq,
                                const verbcast_verbs_group* group) {
  struct ibv_qp_init_attr init = {
      .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 16}, .qp_type = IBV_QPT_UD};
  struct ibv_qp* qp = ibv_create_qp(pd, &init);
  need(qp != NULL, "cannot create a queue pair");
  struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                             .qkey = group->qkey,
                             .pkey_index = group->pkey_index,
                             .port_num = group->ah_attr.port_num};
  int error =
      ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_QKEY | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
  attr.qp_state = IBV_QPS_RTR;
  error |= ibv_modify_qp(qp, &attr, IBV_QP_STATE);
  attr.qp_state = IBV_QPS_RTS;
  error |= ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
  need(error == 0, "cannot start the queue pair");
  return qp;
}

static void echo(struct ibv_qp* qp, verbcast_verbs_group* group) {
  static char buffer[grh_size + 16];
  struct ibv_mr* mr = ibv_reg_mr(qp->pd, buffer, sizeof buffer, IBV_ACCESS_LOCAL_WRITE);
  struct ibv_ah* ah = ibv_create_ah(qp->pd, &group->ah_attr);
  need(mr != NULL && ah != NULL, "cannot make a memory region or an address handle");

  struct ibv_sge in = {(uintptr_t)buffer, sizeof buffer, mr->lkey};
  struct ibv_sge out = {(uintptr_t)"hello", 6, 0};
  struct ibv_recv_wr receive = {.sg_list = &in, .num_sge = 1};
  struct ibv_send_wr send = {.sg_list = &out,
                             .num_sge = 1,
                             .opcode = IBV_WR_SEND,
                             .send_flags = IBV_SEND_INLINE,
                             .wr.ud = {ah, group->remote_qpn, group->qkey}};
  struct ibv_recv_wr* bad_receive = NULL;
  struct ibv_send_wr* bad_send = NULL;
  need(ibv_post_recv(qp, &receive, &bad_receive) == 0 && ibv_post_send(qp, &send, &bad_send) == 0,
       "cannot post");

  struct ibv_wc done = {.status = IBV_WC_GENERAL_ERR};
  const time_t deadline = time(NULL) + 10;
  while (ibv_poll_cq(qp->recv_cq, 1, &done) == 0 && time(NULL) < deadline) {
  }
  need(done.status == IBV_WC_SUCCESS, "no echo came");
  printf("%s\n", buffer + grh_size);
  fflush(stdout);
  ibv_destroy_ah(ah);
  ibv_dereg_mr(mr);
}

/* After an outage any of the group's values may be new, and so may the device. */
static void use(verbcast_membership* member) {
  verbcast_verbs_group group = VERBCAST_INIT(group, );
  check(verbcast_verbs_query(member, &group));
  struct ibv_context* context = open_device(group.device);
  struct ibv_pd* pd = ibv_alloc_pd(context);
  struct ibv_cq* cq = ibv_create_cq(context, 2, NULL, NULL, 0);
  need(pd != NULL && cq != NULL, "cannot make a protection domain or a completion queue");
  struct ibv_qp* qp = create_qp(pd, cq, &group);
  check(verbcast_verbs_attach(member, qp));
  echo(qp, &group);

  verbcast_verbs_detach(member, qp); /* An outage would have done so already. */
  need((ibv_destroy_qp(qp) | ibv_destroy_cq(cq) | ibv_dealloc_pd(pd)) == 0, "cannot clean up");
  ibv_close_device(context);
}

int main(int argc, char** argv) {
  verbcast_endpoint* endpoint = NULL;
  verbcast_membership* member = NULL;
  check(verbcast_verbs_open(NULL, &endpoint));
  check(verbcast_join(endpoint, "any", NULL, &member));
  for (long joins = argc > 1 ? strtol(argv[1], NULL, 10) : 1; joins > 0;) {
    verbcast_event event = VERBCAST_INIT(event, );
    check(verbcast_next_event(endpoint, &event, VERBCAST_FOREVER));
    need(event.kind != VERBCAST_EVENT_FAILED, event.reason);
    if (event.kind != VERBCAST_EVENT_JOINED) continue;
    use(member);
    --joins;
  }
  verbcast_leave(member);
  verbcast_endpoint_close(endpoint);
  return 0;
}
