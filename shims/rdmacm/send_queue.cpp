#include "send_queue.hpp"

#include <fmt/core.h>

namespace standin {
namespace {

/// In a work request, it stands for the queue pair's own Q_Key.
constexpr std::uint32_t own_qkey_bit = 0x80000000;

std::span<const ibv_sge> entries_of(const ibv_send_wr& request) noexcept {
  return {request.sg_list, static_cast<std::size_t>(request.num_sge)};
}

bool is_inline(const ibv_send_wr& request) noexcept {
  return (request.send_flags & IBV_SEND_INLINE) != 0;
}

bool is_send(const ibv_send_wr& request) noexcept {
  return request.opcode == IBV_WR_SEND || request.opcode == IBV_WR_SEND_WITH_IMM;
}

std::uint64_t size_of(const ibv_send_wr& request) noexcept {
  std::uint64_t size = 0;
  for (const ibv_sge& entry : entries_of(request)) size += entry.length;
  return size;
}

verbcast::Bytes inline_bytes(const ibv_sge& entry) noexcept {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs gives addresses as numbers
  return {reinterpret_cast<const std::byte*>(entry.addr), entry.length};
}

bool same_destination(const ibv_send_wr& a, const ibv_send_wr& b) noexcept {
  return a.wr.ud.ah == b.wr.ud.ah && a.wr.ud.remote_qpn == b.wr.ud.remote_qpn &&
         a.wr.ud.remote_qkey == b.wr.ud.remote_qkey;
}

/// Fills in `message`, with `pieces` for its scatter list. False for a bad key.
bool describe(const ibv_send_wr& request, KeyCheck& keys, verbcast::Bytes* pieces,
              verbcast::Message& message) noexcept {
  std::size_t count = 0;
  message.payload = {};
  for (const ibv_sge& entry : entries_of(request)) {
    if (entry.length == 0) continue;
    const std::byte* const start =
        is_inline(request) ? inline_bytes(entry).data() : keys.locate(entry);
    if (start == nullptr) return false;
    (message.payload.empty() ? message.payload : pieces[count++]) = {start, entry.length};
  }
  message.rest = {pieces, count};
  message.immediate.reset();
  if (request.opcode == IBV_WR_SEND_WITH_IMM) message.immediate = ntohl(request.imm_data);
  return true;
}

}  // namespace

void SendQueue::check(const ibv_send_wr& request) const {
  if (!is_send(request)) refuse("a work request other than a send");
  require(well_formed(request));
}

inline bool SendQueue::well_formed(const ibv_send_wr& request) const noexcept {
  return static_cast<unsigned>(request.num_sge) <= capacity_.max_send_sge &&
         (request.num_sge == 0 || request.sg_list != nullptr) && request.wr.ud.ah != nullptr &&
         (!is_inline(request) || size_of(request) <= capacity_.max_inline_data);
}

SendQueue::Run SendQueue::send_run(Wire& wire, ibv_send_wr*& next, bool drop_if_full) {
  const auto& address = unwrap<AddressHandle>(next->wr.ud.ah);
  // InfiniBand says that a UD send above the MTU emits nothing, and is no error.
  if (size_of(*next) > domain_.device.mtu_bytes()) {
    say(fmt::format("sends above the port's MTU of {} bytes complete, and go nowhere",
                    domain_.device.mtu_bytes()));
    complete(next, 1);
    return {true};
  }
  const std::size_t count = gather(*next);
  if (count == 0) return {.status = IBV_WC_LOC_PROT_ERR};
  const std::optional<std::size_t> gone = transmit(wire, address, *next, count);
  if (!gone) return {.status = IBV_WC_LOC_QP_OP_ERR};
  complete(next, drop_if_full ? count : *gone);
  return {*gone > 0 || drop_if_full};
}

// Takes the requests that can leave as one batch. Whatever is amiss ends it, and is dealt with
// when it heads the chain.
std::size_t SendQueue::gather(const ibv_send_wr& first) {
  KeyCheck keys(domain_, KeyCheck::Access::read);
  const std::size_t mtu = domain_.device.mtu_bytes();
  std::size_t count = 0;
  for (const ibv_send_wr* each = &first; each != nullptr && count < batch_size; each = each->next) {
    verbcast::Message& message = messages_[count];
    if (!is_send(*each) || !same_destination(*each, first) || !well_formed(*each) ||
        !describe(*each, keys, &pieces_[count * capacity_.max_send_sge], message) ||
        message.size() > mtu)
      break;
    ++count;
  }
  return count;
}

// How many are gone, whether sent or lost. Nothing if this queue pair can never send them.
std::optional<std::size_t> SendQueue::transmit(Wire& wire, const AddressHandle& address,
                                               const ibv_send_wr& first, std::size_t count) try {
  const std::uint32_t qpn = first.wr.ud.remote_qpn & multicast_qpn;
  const std::uint32_t qkey = first.wr.ud.remote_qkey;
  // No receiver would take these.
  if (address.destination.is_multicast() != (qpn == multicast_qpn)) return count;
  Lane& lane = wire.lane_for({address.source, address.hop_limit, address.traffic_class});
  const verbcast::SendResult result =
      lane.send(address.destination, verbcast::Qpn{qpn},
                (qkey & own_qkey_bit) != 0 ? wire.qkey() : verbcast::QKey{qkey},
                std::span(messages_).first(count));
  if (result.status == verbcast::Status::queue_full) return result.sent;
  if (!result && domain_.device.active() && result.status != verbcast::Status::not_joined) {
    say(fmt::format("datagrams to {} are lost: {}", address.destination.to_string(),
                    result.message()));
  }
  return count;
} catch (const verbcast::Error& error) {
  // A link or an address that is away may return, and until then UD simply loses datagrams.
  if (error.status() == verbcast::Status::network_down ||
      error.status() == verbcast::Status::no_such_interface)
    return count;
  say(error.what());
  return std::nullopt;
}

void SendQueue::complete(ibv_send_wr*& next, std::size_t count) {
  std::size_t signalled = 0;
  for (; count > 0; --count, next = next->next) {
    if (!signal_all_ && (next->send_flags & IBV_SEND_SIGNALED) == 0) continue;
    ibv_wc& completion = batch_[signalled++] = {};
    completion.wr_id = next->wr_id;
    completion.opcode = IBV_WC_SEND;
    completion.byte_len = static_cast<std::uint32_t>(size_of(*next));
    completion.qp_num = qp_.qp_num;
  }
  completions_.add(std::span(batch_).first(signalled));
}

void SendQueue::fail(ibv_send_wr*& next, ibv_wc_status status) {
  completions_.add_error(qp_, next->wr_id, status, IBV_WC_SEND);
  next = next->next;
}

// The request, its scatter list and any inline data are the program's again once it is posted.
void SendQueue::hold(const ibv_send_wr& request) {
  require(held_.size() < capacity_.max_send_wr, ENOMEM);
  const std::span<const ibv_sge> entries = entries_of(request);
  Held copy{request, {entries.begin(), entries.end()}, {}};
  if (is_inline(request)) {
    for (const ibv_sge& entry : entries)
      std::ranges::copy(inline_bytes(entry), std::back_inserter(copy.inline_data));
    copy.entries = {{reinterpret_cast<std::uintptr_t>(copy.inline_data.data()),
                     static_cast<std::uint32_t>(copy.inline_data.size()), 0}};
  }
  held_.push_back(std::move(copy));
}

ibv_send_wr* SendQueue::Held::chain() noexcept {
  request.next = nullptr;
  request.sg_list = entries.data();
  request.num_sge = static_cast<int>(entries.size());
  return &request;
}

void SendQueue::flush() {
  for (const Held& each : take_held())
    completions_.add_error(qp_, each.request.wr_id, IBV_WC_WR_FLUSH_ERR, IBV_WC_SEND);
}

}  // namespace standin
