#include "queue_pair.hpp"

#include <bit>

#include "settings.hpp"

namespace standin {
namespace {

bool has(unsigned mask, unsigned bits) noexcept { return (mask & bits) != 0; }

unsigned creation_flags(const ibv_qp_init_attr_ex& wanted) noexcept {
  return has(wanted.comp_mask, IBV_QP_INIT_ATTR_CREATE_FLAGS) ? wanted.create_flags : 0;
}

void check_supported(const ibv_qp_init_attr_ex& wanted) {
  if (wanted.srq != nullptr) refuse("a shared receive queue");
  if (has(wanted.comp_mask, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) refuse("the ibv_wr interface");
  if (has(wanted.comp_mask, ~unsigned{IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS}) ||
      has(creation_flags(wanted), ~unsigned{IBV_QP_CREATE_BLOCK_SELF_MCAST_LB}))
    refuse("a queue pair with offloads");
  require(has(wanted.comp_mask, IBV_QP_INIT_ATTR_PD));
}

// Rounded up as devices do it, since programs come to rely on the slack.
ibv_qp_cap rounded(ibv_qp_cap cap) {
  require(std::max(cap.max_send_wr, cap.max_recv_wr) <= limits::work_requests &&
          std::max(cap.max_send_sge, cap.max_recv_sge) <= limits::scatter_entries &&
          cap.max_inline_data <= limits::inline_bytes);
  constexpr std::uint32_t least_inline = 64;
  cap.max_send_wr = std::bit_ceil(cap.max_send_wr + 1) - 1;
  cap.max_recv_wr = std::bit_ceil(cap.max_recv_wr + 1) - 1;
  cap.max_send_sge = std::max(cap.max_send_sge, 1U);
  cap.max_recv_sge = std::max(cap.max_recv_sge, 1U);
  cap.max_inline_data = std::max(cap.max_inline_data, least_inline);
  return cap;
}

struct Transition {
  ibv_qp_state from;
  ibv_qp_state to;
  unsigned required;
  unsigned optional;
};

constexpr unsigned port_and_keys = IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY;
constexpr std::array<Transition, 8> transitions{{
    {IBV_QPS_RESET, IBV_QPS_INIT, port_and_keys, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, port_and_keys},
    {IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, IBV_QP_CUR_STATE | IBV_QP_QKEY},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY},
    {IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
    {IBV_QPS_SQD, IBV_QPS_SQD, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {IBV_QPS_SQD, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY},
}};

bool allowed(ibv_qp_state from, ibv_qp_state to, unsigned mask) noexcept {
  mask &= ~unsigned{IBV_QP_STATE};
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return mask == 0;
  return std::ranges::any_of(transitions, [&](const Transition& each) {
    return each.from == from && each.to == to && (mask & ~each.optional) == each.required;
  });
}

}  // namespace

ibv_qp_cap granted(const ibv_qp_init_attr_ex& wanted) {
  check_supported(wanted);
  return rounded(wanted.cap);
}

ibv_qp_init_attr_ex extended(const ibv_qp_init_attr& plain, ibv_pd* domain) noexcept {
  ibv_qp_init_attr_ex result{};
  result.qp_context = plain.qp_context;
  result.send_cq = plain.send_cq;
  result.recv_cq = plain.recv_cq;
  result.srq = plain.srq;
  result.cap = plain.cap;
  result.qp_type = plain.qp_type;
  result.sq_sig_all = plain.sq_sig_all;
  result.comp_mask = IBV_QP_INIT_ATTR_PD;
  result.pd = domain;
  return result;
}

QueuePair::QueuePair(const ibv_qp_init_attr_ex& wanted)
    : domain_(unwrap<Domain>(wanted.pd)),
      sends_done_(unwrap<CompletionQueue>(wanted.send_cq)),
      receives_done_(unwrap<CompletionQueue>(wanted.recv_cq)),
      capacity_(rounded(wanted.cap)),
      sends_(*this, capacity_, *domain_, *sends_done_, wanted.sq_sig_all != 0),
      receives_(*this, capacity_, *domain_, *receives_done_,
                has(creation_flags(wanted), IBV_QP_CREATE_BLOCK_SELF_MCAST_LB)) {
  context = domain_->context;
  require(sends_done_->context == context && receives_done_->context == context);
  qp_context = wanted.qp_context;
  pd = wanted.pd;
  send_cq = wanted.send_cq;
  recv_cq = wanted.recv_cq;
  qp_type = IBV_QPT_UD;
}

QueuePair& QueuePair::create(ibv_qp_init_attr_ex& wanted, std::optional<IpAddress> source,
                             std::uint8_t traffic_class) {
  if (wanted.qp_type != IBV_QPT_UD) refuse("a queue pair of another type than UD");
  check_supported(wanted);
  const auto made = std::make_shared<QueuePair>(wanted);
  const Device& device = made->domain_->device;
  if (!source) source = device.first_address();
  if (!source) fail(EADDRNOTAVAIL);
  {
    const Lock lock(made->mutex_);
    const Marking usual{*source, settings().hop_limit, traffic_class};
    made->wire_ = std::make_unique<Wire>(device, usual, wanted.cap.max_recv_wr, made);
    made->handle = made->qp_num = made->wire_->number();
  }
  made->receives_done_->add_source(*made);
  made->self_ = made;
  wanted.cap = made->capacity_;
  return *made;
}

void QueuePair::destroy() {
  const std::shared_ptr<QueuePair> last = std::move(self_);
  receives_done_->remove_source(*this);
  {
    const Lock lock(mutex_);
    wire_.reset();
  }
  domain_->session->events.forget(async_events);
  async_events.wait_for_none();
  // Now, and not when the engine lets go: the program is about to destroy them.
  receives_done_.end();
  sends_done_.end();
  domain_.end();
}

void QueuePair::modify(const ibv_qp_attr& change, unsigned mask) {
  const Lock order(send_order_);
  Lock lock(mutex_);
  catch_up();
  const ibv_qp_state next = has(mask, IBV_QP_STATE) ? change.qp_state : state_;
  require(allowed(state_, next, mask));
  require(!has(mask, IBV_QP_CUR_STATE) || change.cur_qp_state == state_);
  require(!has(mask, IBV_QP_PORT) || change.port_num == the_port);
  require(!has(mask, IBV_QP_PKEY_INDEX) || change.pkey_index == 0);

  if (has(mask, IBV_QP_QKEY)) wire_->set_qkey(verbcast::QKey{change.qkey});
  if (has(mask, IBV_QP_SQ_PSN)) first_psn_ = change.sq_psn & 0xffffff;
  // No send is ever under way, so the queue is drained at once.
  if (has(mask, IBV_QP_EN_SQD_ASYNC_NOTIFY) && change.en_sqd_async_notify != 0)
    domain_->session->events.push({{{.qp = this}, IBV_EVENT_SQ_DRAINED}, &async_events});
  enter(next);
  state = next;
  if (next != IBV_QPS_RTS) return;
  for (SendQueue::Held& each : sends_.take_held()) {
    ibv_send_wr* request = each.chain();
    send_chain(lock, request);
  }
}

void QueuePair::enter(ibv_qp_state next) {
  state_ = next;
  if (next == IBV_QPS_ERR) {
    sends_.flush();
    receives_.flush();
  } else if (next == IBV_QPS_RESET) {
    sends_.take_held();
    receives_.clear();
  }
}

void QueuePair::query(ibv_qp_attr& attributes, ibv_qp_init_attr& initial) {
  const Lock lock(mutex_);
  attributes = {};
  attributes.qp_state = attributes.cur_qp_state = state = state_;
  attributes.path_mtu = domain_->device.mtu();
  attributes.qkey = static_cast<std::uint32_t>(wire_->qkey());
  attributes.sq_psn = first_psn_;
  attributes.cap = capacity_;
  attributes.port_num = the_port;
  initial = {
      qp_context, send_cq, recv_cq, nullptr, capacity_, IBV_QPT_UD, sends_.signals_all() ? 1 : 0};
}

void QueuePair::attach(const IpAddress& group) {
  const Lock lock(mutex_);
  wire_->attach(group);
}

void QueuePair::detach(const IpAddress& group) {
  const Lock lock(mutex_);
  catch_up();
  wire_->detach(group);
}

void QueuePair::require_detached() {
  const Lock lock(mutex_);
  require(!wire_->attached(), EBUSY);
}

void QueuePair::post_send(ibv_send_wr*& next) {
  const Lock order(send_order_);
  Lock lock(mutex_);
  send_chain(lock, next);
}

void QueuePair::send_chain(Lock& lock, ibv_send_wr*& next) {
  using Clock = std::chrono::steady_clock;
  // Sends that find no room for this long are lost, as on a link that has stopped.
  constexpr std::chrono::seconds longest_stall{5};
  constexpr auto never = Clock::time_point::max();
  auto give_up = never;
  while (next != nullptr) {
    sends_.check(*next);
    require(state_ >= IBV_QPS_RTS);
    if (state_ == IBV_QPS_SQD) {
      sends_.hold(*next);
      next = next->next;
      continue;
    }
    const SendQueue::Run run =
        state_ == IBV_QPS_ERR
            ? SendQueue::Run{.status = IBV_WC_WR_FLUSH_ERR}
            : sends_.send_run(*wire_, next, give_up != never && Clock::now() > give_up);
    if (run.status != IBV_WC_SUCCESS) {
      fail_send(next, run.status);
    } else if (run.progressed) {
      give_up = never;
    } else {
      give_up = std::min(give_up, Clock::now() + longest_stall);
      watch();
      room_.wait_for(lock, std::chrono::milliseconds(1));
    }
  }
}

void QueuePair::fail_send(ibv_send_wr*& next, ibv_wc_status status) {
  catch_up();
  sends_.fail(next, status);
  enter(IBV_QPS_ERR);
}

void QueuePair::post_receive(ibv_recv_wr*& next) {
  const Lock lock(mutex_);
  require(state_ != IBV_QPS_RESET);
  // Whatever waits now found no buffer, and a device would have dropped it.
  if (receives_.size() == 0) wire_->discard();
  for (; next != nullptr; next = next->next) {
    receives_.post(*next);
    if (state_ == IBV_QPS_ERR) receives_.flush();
  }
}

bool QueuePair::can_receive() const noexcept {
  return receives_.size() > 0 && state_ >= IBV_QPS_RTR && state_ != IBV_QPS_ERR &&
         !domain_->session->closed;
}

void QueuePair::poll(std::size_t wanted) {
  const Lock lock(mutex_);
  if (!can_receive()) return;
  polled_ = true;
  deliver(wanted);
}

void QueuePair::expect() {
  const Lock lock(mutex_);
  watch();
}

void QueuePair::watch() noexcept {
  if (!std::exchange(watched_, true)) wire_->watch_again();
}

// A program that polls, or has just been woken to do so, is quicker alone. The engine then stops
// listening, and only looks in now and again to see whether it has stopped.
Served::Again QueuePair::serve() {
  const Lock lock(mutex_);
  if (!wire_) return Again::when_ready;
  watched_ = false;
  wire_->read_events();
  room_.notify_all();
  const bool awaited = receives_done_->armed();
  if (std::exchange(polled_, false) && !awaited) return Again::soon;
  if (can_receive()) {
    deliver(ReceiveQueue::batch_size);
  } else {
    wire_->discard();
  }
  if (awaited && !receives_done_->armed()) {
    polled_ = true;
    return Again::soon;
  }
  watch();
  return Again::when_ready;
}

// Before a change, so that what has already arrived is treated as it would have been on arrival.
void QueuePair::catch_up() {
  for (std::size_t rounds = receives_.size(); rounds > 0 && can_receive(); --rounds) {
    if (!deliver(ReceiveQueue::batch_size)) return;
  }
  if (!can_receive()) wire_->discard();
}

// False if nothing had arrived.
bool QueuePair::deliver(std::size_t limit) {
  const ReceiveQueue::Delivered delivered = receives_.deliver(*wire_, limit);
  if (delivered == ReceiveQueue::Delivered::error) enter(IBV_QPS_ERR);
  return delivered != ReceiveQueue::Delivered::nothing;
}

}  // namespace standin
