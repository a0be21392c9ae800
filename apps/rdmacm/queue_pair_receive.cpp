// The receive queue: datagrams wait in the endpoint until somebody copies them to posted buffers.
#include <cstring>

#include "queue_pair.hpp"
#include "route_header.hpp"

namespace standin {
namespace {

using verbcast::Bytes;
using verbcast::Datagram;

/// What a datagram's completion and route header take from its addresses and size. Datagrams come
/// in runs that agree in those.
struct Provenance {
  verbcast::Peer source;
  IpAddress group;
  std::size_t carried = SIZE_MAX;
  bool own = false;
  RouteHeader header{};

  void follow(const Datagram& datagram, const Wire& wire, const IpAddress& own_address) {
    const std::size_t size = datagram.payload.size() + (datagram.immediate ? 4 : 0);
    if (size == carried && datagram.source == source && datagram.group.address().gid == group.gid)
      return;
    source = datagram.source;
    group = datagram.group.address();
    carried = size;
    own = wire.is_own(source);
    header = route_header({source.gid}, datagram.is_reply() ? own_address : group, size);
  }
};

// std::ranges::copy() would go a byte at a time, in GCC 12's library.
ibv_wc_status scatter(std::span<const ibv_sge> entries, KeyCheck& keys, const RouteHeader& header,
                      Bytes payload) noexcept {
  if (!entries.empty() && entries[0].length >= header.size() + payload.size()) [[likely]] {
    std::byte* const out = keys.locate(entries[0]);
    if (out == nullptr) return IBV_WC_LOC_PROT_ERR;
    std::memcpy(out, header.data(), header.size());
    std::copy_n(payload.data(), payload.size(), out + header.size());
    return IBV_WC_SUCCESS;
  }

  std::uint64_t room = 0;
  for (const ibv_sge& entry : entries) room += entry.length;
  if (room < header.size() + payload.size()) return IBV_WC_LOC_LEN_ERR;
  std::array<Bytes, 2> parts{header, payload};
  for (const ibv_sge& entry : entries) {
    if (entry.length == 0 || (parts[0].empty() && parts[1].empty())) continue;
    std::byte* const start = keys.locate(entry);
    if (start == nullptr) return IBV_WC_LOC_PROT_ERR;
    std::size_t filled = 0;
    for (Bytes& part : parts) {
      const std::size_t size = std::min(part.size(), entry.length - filled);
      std::copy_n(part.data(), size, start + filled);
      filled += size;
      part = part.subspan(size);
    }
  }
  return IBV_WC_SUCCESS;
}

}  // namespace

void QueuePair::post_receive(ibv_recv_wr*& next) {
  const Lock lock(mutex_);
  require(state_ != IBV_QPS_RESET);
  // Whatever waits now found no buffer, and a device would have dropped it.
  if (posted_count_ == 0) wire_->discard();
  for (; next != nullptr; next = next->next) {
    const auto entries = static_cast<std::size_t>(static_cast<unsigned>(next->num_sge));
    require(entries <= capacity_.max_recv_sge && (entries == 0 || next->sg_list != nullptr));
    require(posted_count_ < capacity_.max_recv_wr, ENOMEM);
    const std::size_t slot = (oldest_posted_ + posted_count_++) & (posted_.size() - 1);
    posted_[slot] = {next->wr_id, entries};
    for (std::size_t i = 0; i < entries; ++i)
      posted_entries_[(slot * capacity_.max_recv_sge) + i] = next->sg_list[i];
    if (state_ == IBV_QPS_ERR) flush_receives();
  }
}

bool QueuePair::can_receive() const noexcept {
  return posted_count_ > 0 && state_ >= IBV_QPS_RTR && state_ != IBV_QPS_ERR &&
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
  wire_->attend();
  room_.notify_all();
  const bool awaited = receives_done_->armed();
  if (std::exchange(polled_, false) && !awaited) return Again::soon;
  if (can_receive()) {
    deliver(batch_size);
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
  for (std::size_t rounds = posted_count_; rounds > 0 && can_receive(); --rounds) {
    if (!deliver(batch_size)) return;
  }
  if (!can_receive()) wire_->discard();
}

// False if nothing had arrived.
bool QueuePair::deliver(std::size_t limit) {
  bool arrived = false;
  wire_->receive(std::min({limit, posted_count_, batch_size}),
                 [&](std::span<const Datagram> batch, const IpAddress& own_address) {
                   arrived = true;
                   if (state_ != IBV_QPS_ERR) place(batch, own_address);
                 });
  return arrived;
}

void QueuePair::place(std::span<const Datagram> batch, const IpAddress& own_address) {
  KeyCheck keys(*domain_, KeyCheck::Access::write);
  Provenance from;
  std::size_t count = 0;
  ibv_wc_status status = IBV_WC_SUCCESS;
  for (const Datagram& datagram : batch) {
    from.follow(datagram, *wire_, own_address);
    if (from.own && block_own_ && !datagram.is_reply()) continue;
    const std::size_t slot = oldest_posted_;
    oldest_posted_ = (slot + 1) & (posted_.size() - 1);
    --posted_count_;
    status = scatter({&posted_entries_[slot * capacity_.max_recv_sge], posted_[slot].entries}, keys,
                     from.header, datagram.payload);

    ibv_wc& completion = completions_[count++] = {};
    completion.wr_id = posted_[slot].id;
    completion.status = status;
    completion.opcode = IBV_WC_RECV;
    completion.qp_num = qp_num;
    if (status != IBV_WC_SUCCESS) break;
    completion.byte_len = static_cast<std::uint32_t>(sizeof(ibv_grh) + datagram.payload.size());
    completion.src_qp = from.own ? qp_num : static_cast<std::uint32_t>(datagram.source.qpn);
    completion.wc_flags = datagram.immediate ? IBV_WC_GRH | IBV_WC_WITH_IMM : IBV_WC_GRH;
    completion.imm_data = htonl(datagram.immediate.value_or(0));
  }
  receives_done_->add(std::span(completions_).first(count));
  if (status != IBV_WC_SUCCESS) enter(IBV_QPS_ERR);
}

void QueuePair::flush_receives() {
  for (; posted_count_ > 0; --posted_count_) {
    fail_request(*receives_done_, posted_[oldest_posted_].id, IBV_WC_WR_FLUSH_ERR, IBV_WC_RECV);
    oldest_posted_ = (oldest_posted_ + 1) & (posted_.size() - 1);
  }
}

}  // namespace standin
