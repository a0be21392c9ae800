#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include <array>
#include <vector>

#include "transport.hpp"

namespace bench {
namespace {

/// It lives as long as its process, and leaves the cleaning up to the kernel.
class BareVerbs final : public Transport {
 public:
  explicit BareVerbs(const Setup& setup)
      : setup_(setup), chain_(setup.batch), pieces_(setup.batch) {
    sockaddr_in source{AF_INET, 0, {inet_addr(setup.source.c_str())}, {}};
    require(rdma_create_id(nullptr, &id_, nullptr, RDMA_PS_UDP) == 0 &&
                rdma_bind_addr(id_, reinterpret_cast<sockaddr*>(&source)) == 0,
            "bind");
    ibv_qp_init_attr init{};
    init.qp_type = IBV_QPT_UD;
    init.cap = {send_depth, receive_depth, 1, 1, max_inline};
    require(rdma_create_qp(id_, nullptr, &init) == 0, "rdma_create_qp");
    region_ = ibv_reg_mr(id_->pd, memory_.data(), memory_.size(), IBV_ACCESS_LOCAL_WRITE);
    require(region_ != nullptr, "ibv_reg_mr");
    std::array<ibv_wc, receive_depth> all{};
    for (std::size_t slot = 0; slot < all.size(); ++slot) all[slot].wr_id = slot;
    for (std::size_t done = 0; done < all.size(); done += poll_batch)
      repost(&all[done], poll_batch);

    if (!setup.receive_from.empty()) join(setup.receive_from, RDMA_MC_JOIN_FLAG_FULLMEMBER);
    if (!setup.send_to.empty())
      build_chain(join(setup.send_to, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER));
  }

  void send() override {
    while ((chains_out_ + 1) * setup_.batch > send_depth) chains_out_ -= wait(id_->send_cq);
    ibv_send_wr* refused = nullptr;
    require(ibv_post_send(id_->qp, chain_.data(), &refused) == 0, "ibv_post_send");
    ++chains_out_;
  }

  std::size_t receive() override {
    const std::size_t count = wait(id_->recv_cq);
    if (count > 0) repost(done_.data(), count);
    return count;
  }

 private:
  // As verbcast's defaults.
  static constexpr std::uint32_t send_depth = 256;
  static constexpr std::uint32_t receive_depth = 512;
  static constexpr std::uint32_t max_inline = 188;
  static constexpr std::size_t poll_batch = 64;
  static constexpr std::uint32_t slot_size = 1024 + sizeof(ibv_grh);

  rdma_ud_param join(const std::string& group, std::uint32_t flags) {
    sockaddr_in address{AF_INET, 0, {inet_addr(group.c_str())}, {}};
    rdma_cm_join_mc_attr_ex request{RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
                                    flags, reinterpret_cast<sockaddr*>(&address)};
    require(rdma_join_multicast_ex(id_, &request, nullptr) == 0, "join");
    return id_->event->param.ud;
  }

  ibv_sge piece(std::size_t slot, std::size_t size) {
    return {reinterpret_cast<std::uintptr_t>(&memory_[slot * slot_size]),
            static_cast<std::uint32_t>(size), region_->lkey};
  }

  void build_chain(rdma_ud_param group) {
    group.ah_attr.grh.hop_limit = 1;
    ibv_ah* const handle = ibv_create_ah(id_->pd, &group.ah_attr);
    require(handle != nullptr, "ibv_create_ah");
    for (std::size_t i = 0; i < chain_.size(); ++i) {
      pieces_[i] = piece(receive_depth + i, setup_.size);
      chain_[i].next = &chain_[i] + 1;
      chain_[i].sg_list = &pieces_[i];
      chain_[i].num_sge = 1;
      chain_[i].opcode = IBV_WR_SEND;
      chain_[i].send_flags = setup_.size <= max_inline ? IBV_SEND_INLINE : 0;
      chain_[i].wr.ud = {handle, group.qp_num, group.qkey};
    }
    chain_.back().next = nullptr;
    chain_.back().send_flags |= IBV_SEND_SIGNALED;
  }

  void repost(const ibv_wc* done, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      buffers_[i] = piece(done[i].wr_id, slot_size);
      reposts_[i] = {done[i].wr_id, i + 1 < count ? &reposts_[i + 1] : nullptr, &buffers_[i], 1};
    }
    ibv_recv_wr* refused = nullptr;
    require(ibv_post_recv(id_->qp, reposts_.data(), &refused) == 0, "ibv_post_recv");
  }

  std::size_t wait(ibv_cq* cq) {
    const auto take = [&] {
      return static_cast<std::size_t>(ibv_poll_cq(cq, poll_batch, done_.data()));
    };
    if (const std::size_t count = take(); count > 0 || setup_.spin) return count;
    ibv_req_notify_cq(cq, 0);
    if (const std::size_t count = take(); count > 0) return count;
    pollfd channel{cq->channel->fd, POLLIN, 0};
    void* context = nullptr;
    if (poll(&channel, 1, nap.count()) == 1 && ibv_get_cq_event(cq->channel, &cq, &context) == 0) {
      ibv_ack_cq_events(cq, 1);
    }
    return take();
  }

  Setup setup_;
  rdma_cm_id* id_ = nullptr;
  std::vector<char> memory_ =
      std::vector<char>(std::size_t{receive_depth + send_depth} * slot_size, 1);
  ibv_mr* region_ = nullptr;
  std::vector<ibv_send_wr> chain_;
  std::vector<ibv_sge> pieces_;
  std::size_t chains_out_ = 0;
  std::array<ibv_wc, poll_batch> done_{};
  std::array<ibv_recv_wr, poll_batch> reposts_{};
  std::array<ibv_sge, poll_batch> buffers_{};
};

}  // namespace

std::unique_ptr<Transport> bare_verbs(const Setup& setup) {
  return std::make_unique<BareVerbs>(setup);
}

}  // namespace bench
