#include "unit/fake_infiniband.hpp"

#include <infiniband/ib.h>
#include <sys/eventfd.h>

#include "base/bytes.hpp"
#include "endpoint/access.hpp"
#include "endpoint/core.hpp"

// NOLINTBEGIN(*-static-cast-downcast,*-no-int-to-ptr): verbs hands our own objects back to us
namespace verbcast::test {
namespace {

using detail::load;

FakeInfiniband* fake = nullptr;
const char* const port_gid = "fe80::a";
constexpr std::array<std::uint16_t, 3> pkeys{0xffff, 0x0001, 0x8001};

template <typename T>
T* make() {
  ++fake->live_objects;
  return new T{};
}

template <typename Made, typename T>
int destroy(T* object) {
  --fake->live_objects;
  delete static_cast<Made*>(object);
  return 0;
}

/// A channel whose descriptor is readable while it has something.
template <typename Base, typename Item>
struct Channel : Base {
  Channel() : Base{} { this->fd = eventfd(0, EFD_SEMAPHORE | EFD_NONBLOCK); }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() { close(this->fd); }

  void push(const Item& item) {
    items.push_back(item);
    eventfd_write(this->fd, 1);
  }
  std::optional<Item> pop() {
    if (eventfd_t one = 0; eventfd_read(this->fd, &one) != 0) return std::nullopt;
    const Item item = items.front();
    items.pop_front();
    return item;
  }

  std::deque<Item> items;
};
using CompletionChannel = Channel<ibv_comp_channel, ibv_cq*>;
using EventChannel = Channel<rdma_event_channel, rdma_cm_event>;

struct Descriptor {
  int fd = -1;
};
struct Context : ibv_context {
  Context() : ibv_context{} { fake->contexts.insert(this); }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { fake->contexts.erase(this); }

  Channel<Descriptor, ibv_async_event> events;
};

struct Cq : ibv_cq {
  void add(const ibv_wc& completion) {
    completions.push_back(completion);
    if (std::exchange(armed, false)) static_cast<CompletionChannel*>(channel)->push(this);
  }

  std::deque<ibv_wc> completions;
  bool armed = false;
};

struct Id : rdma_cm_id {
  Id() : rdma_cm_id{} {}

  std::uint16_t pkey = 0;
  int unacknowledged = 0;
};

std::string read_pieces(const std::vector<ibv_sge>& pieces) {
  std::string bytes;
  for (const ibv_sge& each : pieces)
    bytes.append(reinterpret_cast<const char*>(each.addr), each.length);
  return bytes;
}

FakeInfiniband::QueuePair& ours(ibv_qp* qp) { return *static_cast<FakeInfiniband::QueuePair*>(qp); }

}  // namespace

struct FakeVerbs {
  static ibv_device* device() {
    static ibv_device one = [] {
      ibv_device made{};
      std::string_view("mlx5_0").copy(made.name, sizeof made.name);
      return made;
    }();
    return &one;
  }

  static int poll_cq(ibv_cq* cq, int room, ibv_wc* out) {
    auto& completions = static_cast<Cq*>(cq)->completions;
    int count = 0;
    for (; count < room && !completions.empty(); completions.pop_front())
      out[count++] = completions.front();
    return count;
  }

  static int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** /*refused*/) {
    ++fake->doorbells;
    for (; request != nullptr; request = request->next) {
      const std::vector<ibv_sge> pieces(request->sg_list, request->sg_list + request->num_sge);
      const bool is_inline = (request->send_flags & IBV_SEND_INLINE) != 0;
      fake->posted.push_back({qp, *request, pieces, is_inline ? read_pieces(pieces) : ""});
    }
    if (fake->transmits_at_once) fake->transmit();
    return 0;
  }

  static ibv_context* open_device(ibv_device* which) {
    auto* const context = make<Context>();
    context->device = which;
    context->cmd_fd = -1;
    context->async_fd = context->events.fd;
    context->ops.poll_cq = poll_cq;
    context->ops.post_send = post_send;
    context->ops.post_recv = [](ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr**) {
      for (; request != nullptr; request = request->next) {
        ours(qp).buffers.emplace_back(request->wr_id, *request->sg_list);
      }
      return 0;
    };
    context->ops.req_notify_cq = [](ibv_cq* cq, int) {
      static_cast<Cq*>(cq)->armed = true;
      ++fake->armings;
      return 0;
    };
    return context;
  }

  static void add_device(detail::RdmaCore& table) {
    table.ibv_get_device_list = [](int* count) {
      static std::array<ibv_device*, 2> list{device(), nullptr};
      *count = fake->has_device ? 1 : 0;
      return list.data();
    };
    table.ibv_free_device_list = [](ibv_device**) {};
    table.ibv_open_device = open_device;
    table.ibv_close_device = destroy<Context>;
    table.ibv_get_async_event = [](ibv_context* context, ibv_async_event* result) {
      const auto event = static_cast<Context*>(context)->events.pop();
      *result = event.value_or(ibv_async_event{});
      return event ? 0 : -1;
    };
    table.ibv_ack_async_event = [](ibv_async_event*) {};
    table.ibv_query_device = [](ibv_context*, ibv_device_attr* limits) {
      limits->phys_port_cnt = 1;
      limits->max_mcast_grp = 1024;
      return 0;
    };
    table.ibv_query_port = [](ibv_context*, std::uint8_t, _compat_ibv_port_attr* result) {
      auto& port = *reinterpret_cast<ibv_port_attr*>(result);
      port.state = IBV_PORT_ACTIVE;
      port.active_mtu = IBV_MTU_2048;
      port.link_layer = IBV_LINK_LAYER_INFINIBAND;
      port.lid = fake->lid;
      port.gid_tbl_len = 1;
      port.pkey_tbl_len = pkeys.size();
      port.active_width = 2;
      port.active_speed = 32;
      return 0;
    };
    table._ibv_query_gid_table = [](ibv_context*, ibv_gid_entry* entries, size_t, std::uint32_t,
                                    size_t) {
      *entries = {std::bit_cast<ibv_gid>(gid(port_gid)), 0, 1, IBV_GID_TYPE_IB, 0};
      return ssize_t{1};
    };
    table.ibv_query_pkey = [](ibv_context*, std::uint8_t, int index, __be16* pkey) {
      *pkey = detail::big_endian(pkeys.at(static_cast<std::size_t>(index)));
      return 0;
    };
    table.ibv_alloc_pd = [](ibv_context* context) {
      auto* const pd = make<ibv_pd>();
      pd->context = context;
      return pd;
    };
    table.ibv_dealloc_pd = destroy<ibv_pd>;
    table.ibv_reg_mr = [](ibv_pd*, void*, size_t, int) { return make<ibv_mr>(); };
    table.ibv_dereg_mr = destroy<ibv_mr>;
  }

  static void add_completions(detail::RdmaCore& table) {
    table.ibv_create_comp_channel = [](ibv_context*) -> ibv_comp_channel* {
      return make<CompletionChannel>();
    };
    table.ibv_destroy_comp_channel = destroy<CompletionChannel>;
    table.ibv_create_cq = [](ibv_context* context, int, void*, ibv_comp_channel* channel,
                             int) -> ibv_cq* {
      auto* const cq = make<Cq>();
      cq->context = context;
      cq->channel = channel;
      return cq;
    };
    table.ibv_destroy_cq = destroy<Cq>;
    table.ibv_get_cq_event = [](ibv_comp_channel* channel, ibv_cq** cq, void**) {
      *cq = static_cast<CompletionChannel*>(channel)->pop().value_or(nullptr);
      return *cq != nullptr ? 0 : -1;
    };
    table.ibv_ack_cq_events = [](ibv_cq*, unsigned) {};
  }

  static void add_queue_pairs(detail::RdmaCore& table) {
    table.ibv_create_qp = [](ibv_pd* pd, ibv_qp_init_attr* init) -> ibv_qp* {
      if (init->cap.max_inline_data > 64) return nullptr;
      ibv_qp& qp = fake->qps.emplace_back();
      qp.context = pd->context;
      qp.send_cq = init->send_cq;
      qp.recv_cq = init->recv_cq;
      qp.qp_type = init->qp_type;
      qp.qp_num = static_cast<std::uint32_t>(100 + fake->qps.size());
      return &qp;
    };
    table.ibv_modify_qp = [](ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
      ibv_qp_attr& now = ours(qp).attributes;
      if ((mask & IBV_QP_PORT) != 0) now = *attributes;
      if ((mask & IBV_QP_QKEY) != 0) now.qkey = attributes->qkey;
      now.qp_state = attributes->qp_state;
      if (now.qp_state == IBV_QPS_RESET) ours(qp).buffers.clear();
      return 0;
    };
    table.ibv_query_qp = [](ibv_qp* qp, ibv_qp_attr* attributes, int, ibv_qp_init_attr*) {
      *attributes = ours(qp).attributes;
      return 0;
    };
    table.ibv_destroy_qp = [](ibv_qp* qp) {
      EXPECT_TRUE(ours(qp).attached.empty()) << "an attached queue pair cannot be destroyed";
      fake->qps.remove_if([qp](const ibv_qp& each) { return &each == qp; });
      return 0;
    };
    table.ibv_create_ah = [](ibv_pd*, ibv_ah_attr* path) -> ibv_ah* {
      fake->handles.emplace_back().path = *path;
      return &fake->handles.back();
    };
    table.ibv_destroy_ah = [](ibv_ah* handle) {
      for (const auto& each : fake->posted)
        EXPECT_NE(each.request.wr.ud.ah, handle) << "still in use";
      fake->handles.remove_if([handle](const ibv_ah& each) { return &each == handle; });
      return 0;
    };
    table.ibv_attach_mcast = [](ibv_qp* qp, const ibv_gid* mgid, std::uint16_t mlid) {
      ours(qp).attached.emplace(load<Gid>(mgid), mlid);
      return 0;
    };
    table.ibv_detach_mcast = [](ibv_qp* qp, const ibv_gid* mgid, std::uint16_t mlid) {
      EXPECT_EQ(ours(qp).attached.erase({load<Gid>(mgid), mlid}), 1U);
      return 0;
    };
  }
};

struct FakeCm {
  // The kernel's rule, written apart from the library's.
  static Gid map_address(const Id& id, const sockaddr* address) {
    if (address->sa_family == AF_IB) return std::bit_cast<Gid>(load<sockaddr_ib>(address).sib_addr);
    const bool ipv4 = address->sa_family == AF_INET;
    Gid mgid = ipv4 ? IpAddress::from_ipv4(ntohl(load<sockaddr_in>(address).sin_addr.s_addr)).gid
                    : std::bit_cast<Gid>(load<sockaddr_in6>(address).sin6_addr);
    if (mgid == Gid{})
      return gid(("ff12:a01b:fe80::" + std::to_string(fake->mlids_.size() + 1)).c_str());
    if (ipv4) detail::store_big(&mgid.bytes[8], std::uint64_t{IpAddress{mgid}.ipv4() & 0x0fffffff});
    detail::store_big(mgid.bytes.data(), 0xff120000U | (ipv4 ? 0x4000U : 0x6000U) |
                                             (id.ps == RDMA_PS_UDP ? 0x01U : 0x1bU));
    detail::store_big(&mgid.bytes[4], id.pkey);
    return mgid;
  }

  static void answer(FakeInfiniband::Join& join, int error) {
    if (join.send_only && !fake->sa_has_send_only) error = EINVAL;
    rdma_cm_event event{};
    event.id = join.id;
    event.event = error == 0 ? RDMA_CM_EVENT_MULTICAST_JOIN : RDMA_CM_EVENT_MULTICAST_ERROR;
    event.status = -error;
    const auto next_mlid = static_cast<std::uint16_t>(0xc000 + fake->mlids_.size());
    ibv_ah_attr& path = event.param.ud.ah_attr;
    path = {.grh = {std::bit_cast<ibv_gid>(join.mgid), 0, 0, 0, 0x20},
            .dlid = fake->mlids_.try_emplace(join.mgid, next_mlid).first->second,
            .sl = 3,
            .src_path_bits = 0,
            .static_rate = 0,
            .is_global = 1,
            .port_num = 1};
    event.param.ud.qkey = join.id->ps == RDMA_PS_UDP ? RDMA_UDP_QKEY : 0xb1b;
    static_cast<EventChannel*>(join.id->channel)->push(event);
    join.answered = true;
  }

  static int leave(rdma_cm_id* id, sockaddr* /*address*/) {
    EXPECT_EQ(static_cast<Id*>(id)->unacknowledged, 0) << "librdmacm would block for ever";
    const auto join = std::ranges::find(fake->joins, id, &FakeInfiniband::Join::id);
    fake->leaves.emplace_back(join->send_only ? "send-only" : "full");
    fake->joins.erase(join);
    auto& channel = *static_cast<EventChannel*>(id->channel);
    for (std::size_t left = channel.items.size(); left > 0; --left) {
      if (const auto event = channel.pop(); event && event->id != id) channel.push(*event);
    }
    return 0;
  }

  static void add_to(detail::RdmaCore& table) {
    table.rdma_create_event_channel = []() -> rdma_event_channel* { return make<EventChannel>(); };
    table.rdma_destroy_event_channel = [](rdma_event_channel* channel) {
      destroy<EventChannel>(channel);
    };
    table.rdma_create_id = [](rdma_event_channel* channel, rdma_cm_id** id, void* context,
                              rdma_port_space space) {
      *id = make<Id>();
      (*id)->channel = channel;
      (*id)->context = context;
      (*id)->ps = space;
      return 0;
    };
    table.rdma_destroy_id = destroy<Id>;
    table.rdma_bind_addr = [](rdma_cm_id* id, sockaddr* address) {
      const bool child = ntohl(load<sockaddr_in>(address).sin_addr.s_addr) == 0x0a030001;
      static_cast<Id*>(id)->pkey = child ? 0x8001 : 0xffff;
      return 0;
    };
    table.rdma_join_multicast_ex = [](rdma_cm_id* id, rdma_cm_join_mc_attr_ex* request, void*) {
      fake->joins.push_back({id, request->addr->sa_family,
                             request->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
                             map_address(*static_cast<Id*>(id), request->addr)});
      if (fake->sa_answers_at_once) fake->answer_joins();
      return 0;
    };
    table.rdma_leave_multicast = leave;
    table.rdma_get_cm_event = [](rdma_event_channel* channel, rdma_cm_event** result) {
      const auto event = static_cast<EventChannel*>(channel)->pop();
      if (!event) return -1;
      ++static_cast<Id*>(event->id)->unacknowledged;
      *result = new rdma_cm_event(*event);
      return 0;
    };
    table.rdma_ack_cm_event = [](rdma_cm_event* event) {
      --static_cast<Id*>(event->id)->unacknowledged;
      delete event;
      return 0;
    };
  }
};

FakeInfiniband::FakeInfiniband() {
  fake = this;
  sa.open_error = EACCES;
  FakeVerbs::add_device(table_);
  FakeVerbs::add_completions(table_);
  FakeVerbs::add_queue_pairs(table_);
  FakeCm::add_to(table_);
  detail::replace_rdma_core(&table_);
}

FakeInfiniband::~FakeInfiniband() {
  EXPECT_EQ(live_objects + joins.size() + qps.size() + handles.size(), 0U) << "something leaked";
  detail::replace_rdma_core(nullptr);
}

Endpoint FakeInfiniband::open(EndpointOptions options, bool data_path) {
  std::vector netdevs{ipoib("ib0", 5, "10.2.0.1/24", gid(port_gid), 0xffff),
                      ipoib("ib0.8001", 6, "10.3.0.1/24", gid(port_gid), 0x8001)};
  if (!fake->has_ipoib) netdevs.clear();
  const detail::Topology host(netdevs, detail::read_all_ports());
  if (options.interface.empty()) options.interface = "ib0";
  options.progress = Progress::manual;
  options.answer_pings = fake->answer_pings;
  detail::Settings settings = detail::settle(options, host);
  settings.fabric.data_path = data_path;
  return detail::Access::make_endpoint(std::make_shared<detail::Core>(std::move(settings)));
}

void FakeInfiniband::answer_joins(int error) {
  for (Join& join : joins) {
    if (!join.answered) FakeCm::answer(join, error);
  }
}

void FakeInfiniband::reset_port() {
  for (Join& join : joins) FakeCm::answer(join, ENETRESET);
}

void FakeInfiniband::remove_device() {
  has_device = false;
  for (ibv_context* const context : contexts)
    static_cast<Context*>(context)->events.push(
        {.element = {}, .event_type = IBV_EVENT_DEVICE_FATAL});
}

void FakeInfiniband::transmit(ibv_wc_status status) {
  for (; !posted.empty(); posted.pop_front()) {
    const auto& [from, request, pieces, inlined] = posted.front();
    const ibv_ah_attr& path = static_cast<Handle*>(request.wr.ud.ah)->path;
    const auto destination =
        path.is_global != 0 ? std::optional(load<Gid>(&path.grh.dgid)) : std::nullopt;
    for (QueuePair& to : qps) {
      const bool addressed = to.attached.contains({destination.value_or(Gid{}), path.dlid}) ||
                             (path.dlid == lid && to.qp_num == request.wr.ud.remote_qpn);
      if (status != IBV_WC_SUCCESS || !addressed || to.attributes.qkey != request.wr.ud.remote_qkey)
        continue;
      deliver(
          to, destination, {gid(port_gid), Qpn{from->qp_num}, lid},
          inlined.empty() ? read_pieces(pieces) : inlined,
          request.opcode == IBV_WR_SEND_WITH_IMM ? std::optional(request.imm_data) : std::nullopt);
    }
    if (status != IBV_WC_SUCCESS) ours(from).attributes.qp_state = IBV_QPS_SQE;
    if ((request.send_flags & IBV_SEND_SIGNALED) == 0 && status == IBV_WC_SUCCESS) continue;
    ibv_wc completion{};
    completion.wr_id = request.wr_id;
    completion.status = status;
    static_cast<Cq*>(from->send_cq)->add(completion);
  }
}

void FakeInfiniband::deliver(QueuePair& qp, const std::optional<Gid>& destination,
                             const Peer& source, const std::string& payload,
                             std::optional<__be32> immediate) {
  if (qp.attributes.qp_state != IBV_QPS_RTS || qp.buffers.empty()) return;
  const auto [id, buffer] = qp.buffers.front();
  qp.buffers.pop_front();
  ibv_wc completion{};
  completion.wr_id = id;
  completion.byte_len = static_cast<std::uint32_t>(sizeof(ibv_grh) + payload.size());
  completion.src_qp = static_cast<std::uint32_t>(source.qpn);
  completion.slid = source.lid;
  completion.imm_data = immediate.value_or(0);
  completion.wc_flags =
      (destination ? unsigned{IBV_WC_GRH} : 0U) | (immediate ? unsigned{IBV_WC_WITH_IMM} : 0U);
  if (completion.byte_len > buffer.length) {
    completion.status = IBV_WC_LOC_LEN_ERR;
    qp.attributes.qp_state = IBV_QPS_ERR;
  } else {
    auto* const grh = reinterpret_cast<ibv_grh*>(buffer.addr);
    grh->sgid = std::bit_cast<ibv_gid>(source.gid);
    grh->dgid = std::bit_cast<ibv_gid>(destination.value_or(gid("ff12::dead")));
    payload.copy(reinterpret_cast<char*>(grh + 1), payload.size());
  }
  static_cast<Cq*>(qp.recv_cq)->add(completion);
}

}  // namespace verbcast::test
// NOLINTEND(*-static-cast-downcast,*-no-int-to-ptr)
