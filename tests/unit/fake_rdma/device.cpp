// The fake's device: its tables, its memory regions and its address handles.
#include <fstream>

#include "base/bytes.hpp"
#include "unit/fake_rdma/objects.hpp"

// NOLINTBEGIN(*-static-cast-downcast): verbs hands our own objects back to us
namespace verbcast::test {
namespace fake_rdma {
namespace {

ibv_device** get_device_list(int* count) {
  *count = fake->has_device ? 1 : 0;
  return new ibv_device*[2]{&fake->device, nullptr};
}

ibv_context* open_device(ibv_device* which) {
  auto* const context = make<Context>();
  context->device = which;
  context->cmd_fd = -1;
  context->async_fd = context->events.fd;
  context->num_comp_vectors = 4;
  offer_data_path(context->ops);
  return context;
}

int get_async_event(ibv_context* context, ibv_async_event* result) {
  const auto event = static_cast<Context*>(context)->events.pop();
  *result = event.value_or(ibv_async_event{});
  return event ? 0 : -1;
}

int query_device(ibv_context* /*context*/, ibv_device_attr* limits) {
  limits->phys_port_cnt = 1;
  limits->max_mcast_grp = fake->profile.max_groups;
  limits->max_mcast_qp_attach = fake->profile.max_on_a_group;
  limits->max_qp_wr = fake->profile.max_queue_depth;
  limits->max_cqe = 1 << 20;
  return 0;
}

int query_port(ibv_context* /*context*/, std::uint8_t /*port*/, _compat_ibv_port_attr* result) {
  // Four lanes of FDR, EDR, or NDR and beyond.
  const std::map<std::uint32_t, std::uint8_t> speeds{{56, 16}, {100, 32}, {400, 128}, {800, 128}};
  auto& port = *reinterpret_cast<ibv_port_attr*>(result);
  port.state = IBV_PORT_ACTIVE;
  port.active_mtu = static_cast<ibv_mtu>(std::countr_zero(fake->mtu) - 7);
  port.link_layer = fake->profile.infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
  port.lid = fake->profile.infiniband ? fake->lid : 0;
  port.gid_tbl_len = 32;
  port.pkey_tbl_len = fake->profile.pkey_slots;
  port.active_width = 2;
  port.active_speed = speeds.at(fake->rate_gbps);
  std::ofstream(fake->sysfs / "ports/1/rate") << fake->rate_gbps << " Gb/sec (4X)\n";
  return 0;
}

ssize_t query_gid_table(ibv_context* /*context*/, ibv_gid_entry* entries, size_t /*room*/,
                        std::uint32_t /*flags*/, size_t /*entry_size*/) {
  return std::ranges::copy(fake->gids(), entries).out - entries;
}

int query_pkey(ibv_context* /*context*/, std::uint8_t /*port*/, int index, __be16* pkey) {
  ++fake->pkey_queries;
  const auto slot = static_cast<std::size_t>(index);
  *pkey = slot < fake->pkeys.size() ? detail::big_endian(fake->pkeys[slot]) : __be16{0};
  return 0;
}

ibv_pd* alloc_pd(ibv_context* context) {
  auto* const pd = make<ibv_pd>();
  pd->context = context;
  return pd;
}

ibv_mr* reg_mr(ibv_pd* pd, void* start, size_t size, int /*access*/) {
  static std::uint32_t last_key = 0;
  auto* const region = make<ibv_mr>();
  *region = {pd->context, pd, start, size, 0, ++last_key, 0};
  fake->regions.insert(region);
  return region;
}

int dereg_mr(ibv_mr* region) {
  fake->regions.erase(region);
  return destroy<ibv_mr>(region);
}

ibv_ah* create_ah(ibv_pd* /*pd*/, ibv_ah_attr* path) {
  const auto destination = detail::load<IpAddress>(&path->grh.dgid);
  const bool roce = !fake->profile.infiniband;
  if (path->port_num != 1 || (roce ? path->is_global == 0 : path->dlid == 0) ||
      (path->is_global != 0 && path->grh.sgid_index >= fake->gids().size()))
    return refuse(EINVAL);
  const std::uint64_t mac = roce && !destination.is_multicast() ? fake->mac_of(destination.gid) : 1;
  if (mac == 0) return refuse(ETIMEDOUT);
  FakeRdma::Handle& handle = fake->handles.emplace_back();
  handle.path = *path;
  handle.mac = mac;
  return &handle;
}

int destroy_ah(ibv_ah* handle) {
  for (const auto& each : fake->posted) EXPECT_NE(each.request.wr.ud.ah, handle) << "still in use";
  fake->handles.remove_if([handle](const ibv_ah& each) { return &each == handle; });
  return 0;
}

}  // namespace

void offer_device(detail::RdmaCore& table) {
  table.ibv_get_device_list = locked<get_device_list>;
  table.ibv_free_device_list = [](ibv_device** list) { delete[] list; };
  table.ibv_open_device = locked<open_device>;
  table.ibv_close_device = locked<destroy<Context, ibv_context>>;
  table.ibv_get_async_event = locked<get_async_event>;
  table.ibv_ack_async_event = [](ibv_async_event*) {};
  table.ibv_query_device = locked<query_device>;
  table.ibv_query_port = locked<query_port>;
  table._ibv_query_gid_table = locked<query_gid_table>;
  table.ibv_query_pkey = locked<query_pkey>;
  table.ibv_alloc_pd = locked<alloc_pd>;
  table.ibv_dealloc_pd = locked<destroy<ibv_pd, ibv_pd>>;
  table.ibv_reg_mr = locked<reg_mr>;
  table.ibv_dereg_mr = locked<dereg_mr>;
  table.ibv_create_ah = locked<create_ah>;
  table.ibv_destroy_ah = locked<destroy_ah>;
}

}  // namespace fake_rdma

FakeRdma::FakeRdma(const DeviceProfile& kind, std::vector<detail::Netdev> interfaces,
                   std::filesystem::path folder)
    : profile(kind),
      netdevs(std::move(interfaces)),
      sysfs(std::move(folder)),
      port_gid(IpAddress::parse("fe80::a").value().gid) {
  fake_rdma::fake = this;
  std::string_view(profile.name).copy(device.name, sizeof device.name - 1);
  sysfs.native().copy(device.ibdev_path, sizeof device.ibdev_path - 1);
  create_directories(sysfs / "ports/1/hw_counters");
  if (profile.no_buffer_counter != nullptr)
    std::ofstream(sysfs / "ports/1/hw_counters" / profile.no_buffer_counter) << "1000\n";
  fake_rdma::offer_device(table_);
  fake_rdma::offer_queues(table_);
  fake_rdma::offer_connection_manager(table_);
  detail::replace_rdma_core(&table_);
}

FakeRdma::~FakeRdma() {
  EXPECT_EQ(live_objects + joins.size() + qps.size() + handles.size(), 0U) << "something leaked";
  detail::replace_rdma_core(nullptr);
}

// Each address has an entry of RoCE v1, and then one of v2.
std::vector<ibv_gid_entry> FakeRdma::gids() const {
  if (profile.infiniband) return {{std::bit_cast<ibv_gid>(port_gid), 0, 1, IBV_GID_TYPE_IB, 0}};
  std::vector<ibv_gid_entry> table;
  for (const detail::Netdev& netdev : netdevs) {
    for (const Prefix& each : netdev.interface.addresses) {
      for (const auto type : {IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2}) {
        table.push_back({std::bit_cast<ibv_gid>(each.address),
                         static_cast<std::uint32_t>(table.size()), 1, type,
                         netdev.interface.index});
      }
    }
  }
  return table;
}

void FakeRdma::raise(ibv_event_type type) {
  for (ibv_context* const context : contexts)
    static_cast<fake_rdma::Context*>(context)->events.push({.element = {}, .event_type = type});
}

void FakeRdma::remove_device() {
  has_device = false;
  raise(IBV_EVENT_DEVICE_FATAL);
}

void FakeRdma::count_missing_buffer() {
  if (profile.no_buffer_counter == nullptr) return;
  std::fstream(sysfs / "ports/1/hw_counters" / profile.no_buffer_counter)
      << 1000 + ++missing_buffers_ << '\n';
}

}  // namespace verbcast::test
// NOLINTEND(*-static-cast-downcast)
