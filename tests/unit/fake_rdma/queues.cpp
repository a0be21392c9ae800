// The fake's queue pairs and completion queues, and the packets between them.
#include <fcntl.h>
#include <netinet/ip.h>

#include "base/bytes.hpp"
#include "base/mgid.hpp"
#include "unit/fake_rdma/objects.hpp"

// NOLINTBEGIN(*-static-cast-downcast,*-no-int-to-ptr): verbs hands our own objects back to us
namespace verbcast::test {
namespace fake_rdma {
namespace {

using detail::load;
using QueuePair = FakeRdma::QueuePair;
using CompletionChannel = Channel<ibv_comp_channel, ibv_cq*>;

struct Cq : ibv_cq {
  struct Entry {
    ibv_wc completion;
    QueuePair* sender = nullptr;
    std::size_t sends = 0;  // Their places in the queue are free once this is polled.
  };

  void add(const Entry& entry) {
    if (std::cmp_greater_equal(entries.size(), cqe)) {
      ADD_FAILURE() << "a completion queue has overflowed";
      return;
    }
    entries.push_back(entry);
    if (std::exchange(armed, false)) static_cast<CompletionChannel*>(channel)->push(this);
  }

  std::deque<Entry> entries;
  bool armed = false;
};

QueuePair& ours(ibv_qp* qp) { return *static_cast<QueuePair*>(qp); }

std::string read_pieces(const std::vector<ibv_sge>& pieces) {
  std::string bytes;
  for (const ibv_sge& each : pieces)
    bytes.append(reinterpret_cast<const char*>(each.addr), each.length);
  return bytes;
}

bool is_registered(const ibv_sge& piece) {
  return std::ranges::any_of(fake->regions, [&](const ibv_mr* each) {
    const auto start = reinterpret_cast<std::uintptr_t>(each->addr);
    return each->lkey == piece.lkey && piece.addr >= start &&
           piece.addr + piece.length <= start + each->length;
  });
}

void complete_receive(QueuePair& qp, ibv_wc completion) {
  completion.wr_id = qp.buffers.front().first;
  qp.buffers.pop_front();
  static_cast<Cq*>(qp.recv_cq)->add({completion});
}

void enter_error(QueuePair& qp) {
  qp.attributes.qp_state = IBV_QPS_ERR;
  ibv_wc flushed{};
  flushed.status = IBV_WC_WR_FLUSH_ERR;
  while (!qp.buffers.empty()) complete_receive(qp, flushed);
}

// For IPv4 the first 20 bytes keep whatever was there.
void write_route_header(std::byte* area, const IpAddress& source, const IpAddress& destination) {
  if (!source.is_ipv4()) {
    const ibv_grh grh{htonl(6U << 28),
                      0,
                      0,
                      1,
                      std::bit_cast<ibv_gid>(source),
                      std::bit_cast<ibv_gid>(destination)};
    std::memcpy(area, &grh, sizeof grh);
    return;
  }
  iphdr ip{};
  ip.version = 4;
  ip.ihl = 5;
  ip.saddr = htonl(source.ipv4());
  ip.daddr = htonl(destination.ipv4());
  std::uint32_t sum = 0;
  for (const std::uint16_t word : std::bit_cast<std::array<std::uint16_t, 10>>(ip)) sum += word;
  ip.check = static_cast<std::uint16_t>(0xffff - (sum % 0xffff));
  std::memcpy(area + sizeof(ibv_grh) - sizeof ip, &ip, sizeof ip);
}

int poll_cq(ibv_cq* cq, int room, ibv_wc* out) {
  auto& entries = static_cast<Cq*>(cq)->entries;
  int count = 0;
  for (; count < room && !entries.empty(); entries.pop_front()) {
    const auto& [completion, sender, sends] = entries.front();
    out[count++] = completion;
    if (sender != nullptr) sender->unreaped_sends -= sends;
  }
  return count;
}

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused) {
  ++fake->doorbells;
  QueuePair& pair = ours(qp);
  for (; request != nullptr; request = request->next) {
    const std::vector<ibv_sge> pieces(request->sg_list, request->sg_list + request->num_sge);
    const bool is_inline = (request->send_flags & IBV_SEND_INLINE) != 0;
    std::string inlined = is_inline ? read_pieces(pieces) : "";
    *refused = request;
    if (pair.attributes.qp_state < IBV_QPS_RTS || pieces.size() > pair.sizes.max_send_sge)
      return EINVAL;
    if (pair.unreaped_sends == pair.sizes.max_send_wr ||
        inlined.size() > pair.sizes.max_inline_data)
      return ENOMEM;
    ++pair.unreaped_sends;
    fake->posted.push_back({qp, *request, pieces, std::move(inlined)});
  }
  if (fake->transmits_at_once) fake->transmit();
  return 0;
}

int post_recv(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** refused) {
  QueuePair& pair = ours(qp);
  for (; request != nullptr; request = request->next) {
    *refused = request;
    if (pair.attributes.qp_state == IBV_QPS_RESET) return EINVAL;
    if (pair.buffers.size() == pair.sizes.max_recv_wr) return ENOMEM;
    pair.buffers.emplace_back(request->wr_id, *request->sg_list);
  }
  if (pair.attributes.qp_state == IBV_QPS_ERR) enter_error(pair);
  return 0;
}

int req_notify_cq(ibv_cq* cq, int /*solicited_only*/) {
  static_cast<Cq*>(cq)->armed = true;
  ++fake->armings;
  return 0;
}

ibv_comp_channel* create_comp_channel(ibv_context* /*context*/) {
  return make<CompletionChannel>();
}

ibv_cq* create_cq(ibv_context* context, int entries, void* /*user*/, ibv_comp_channel* channel,
                  int vector) {
  if (vector < 0 || vector >= context->num_comp_vectors) return refuse(EINVAL);
  auto* const cq = make<Cq>();
  cq->context = context;
  cq->channel = channel;
  cq->cqe = entries;
  return cq;
}

int get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** /*user*/) {
  *cq = static_cast<CompletionChannel*>(channel)->pop().value_or(nullptr);
  return *cq != nullptr ? 0 : -1;
}

ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* init) {
  const DeviceProfile& profile = fake->profile;
  if (std::cmp_greater(std::max(init->cap.max_send_wr, init->cap.max_recv_wr),
                       profile.max_queue_depth) ||
      !profile.takes(init->cap))
    return refuse(EINVAL);
  QueuePair& qp = fake->qps.emplace_back();
  qp.context = pd->context;
  qp.send_cq = init->send_cq;
  qp.recv_cq = init->recv_cq;
  qp.qp_type = init->qp_type;
  qp.qp_num = ++fake->last_qpn;
  qp.sizes = init->cap;
  return &qp;
}

// The steps that ib_modify_qp_is_ok() in core/verbs.c allows a UD queue pair.
int modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  QueuePair& pair = ours(qp);
  ibv_qp_attr& now = pair.attributes;
  const ibv_qp_state next = attributes->qp_state;
  if (next == IBV_QPS_RESET && !fake->profile.restarts_after_reset) {
    enter_error(pair);
    return 0;
  }
  const bool is_step = next == now.qp_state + 1 || (next == IBV_QPS_RTS && now.qp_state == next) ||
                       (next == IBV_QPS_RTS && now.qp_state == IBV_QPS_SQE);
  if (next != IBV_QPS_RESET && !is_step) return EINVAL;
  if ((mask & IBV_QP_PORT) != 0) now = *attributes;
  if ((mask & IBV_QP_QKEY) != 0) now.qkey = attributes->qkey;
  now.qp_state = next;
  if (next != IBV_QPS_RESET) return 0;
  pair.buffers.clear();
  pair.unreaped_sends = pair.unsignalled = 0;
  for (ibv_cq* const cq : {qp->send_cq, qp->recv_cq}) static_cast<Cq*>(cq)->entries.clear();
  return 0;
}

int query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int /*mask*/, ibv_qp_init_attr* /*init*/) {
  *attributes = ours(qp).attributes;
  return 0;
}

int destroy_qp(ibv_qp* qp) {
  EXPECT_TRUE(ours(qp).attached.empty()) << "an attached queue pair cannot be destroyed";
  fake->qps.remove_if([qp](const ibv_qp& each) { return &each == qp; });
  return 0;
}

// A place in a group is a lock on a byte of one file, so the limit holds for all processes.
int attach_mcast(ibv_qp* qp, const ibv_gid* raw_mgid, std::uint16_t mlid) {
  const auto mgid = load<Gid>(raw_mgid);
  if (fake->profile.max_groups == 0) return EOPNOTSUPP;
  if (!IpAddress{mgid}.is_multicast() || (fake->profile.infiniband && mlid < 0xc000)) return EINVAL;
  detail::Descriptor file(
      ::open((fake->sysfs / "places").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  const auto first = static_cast<off_t>(std::hash<std::string>()(mgid.to_string()) >> 2);
  for (off_t place = first; place < first + fake->profile.max_on_a_group; ++place) {
    struct flock lock{F_WRLCK, SEEK_SET, place, 1, 0};
    if (fcntl(file.get(), F_OFD_SETLK, &lock) != 0) continue;
    ours(qp).places[mgid] = std::move(file);
    ours(qp).attached.emplace(mgid, mlid);
    return 0;
  }
  return ENOMEM;
}

int detach_mcast(ibv_qp* qp, const ibv_gid* mgid, std::uint16_t mlid) {
  EXPECT_EQ(ours(qp).attached.erase({load<Gid>(mgid), mlid}), 1U);
  ours(qp).places.erase(load<Gid>(mgid));
  return 0;
}

}  // namespace

void offer_data_path(ibv_context_ops& table) {
  table.poll_cq = locked<poll_cq>;
  table.post_send = locked<post_send>;
  table.post_recv = locked<post_recv>;
  table.req_notify_cq = locked<req_notify_cq>;
}

void offer_queues(detail::RdmaCore& table) {
  table.ibv_create_comp_channel = locked<create_comp_channel>;
  table.ibv_destroy_comp_channel = locked<destroy<CompletionChannel, ibv_comp_channel>>;
  table.ibv_create_cq = locked<create_cq>;
  table.ibv_destroy_cq = locked<destroy<Cq, ibv_cq>>;
  table.ibv_get_cq_event = locked<get_cq_event>;
  table.ibv_ack_cq_events = [](ibv_cq*, unsigned) {};
  table.ibv_create_qp = locked<create_qp>;
  table.ibv_modify_qp = locked<modify_qp>;
  table.ibv_query_qp = locked<query_qp>;
  table.ibv_destroy_qp = locked<destroy_qp>;
  table.ibv_attach_mcast = locked<attach_mcast>;
  table.ibv_detach_mcast = locked<detach_mcast>;
}

}  // namespace fake_rdma

namespace {

void stop_sending(ibv_qp_state& state) {
  if (state == IBV_QPS_RTS) state = IBV_QPS_SQE;
}

}  // namespace

void FakeRdma::transmit(ibv_wc_status status) {
  using namespace fake_rdma;
  for (; !posted.empty(); posted.pop_front()) {
    const auto& [qp, request, pieces, inlined] = posted.front();
    QueuePair& from = ours(qp);
    const auto& handle = *static_cast<Handle*>(request.wr.ud.ah);
    const bool is_inline = (request.send_flags & IBV_SEND_INLINE) != 0;
    ibv_wc completion{};
    completion.wr_id = request.wr_id;
    completion.status = from.attributes.qp_state == IBV_QPS_RTS ? status : IBV_WC_WR_FLUSH_ERR;
    if (!is_inline && !std::ranges::all_of(pieces, is_registered))
      completion.status = IBV_WC_LOC_PROT_ERR;
    const bool is_read = completion.status == IBV_WC_SUCCESS && !is_inline;
    const std::string payload = is_read ? read_pieces(pieces) : inlined;
    if (payload.size() > mtu) completion.status = IBV_WC_LOC_LEN_ERR;

    const ibv_gid_entry source = gids().at(handle.path.grh.sgid_index);
    const bool has_failed = completion.status != IBV_WC_SUCCESS;
    if (has_failed) stop_sending(from.attributes.qp_state);
    // RoCE v1's frames are no IP packets.
    if (!has_failed && source.gid_type != IBV_GID_TYPE_ROCE_V1) {
      const Headers headers{
          handle.path.is_global != 0,
          load<Gid>(&handle.path.grh.dgid),
          handle.path.dlid,
          request.wr.ud.remote_qpn,
          handle.mac,
          {load<Gid>(&source.gid), Qpn{qp->qp_num}, profile.infiniband ? lid : std::uint16_t{0}},
          request.wr.ud.remote_qkey,
          pkeys.at(from.attributes.pkey_index),
          handle.path.sl,
          request.opcode == IBV_WR_SEND_WITH_IMM ? std::optional(request.imm_data) : std::nullopt};
      arrive(headers, payload);
      on_wire(headers, payload);
    }
    ++from.unsignalled;
    if ((request.send_flags & IBV_SEND_SIGNALED) != 0 || has_failed)
      static_cast<Cq*>(qp->send_cq)->add({completion, &from, std::exchange(from.unsignalled, 0)});
  }
}

// Whatever is wrong with a packet, it is dropped in silence.
void FakeRdma::arrive(const Headers& headers, const std::string& payload) {
  const auto is_own = [this](const Gid& gid) {
    return std::ranges::any_of(
        gids(), [&](const auto& each) { return detail::load<Gid>(&each.gid) == gid; });
  };
  const bool multicast = headers.destination_qp == 0xffffff;
  const bool is_local = is_own(headers.source.gid);
  if (payload.size() > mtu) return;
  if (const auto group = sa_groups.find(headers.destination);
      group != sa_groups.end() && !is_local && detail::Clock::now() < group->second.forwarded_from)
    return;
  if (!multicast &&
      (profile.infiniband ? headers.destination_lid != lid : !is_own(headers.destination)))
    return;
  for (QueuePair& to : qps) {
    const bool is_sender = is_local && Qpn{to.qp_num} == headers.source.qpn;
    const bool addressed =
        multicast ? to.attached.contains({headers.destination, headers.destination_lid}) &&
                        (loops_multicast_back || !is_sender)
                  : to.qp_num == headers.destination_qp;
    const std::uint16_t pkey = pkeys.at(to.attributes.pkey_index);
    const bool in_partition = detail::same_partition(PKey{pkey}, PKey{headers.pkey}) &&
                              ((pkey | headers.pkey) & 0x8000) != 0;
    if (!addressed || !in_partition || to.attributes.qkey != headers.qkey) continue;
    deliver(to, headers.is_global ? std::optional(headers.destination) : std::nullopt,
            headers.source, payload, headers.immediate);
  }
}

void FakeRdma::deliver(QueuePair& qp, const std::optional<Gid>& destination, const Peer& source,
                       const std::string& payload, std::optional<__be32> immediate) {
  if (qp.attributes.qp_state < IBV_QPS_RTR || qp.attributes.qp_state == IBV_QPS_ERR) return;
  if (qp.buffers.empty()) return count_missing_buffer();
  const ibv_sge buffer = qp.buffers.front().second;
  ibv_wc completion{};
  completion.byte_len = static_cast<std::uint32_t>(sizeof(ibv_grh) + payload.size());
  completion.src_qp = static_cast<std::uint32_t>(source.qpn);
  completion.slid = source.lid;
  completion.imm_data = immediate.value_or(0);
  completion.wc_flags =
      (destination ? unsigned{IBV_WC_GRH} : 0U) | (immediate ? unsigned{IBV_WC_WITH_IMM} : 0U);
  if (completion.byte_len > buffer.length) completion.status = IBV_WC_LOC_LEN_ERR;
  if (!fake_rdma::is_registered(buffer)) completion.status = IBV_WC_LOC_PROT_ERR;
  if (completion.status == IBV_WC_SUCCESS) {
    auto* const area = reinterpret_cast<std::byte*>(buffer.addr);
    const IpAddress stale = IpAddress::parse("ff12::dead").value();
    fake_rdma::write_route_header(area, IpAddress{source.gid},
                                  IpAddress{destination.value_or(stale.gid)});
    detail::append(area + sizeof(ibv_grh), as_bytes(payload));
  }
  fake_rdma::complete_receive(qp, completion);
  if (completion.status != IBV_WC_SUCCESS) fake_rdma::enter_error(qp);
}

}  // namespace verbcast::test
// NOLINTEND(*-static-cast-downcast,*-no-int-to-ptr)
