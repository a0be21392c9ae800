#include "receive_queue.hpp"

#include <cstring>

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

ReceiveQueue::ReceiveQueue(const ibv_qp& qp, const ibv_qp_cap& capacity, Domain& domain,
                           CompletionQueue& completions, bool block_own)
    : qp_(qp),
      capacity_(capacity),
      domain_(domain),
      completions_(completions),
      block_own_(block_own),
      posted_(capacity.max_recv_wr + 1),
      entries_(posted_.size() * capacity.max_recv_sge) {}

void ReceiveQueue::post(const ibv_recv_wr& request) {
  const auto entries = static_cast<std::size_t>(static_cast<unsigned>(request.num_sge));
  require(entries <= capacity_.max_recv_sge && (entries == 0 || request.sg_list != nullptr));
  require(count_ < capacity_.max_recv_wr, ENOMEM);
  const std::size_t slot = (oldest_ + count_++) & (posted_.size() - 1);
  posted_[slot] = {request.wr_id, entries};
  for (std::size_t i = 0; i < entries; ++i)
    entries_[(slot * capacity_.max_recv_sge) + i] = request.sg_list[i];
}

std::size_t ReceiveQueue::pop() noexcept {
  --count_;
  return std::exchange(oldest_, (oldest_ + 1) & (posted_.size() - 1));
}

ReceiveQueue::Delivered ReceiveQueue::deliver(Wire& wire, std::size_t limit) {
  Delivered result = Delivered::nothing;
  wire.receive(std::min({limit, count_, batch_size}),
               [&](std::span<const Datagram> batch, const IpAddress& own_address) {
                 if (result == Delivered::error) return;
                 result = place(batch, wire, own_address) ? Delivered::some : Delivered::error;
               });
  return result;
}

bool ReceiveQueue::place(std::span<const Datagram> batch, const Wire& wire,
                         const IpAddress& own_address) {
  KeyCheck keys(domain_, KeyCheck::Access::write);
  Provenance from;
  std::size_t count = 0;
  ibv_wc_status status = IBV_WC_SUCCESS;
  for (const Datagram& datagram : batch) {
    from.follow(datagram, wire, own_address);
    if (from.own && block_own_ && !datagram.is_reply()) continue;
    const std::size_t slot = pop();
    status = scatter({&entries_[slot * capacity_.max_recv_sge], posted_[slot].entries}, keys,
                     from.header, datagram.payload);

    ibv_wc& completion = batch_[count++] = {};
    completion.wr_id = posted_[slot].id;
    completion.status = status;
    completion.opcode = IBV_WC_RECV;
    completion.qp_num = qp_.qp_num;
    if (status != IBV_WC_SUCCESS) break;
    completion.byte_len = static_cast<std::uint32_t>(sizeof(ibv_grh) + datagram.payload.size());
    completion.src_qp = from.own ? qp_.qp_num : static_cast<std::uint32_t>(datagram.source.qpn);
    completion.wc_flags = datagram.immediate ? IBV_WC_GRH | IBV_WC_WITH_IMM : IBV_WC_GRH;
    completion.imm_data = htonl(datagram.immediate.value_or(0));
  }
  completions_.add(std::span(batch_).first(count));
  return status == IBV_WC_SUCCESS;
}

void ReceiveQueue::flush() {
  while (count_ > 0)
    completions_.add_error(qp_, posted_[pop()].id, IBV_WC_WR_FLUSH_ERR, IBV_WC_RECV);
}

}  // namespace standin
