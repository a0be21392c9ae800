// libibverbs: the objects of an open device, and the data path.
#include "queue_pair.hpp"
#include "route_header.hpp"

namespace standin {
namespace {

int poll_queue(ibv_cq* cq, int room, ibv_wc* out) {
  std::size_t count = 0;
  const int error = zero_or_errno([&] {
    require(room == 0 || (room > 0 && out != nullptr));
    count = unwrap<CompletionQueue>(cq).poll({out, static_cast<std::size_t>(room)});
  });
  return error != 0 ? -error : static_cast<int>(count);
}

int arm_queue(ibv_cq* cq, int solicited_only) {
  return zero_or_errno([&] { unwrap<CompletionQueue>(cq).arm(solicited_only != 0); });
}

template <typename Request, void (AnyPair::*Post)(Request*&)>
int post_chain(ibv_qp* qp, Request* next, Request** bad) {
  const int error = zero_or_errno([&] { (unwrap<AnyPair>(qp).*Post)(next); });
  if (error != 0 && bad != nullptr) *bad = next;
  return error;
}

ibv_qp* create_extended(ibv_context* context, ibv_qp_init_attr_ex* wanted) {
  return object_or_null([&] {
    const bool has_domain = (given(wanted).comp_mask & IBV_QP_INIT_ATTR_PD) != 0;
    require(!has_domain || given(wanted->pd).context == context);
    return &QueuePair::create(*wanted);
  });
}

template <typename Ours, typename Handle>
int destroy_if_unused(Handle* handle) {
  return zero_or_errno([&] {
    const Ours& object = unwrap<Ours>(handle);
    object.require_unused();
    delete &object;
  });
}

}  // namespace

void offer_data_path(verbs_context& tables) noexcept {
  tables.context.ops.poll_cq = poll_queue;
  tables.context.ops.req_notify_cq = arm_queue;
  tables.context.ops.post_send = post_chain<ibv_send_wr, &AnyPair::post_send>;
  tables.context.ops.post_recv = post_chain<ibv_recv_wr, &AnyPair::post_receive>;
  tables.create_qp_ex = create_extended;
}

}  // namespace standin

using namespace standin;

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return object_or_null([&] { return new Domain(Context::of(context)); });
}

int ibv_dealloc_pd(ibv_pd* pd) { return destroy_if_unused<Domain>(pd); }

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
  return object_or_null([&] { return new Region(unwrap<Domain>(pd), addr, length, iova, access); });
}

ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, size_t length, uint64_t iova, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, iova, static_cast<unsigned>(access));
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
  return ibv_reg_mr_iova(pd, addr, length, reinterpret_cast<std::uintptr_t>(addr), access);
}

int ibv_dereg_mr(ibv_mr* mr) {
  return zero_or_errno([&] { delete &unwrap<Region>(mr); });
}

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  return object_or_null([&] { return new AddressHandle(unwrap<Domain>(pd), given(attr)); });
}

int ibv_init_ah_from_wc(ibv_context* context, uint8_t port_num, ibv_wc* wc, ibv_grh* grh,
                        ibv_ah_attr* ah_attr) {
  return zero_or_minus_one([&] {
    require(port_num == the_port);
    given(ah_attr) = way_back(Context::of(context).device, given(wc), grh);
  });
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, uint8_t port_num) {
  return object_or_null([&] {
    auto& domain = unwrap<Domain>(pd);
    require(port_num == the_port);
    return new AddressHandle(domain, way_back(domain.device, given(wc), grh));
  });
}

int ibv_destroy_ah(ibv_ah* ah) {
  return zero_or_errno([&] { delete &unwrap<AddressHandle>(ah); });
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return object_or_null([&] { return new CompletionChannel(Context::of(context)); });
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return destroy_if_unused<CompletionChannel>(channel);
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int comp_vector) {
  return object_or_null([&] {
    return new CompletionQueue(Context::of(context), cqe, cq_context, channel, comp_vector);
  });
}

int ibv_resize_cq(ibv_cq* cq, int cqe) {
  return zero_or_errno([&] { unwrap<CompletionQueue>(cq).resize(cqe); });
}

int ibv_destroy_cq(ibv_cq* cq) { return destroy_if_unused<CompletionQueue>(cq); }

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  std::shared_ptr<EventQueue<CompletionEvent>> events;
  zero_or_errno([&] {
    require(cq != nullptr && cq_context != nullptr);
    events = unwrap<CompletionChannel>(channel).events;
  });
  const auto event = events ? events->pop() : std::nullopt;
  if (!event) return -1;
  *cq = event->queue;
  *cq_context = event->queue->cq_context;
  return 0;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
  zero_or_errno([&] { unwrap<CompletionQueue>(cq).completion_events.acknowledge(nevents); });
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  std::shared_ptr<Session> session;
  zero_or_errno([&] {
    require(event != nullptr);
    session = Context::of(context).session;
  });
  const auto next = session ? session->events.pop() : std::nullopt;
  if (!next) return -1;
  *event = {next->element, next->event_type};
  return 0;
}

void ibv_ack_async_event(ibv_async_event* event) {
  zero_or_errno([&] {
    if (given(event).event_type == IBV_EVENT_CQ_ERR)
      unwrap<CompletionQueue>(event->element.cq).async_events.acknowledge(1);
    if (event->event_type == IBV_EVENT_SQ_DRAINED)
      QueuePair::of(event->element.qp).async_events.acknowledge(1);
  });
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  return object_or_null([&] {
    ibv_qp_init_attr_ex wanted = extended(given(qp_init_attr), pd);
    QueuePair& made = QueuePair::create(wanted);
    qp_init_attr->cap = wanted.cap;
    return &made;
  });
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  return zero_or_errno(
      [&] { unwrap<AnyPair>(qp).modify(given(attr), static_cast<unsigned>(attr_mask)); });
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int /*attr_mask*/, ibv_qp_init_attr* init_attr) {
  return zero_or_errno([&] { unwrap<AnyPair>(qp).query(given(attr), given(init_attr)); });
}

// A payload is copied in no particular order, so only its completion says that it is there.
int ibv_query_qp_data_in_order(ibv_qp* /*qp*/, ibv_wr_opcode /*op*/, uint32_t /*flags*/) {
  return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
  return zero_or_errno([&] {
    if (given(qp).qp_type == IBV_QPT_UD) QueuePair::of(qp).require_detached();
    unwrap<AnyPair>(qp).destroy();
  });
}

int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t /*lid*/) {
  return zero_or_errno([&] { QueuePair::of(qp).attach(ip_of(given(gid))); });
}

int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t /*lid*/) {
  return zero_or_errno([&] { QueuePair::of(qp).detach(ip_of(given(gid))); });
}
