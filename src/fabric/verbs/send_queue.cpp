#include "fabric/verbs/send_queue.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/errors.hpp"

namespace verbcast::detail {
namespace {

ibv_sge piece_at(const std::byte* start, std::size_t size, std::uint32_t key) noexcept {
  return {reinterpret_cast<std::uintptr_t>(start), static_cast<std::uint32_t>(size), key};
}

}  // namespace

SendQueue::SendQueue(const Device& device, Counters& counters)
    : depth_(device.config().send_depth),
      counters_(counters),
      slots_(device.port().mtu, depth_, 0),
      region_(device.register_memory(slots_.memory(), 0)),
      completions_(device, device.config().send_depth) {}

void SendQueue::start(ibv_qp* qp, const ibv_qp_cap& capabilities) noexcept {
  qp_ = qp;
  max_inline_ = capabilities.max_inline_data;
  usable_pieces_ = static_cast<int>(std::min(capabilities.max_send_sge, max_pieces));
  failed_ = false;
}

void SendQueue::stop() noexcept {
  reap();
  counters_.dropped_unsent += posted_ - completed_;
  completed_ = posted_;
}

SendResult SendQueue::post(const Destination& to, QKey qkey, std::span<const Message> batch,
                           const MemoryRegion* in_place) noexcept {
  std::size_t sent = 0;
  while (sent < batch.size()) {
    const std::size_t wanted = std::min(batch.size() - sent, max_chain);
    if (room() < wanted) reap();
    if (room() == 0 || failed_) return {sent, Status::queue_full};
    SendResult result =
        post_chain(to, qkey, batch.subspan(sent, std::min(wanted, room())), in_place);
    sent += result.sent;
    if (!result) [[unlikely]] {
      result.sent = sent;
      return result;
    }
  }
  return {sent};
}

SendResult SendQueue::post_chain(const Destination& to, QKey qkey, std::span<const Message> chain,
                                 const MemoryRegion* in_place) noexcept {
  for (std::size_t i = 0; i < chain.size(); ++i) {
    const Message& message = chain[i];
    const std::size_t size = message.size();
    std::byte* const slot = slots_[next_slot_].data();
    if (++next_slot_ == depth_) next_slot_ = 0;

    // The provider copies an inline payload into the request itself, from any memory.
    const bool is_inline = size <= max_inline_;
    Pieces& pieces = pieces_[i];
    int count = 0;
    if (is_inline && message.rest.empty()) {
      pieces[0] = piece_at(message.payload.data(), size, 0);
      count = 1;
    } else if (in_place != nullptr && !is_inline) {
      count = lay_out(message, slot, *in_place, pieces);
    }
    if (count == 0) {
      gather(slot, message);
      pieces[0] = piece_at(slot, size, region_->key());
      count = 1;
    }

    ibv_send_wr& request = requests_[i];
    request.wr_id = posted_ + i;
    request.next = &request + 1;
    request.sg_list = pieces.data();
    request.num_sge = size == 0 ? 0 : count;  // To some devices a length of 0 means 2 GiB.
    request.opcode = message.immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
    request.send_flags = is_inline ? IBV_SEND_INLINE : 0;
    request.imm_data = big_endian(message.immediate.value_or(0));
    request.wr.ud = {to.handle, static_cast<std::uint32_t>(to.qpn),
                     static_cast<std::uint32_t>(qkey)};
  }
  // The last request of each call is signalled, so that it can be waited for. Destroying a queue
  // pair loses an unsignalled tail.
  requests_[chain.size() - 1].next = nullptr;
  requests_[chain.size() - 1].send_flags |= IBV_SEND_SIGNALED;

  ibv_send_wr* refused = requests_.data();
  const int error = ibv_post_send(qp_, requests_.data(), &refused);
  if (error == 0) [[likely]] {
    posted_ += chain.size();
    return {chain.size()};
  }
  const auto taken = refused == nullptr ? 0 : static_cast<std::size_t>(refused - requests_.data());
  posted_ += taken;
  failed_ = true;
  return {.sent = taken, .status = status_of_errno(error), .system_error = error};
}

// Returns the number of pieces, or 0 if the device cannot gather so many.
int SendQueue::lay_out(const Message& message, std::byte* slot, const MemoryRegion& in_place,
                       Pieces& pieces) const noexcept {
  std::size_t count = 0;
  bool copying = false;
  const auto add = [&](Bytes piece) {
    if (piece.empty()) return true;
    const bool copy = !contains(in_place.memory(), piece);
    if (copy && copying) {
      pieces[count - 1].length += static_cast<std::uint32_t>(piece.size());
    } else if (static_cast<int>(count) == usable_pieces_) {
      return false;
    } else {
      pieces[count++] = copy ? piece_at(slot, piece.size(), region_->key())
                             : piece_at(piece.data(), piece.size(), in_place.key());
    }
    if (copy) slot = append(slot, piece);
    copying = copy;
    return true;
  };
  return add(message.payload) && std::ranges::all_of(message.rest, add) ? static_cast<int>(count)
                                                                        : 0;
}

std::uint64_t SendQueue::reap() noexcept {
  std::array<ibv_wc, max_chain> batch;  // NOLINT(*-member-init): the device fills it
  for (std::size_t got = batch.size(); got == batch.size() && completed_ < posted_;) {
    const auto done = completions_.poll(batch);
    got = done.size();
    for (const ibv_wc& completion : done) {
      if (completion.wr_id < completed_) continue;  // Written off by stop().
      completed_ = completion.wr_id + 1;
      if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
        ++counters_.dropped_unsent;
        failed_ = true;
      }
    }
  }
  while (!retired_.empty() && retired_.front().first <= completed_) retired_.pop_front();
  return completed_;
}

void SendQueue::retire(AddressHandle handle) {
  retired_.emplace_back(posted_, std::move(handle));
  reap();
}

}  // namespace verbcast::detail
