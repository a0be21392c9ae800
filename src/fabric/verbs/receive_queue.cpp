#include "fabric/verbs/receive_queue.hpp"

#include <algorithm>
#include <utility>

#include "fabric/verbs/route_header.hpp"

namespace verbcast::detail {
namespace {

// A `udp` sender fills the Ethernet MTU, which is more than the port's. Where the device lets such
// a frame in, it is better delivered than made an error of.
std::size_t buffer_size(const Device& device) noexcept {
  constexpr std::uint32_t largest_mtu = 4096;
  const std::uint32_t link_mtu = std::min(device.config().interface.mtu, largest_mtu);
  return route_header_size + std::max(device.port().mtu, link_mtu);
}

}  // namespace

ReceiveQueue::ReceiveQueue(const Device& device, Counters& counters)
    : depth_(device.config().receive_depth),
      link_(device.port().link),
      counters_(counters),
      pool_(std::make_shared<SlotPool>(buffer_size(device), depth_ + device.config().retainable,
                                       device.config().retainable)),
      region_(device.register_memory(pool_->memory(), IBV_ACCESS_LOCAL_WRITE)),
      completions_(device, device.config().receive_depth),
      is_posted_(depth_ + device.config().retainable) {
  handed_out_.reserve(max_chain);
}

void ReceiveQueue::start(ibv_qp* qp) noexcept {
  qp_ = qp;
  failed_ = false;
  replenish();
}

void ReceiveQueue::stop() noexcept {
  do {
    for (const ibv_wc& completion : unread_) {
      if (completion.status == IBV_WC_SUCCESS) ++counters_.dropped_overflow;
    }
    unread_ = completions_.poll(polled_);
  } while (!unread_.empty());
  for (SlotPool::Slot slot = 0; slot < is_posted_.size(); ++slot) {
    if (std::exchange(is_posted_[slot], 0) != 0) pool_->give_back(slot);
  }
  posted_ = 0;
}

std::size_t ReceiveQueue::receive(std::span<Packet> packets) noexcept {
  for (const SlotPool::Slot slot : handed_out_) pool_->give_back(slot);
  handed_out_.clear();
  // A doorbell for each buffer would cost as much as receiving it.
  if (depth_ - posted_ >= std::clamp<std::size_t>(depth_ / 16, 1, max_chain)) replenish();

  if (unread_.empty()) unread_ = completions_.poll(polled_);
  std::size_t count = 0;
  for (; !unread_.empty() && count < packets.size(); unread_ = unread_.subspan(1)) {
    if (accept(unread_.front(), packets[count])) ++count;
  }
  return count;
}

bool ReceiveQueue::arm() noexcept {
  if (!unread_.empty()) return false;
  // With all its buffers handed out the device drops what comes, and would wake nobody.
  if (posted_ == 0) replenish();
  if (posted_ == 0 && !handed_out_.empty()) return false;
  completions_.quiet();
  completions_.arm();
  unread_ = completions_.poll(polled_);
  return unread_.empty();
}

void ReceiveQueue::replenish() noexcept {
  // NOLINTBEGIN(*-member-init): filled as far as they are used
  std::array<ibv_recv_wr, max_chain> requests;
  std::array<ibv_sge, max_chain> buffers;
  // NOLINTEND(*-member-init)
  while (!failed_) {
    std::size_t count = 0;
    for (; count < max_chain && posted_ < depth_; ++count, ++posted_) {
      const auto slot = pool_->take();
      if (!slot) break;
      is_posted_[*slot] = 1;
      const auto buffer = (*pool_)[*slot];
      buffers[count] = {reinterpret_cast<std::uintptr_t>(buffer.data()),
                        static_cast<std::uint32_t>(buffer.size()), region_->key()};
      requests[count] = {*slot, &requests[count] + 1, &buffers[count], 1};
    }
    if (count == 0) return;
    requests[count - 1].next = nullptr;
    ibv_recv_wr* refused = nullptr;
    failed_ = ibv_post_recv(qp_, requests.data(), &refused) != 0;
  }
}

bool ReceiveQueue::accept(const ibv_wc& completion, Packet& packet) noexcept {
  const auto slot = static_cast<SlotPool::Slot>(completion.wr_id);
  is_posted_[slot] = 0;
  --posted_;
  handed_out_.push_back(slot);
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    // A device answers a datagram that is too large by failing the whole queue pair.
    if (completion.status != IBV_WC_WR_FLUSH_ERR) ++counters_.dropped_too_large;
    failed_ = true;
    return false;
  }

  const Bytes buffer = (*pool_)[slot].first(completion.byte_len);
  RouteHeader route;
  if ((completion.wc_flags & IBV_WC_GRH) != 0) {
    route = read_route_header(buffer.data(), link_ == LinkType::roce_v2);
  }
  packet.group = route.destination.is_multicast() ? route.destination.gid : Gid{};
  packet.source = {route.source.gid, Qpn{completion.src_qp},
                   link_ == LinkType::infiniband ? completion.slid : std::uint16_t{0}};
  packet.payload = buffer.subspan(route_header_size);
  packet.immediate = std::nullopt;
  if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
    packet.immediate = big_endian<std::uint32_t>(completion.imm_data);
  }
  return true;
}

}  // namespace verbcast::detail
