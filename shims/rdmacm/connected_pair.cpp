#include "connected_pair.hpp"

#include "queue_pair.hpp"

namespace standin {

std::shared_ptr<ConnectedPair> ConnectedPair::create(ibv_qp_init_attr_ex& wanted) {
  auto made = std::make_shared<ConnectedPair>(wanted);
  wanted.cap = made->capacity_;
  return made->self_ = made;
}

ConnectedPair::ConnectedPair(const ibv_qp_init_attr_ex& wanted)
    : domain_(unwrap<Domain>(wanted.pd)),
      sends_done_(unwrap<CompletionQueue>(wanted.send_cq)),
      receives_done_(unwrap<CompletionQueue>(wanted.recv_cq)),
      capacity_(granted(wanted)),
      signals_all_(wanted.sq_sig_all != 0) {
  static std::atomic<std::uint32_t> last_number{0x10};
  context = domain_->context;
  qp_context = wanted.qp_context;
  pd = wanted.pd;
  send_cq = wanted.send_cq;
  recv_cq = wanted.recv_cq;
  qp_type = IBV_QPT_RC;
  state = state_;
  handle = qp_num = ++last_number & 0x7fffff;
}

void ConnectedPair::destroy() {
  const std::shared_ptr<ConnectedPair> last = std::move(self_);
  const std::scoped_lock lock(mutex_);
  state_ = IBV_QPS_ERR;
  buffers_.clear();
  link_.reset();
  receives_done_.end();
  sends_done_.end();
  domain_.end();
}

// Its id takes it through the other states.
void ConnectedPair::modify(const ibv_qp_attr& change, unsigned mask) {
  if (mask != IBV_QP_STATE || change.qp_state != IBV_QPS_ERR)
    refuse("changing a connected queue pair");
  stop();
  state = IBV_QPS_ERR;
}

void ConnectedPair::query(ibv_qp_attr& attributes, ibv_qp_init_attr& initial) {
  const std::scoped_lock lock(mutex_);
  attributes = {};
  attributes.qp_state = attributes.cur_qp_state = state = state_;
  attributes.path_mtu = domain_->device.mtu();
  attributes.cap = capacity_;
  attributes.port_num = the_port;
  initial = {qp_context, send_cq, recv_cq, nullptr, capacity_, IBV_QPT_RC, signals_all_ ? 1 : 0};
}

void ConnectedPair::start(std::shared_ptr<PeerLink> link) {
  const std::scoped_lock lock(mutex_);
  if (state_ != IBV_QPS_INIT) return;
  link_ = std::move(link);
  state_ = IBV_QPS_RTS;
}

void ConnectedPair::stop() {
  const std::scoped_lock lock(mutex_);
  state_ = IBV_QPS_ERR;
  fill_buffers();
}

std::optional<std::string> ConnectedPair::gather(const ibv_send_wr& request) {
  const bool is_inline = (request.send_flags & IBV_SEND_INLINE) != 0;
  KeyCheck keys(*domain_, KeyCheck::Access::read);
  std::string bytes;
  for (const ibv_sge& entry :
       std::span(request.sg_list, static_cast<std::size_t>(request.num_sge))) {
    require(bytes.size() + entry.length <=
            (is_inline ? capacity_.max_inline_data : limits::message_bytes));
    if (entry.length == 0) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs gives addresses as numbers
    const void* const start = is_inline ? reinterpret_cast<void*>(entry.addr) : keys.locate(entry);
    if (start == nullptr) return std::nullopt;
    bytes.append(static_cast<const char*>(start), entry.length);
  }
  return bytes;
}

// It holds no lock while it waits for room, since the peer may be waiting for us to read.
void ConnectedPair::post_send(ibv_send_wr*& next) {
  using Kind = LinkFrame::Kind;
  for (; next != nullptr; next = next->next) {
    const bool has_immediate = next->opcode == IBV_WR_SEND_WITH_IMM;
    if (next->opcode != IBV_WR_SEND && !has_immediate) refuse("a work request other than a send");
    require(static_cast<unsigned>(next->num_sge) <= capacity_.max_send_sge);
    std::unique_lock lock(mutex_);
    require(state_ != IBV_QPS_INIT);
    const std::shared_ptr<PeerLink> link = state_ == IBV_QPS_RTS ? link_ : nullptr;
    lock.unlock();

    ibv_wc completion{};
    completion.wr_id = next->wr_id;
    completion.qp_num = qp_num;
    if (!link) {
      completion.status = IBV_WC_WR_FLUSH_ERR;
    } else if (std::optional<std::string> bytes = gather(*next); !bytes) {
      completion.status = IBV_WC_LOC_PROT_ERR;
    } else if (!link->send({has_immediate ? Kind::message_with_immediate : Kind::message, qp_num,
                            ntohl(next->imm_data), *std::move(bytes)})) {
      completion.status = IBV_WC_RETRY_EXC_ERR;
    }
    const bool has_failed = completion.status != IBV_WC_SUCCESS;
    if (has_failed || signals_all_ || (next->send_flags & IBV_SEND_SIGNALED) != 0)
      sends_done_->add({&completion, 1});
    if (has_failed) stop();
  }
}

void ConnectedPair::post_receive(ibv_recv_wr*& next) {
  const std::scoped_lock lock(mutex_);
  for (; next != nullptr; next = next->next) {
    require(static_cast<unsigned>(next->num_sge) <= capacity_.max_recv_sge);
    require(buffers_.size() < capacity_.max_recv_wr, ENOMEM);
    buffers_.push_back({next->wr_id, {next->sg_list, next->sg_list + next->num_sge}});
    fill_buffers();
  }
}

bool ConnectedPair::take(LinkFrame message) {
  constexpr std::size_t most_waiting = 8 * std::size_t{limits::message_bytes};
  const std::scoped_lock lock(mutex_);
  if (state_ != IBV_QPS_RTS) return true;
  waiting_bytes_ += sizeof message + message.bytes.size();
  messages_.push_back(std::move(message));
  fill_buffers();
  return waiting_bytes_ <= most_waiting;
}

ibv_wc_status ConnectedPair::scatter(std::string_view message, const Posted& buffer) {
  KeyCheck keys(*domain_, KeyCheck::Access::write);
  for (const ibv_sge& entry : buffer.entries) {
    if (message.empty() || entry.length == 0) continue;
    std::byte* const start = keys.locate(entry);
    if (start == nullptr) return IBV_WC_LOC_PROT_ERR;
    message.remove_prefix(message.copy(reinterpret_cast<char*>(start), entry.length));
  }
  return message.empty() ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR;
}

void ConnectedPair::fill_buffers() {
  for (; !buffers_.empty() && (state_ == IBV_QPS_ERR || !messages_.empty()); buffers_.pop_front()) {
    ibv_wc completion{};
    completion.wr_id = buffers_.front().id;
    completion.opcode = IBV_WC_RECV;
    completion.qp_num = qp_num;
    completion.status = IBV_WC_WR_FLUSH_ERR;
    if (state_ != IBV_QPS_ERR) {
      const LinkFrame& message = messages_.front();
      completion.status = scatter(message.bytes, buffers_.front());
      completion.byte_len = static_cast<std::uint32_t>(message.bytes.size());
      completion.src_qp = message.qpn;
      completion.imm_data = htonl(message.value);
      if (message.kind == LinkFrame::Kind::message_with_immediate)
        completion.wc_flags = IBV_WC_WITH_IMM;
      if (completion.status != IBV_WC_SUCCESS) state_ = IBV_QPS_ERR;
      waiting_bytes_ -= sizeof message + message.bytes.size();
      messages_.pop_front();
    }
    receives_done_->add({&completion, 1});
  }
}

}  // namespace standin
