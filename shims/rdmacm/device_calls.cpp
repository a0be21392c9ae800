// libibverbs: listing, opening and querying devices.
#include <algorithm>
#include <climits>
#include <cstring>

#include <verbcast/verbcast.hpp>

#include "context.hpp"

namespace standin {
namespace {

Device& port_of(ibv_context* context, std::uint32_t port) {
  Device& device = Context::of(context).device;
  require(port == the_port);
  return device;
}

// Programs list the devices, fork, and open one in each child.
Device& listed(ibv_device* handle) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-static-cast-downcast): we made every handle
  auto& device = static_cast<Device&>(given(handle));
  if (!device.inherited()) return device;
  const std::vector<Device*> devices = current_devices();
  const auto same = std::ranges::find(devices, device.index(), &Device::index);
  require(same != devices.end(), ENODEV);
  return **same;
}

// The caller's structure may be older or newer than ours.
template <typename Attributes>
void copy_out(const Attributes& ours, void* theirs, std::size_t size) {
  require(theirs != nullptr);
  std::memset(theirs, 0, size);
  std::memcpy(theirs, &ours, std::min(size, sizeof ours));
}

int describe_port(ibv_context* context, std::uint8_t port, ibv_port_attr* out, std::size_t size) {
  return zero_or_errno([&] {
    const Device& device = port_of(context, port);
    current_devices();
    // verbs.h has no names for these.
    constexpr std::uint8_t one_lane = 1;
    constexpr std::uint8_t slowest = 1;
    constexpr std::uint8_t disabled = 3;
    constexpr std::uint8_t link_up = 5;
    ibv_port_attr attributes{};
    attributes.state = device.active() ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
    attributes.phys_state = device.active() ? link_up : disabled;
    attributes.max_mtu = IBV_MTU_4096;
    attributes.active_mtu = device.mtu();
    attributes.max_msg_sz = limits::message_bytes;
    attributes.gid_tbl_len = limits::gids;
    attributes.pkey_tbl_len = 1;
    attributes.port_cap_flags = IBV_PORT_IP_BASED_GIDS;
    attributes.max_vl_num = 1;
    attributes.active_width = one_lane;
    attributes.active_speed = slowest;
    attributes.link_layer = IBV_LINK_LAYER_ETHERNET;
    attributes.flags = IBV_QPF_GRH_REQUIRED;
    copy_out(attributes, out, size);
  });
}

ibv_gid_entry gid_entry(const Device& device, unsigned index, const IpAddress& address) {
  return {gid_of(address), index, the_port, IBV_GID_TYPE_ROCE_V2, device.index()};
}

int describe_device(ibv_context* context, const ibv_query_device_ex_input* /*input*/,
                    ibv_device_attr_ex* out, std::size_t size) {
  ibv_device_attr_ex attributes{};
  attributes.phys_port_cnt_ex = 1;
  if (const int error = ibv_query_device(context, &attributes.orig_attr)) return error;
  attributes.device_cap_flags_ex = attributes.orig_attr.device_cap_flags;
  return zero_or_errno([&] { copy_out(attributes, out, size); });
}

}  // namespace

void offer_queries(verbs_context& tables) noexcept {
  tables.query_port = describe_port;
  tables.query_device_ex = describe_device;
}

}  // namespace standin

using namespace standin;

ibv_device** ibv_get_device_list(int* num_devices) {
  if (num_devices != nullptr) *num_devices = 0;
  return object_or_null([&] {
    const std::vector<Device*> devices = current_devices();
    auto* const list = new ibv_device* [devices.size() + 1] {};
    std::ranges::copy(devices, list);
    if (num_devices != nullptr) *num_devices = static_cast<int>(devices.size());
    return list;
  });
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) {
  return object_or_null([&] { return &given(device).name[0]; });
}

__be64 ibv_get_device_guid(ibv_device* device) {
  __be64 guid = 0;
  zero_or_errno([&] { guid = listed(device).guid(); });
  return guid;
}

int ibv_get_device_index(ibv_device* device) {
  int index = -1;
  zero_or_errno([&] { index = static_cast<int>(listed(device).index()); });
  return index;
}

ibv_context* ibv_open_device(ibv_device* device) {
  return object_or_null([&] { return &(new Context(listed(device)))->context; });
}

int ibv_close_device(ibv_context* context) {
  return zero_or_minus_one([&] { delete &Context::of(context); });
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  return zero_or_errno([&] {
    const Device& device = Context::of(context).device;
    ibv_device_attr& out = given(device_attr) = {};
    std::string_view(verbcast::version()).copy(out.fw_ver, sizeof out.fw_ver - 1);
    out.vendor_id = 0xffffff;  // Nobody's, as for Soft-RoCE.
    out.node_guid = out.sys_image_guid = device.guid();
    out.device_cap_flags = IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_CURR_QP_STATE_MOD |
                           IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_UD_AV_PORT_ENFORCE;
    out.max_mr_size = UINT64_MAX;
    out.page_size_cap = ~std::uint64_t{0xfff};
    out.max_qp_wr = limits::work_requests;
    out.max_sge = limits::scatter_entries;
    out.max_cqe = limits::completions;
    out.max_mcast_grp = limits::groups;
    // Only memory and descriptors limit these. Programs size tables by them, so they are modest.
    out.max_qp = out.max_cq = out.max_mcast_qp_attach = 1 << 14;
    out.max_pd = out.max_mr = out.max_ah = out.max_total_mcast_qp_attach = 1 << 20;
    out.max_pkeys = 1;
    out.phys_port_cnt = 1;
  });
}

// For programs built before the structure had grown.
int ibv_query_port(ibv_context* context, uint8_t port_num, _compat_ibv_port_attr* port_attr) {
  return describe_port(context, port_num, reinterpret_cast<ibv_port_attr*>(port_attr),
                       offsetof(ibv_port_attr, port_cap_flags2));
}

int ibv_query_gid(ibv_context* context, uint8_t port_num, int index, ibv_gid* gid) {
  return zero_or_minus_one([&] {
    const auto entry = static_cast<unsigned>(index);
    require(entry < limits::gids);
    given(gid) = gid_of(port_of(context, port_num).gid(entry).value_or(IpAddress{}));
  });
}

int ibv_query_gid_type(ibv_context* context, uint8_t port_num, unsigned index, int* type) {
  return zero_or_minus_one([&] {
    constexpr int roce_v2 = 1;  // As sysfs numbers the types, unlike ibv_gid_type.
    port_of(context, port_num);
    require(index < limits::gids);
    given(type) = roce_v2;
  });
}

int _ibv_query_gid_ex(ibv_context* context, uint32_t port_num, uint32_t gid_index,
                      ibv_gid_entry* entry, uint32_t flags, size_t entry_size) {
  return zero_or_errno([&] {
    const Device& device = port_of(context, port_num);
    require(flags == 0 && gid_index < limits::gids);
    const std::optional<IpAddress> address = device.gid(gid_index);
    if (!address) fail(ENODATA);
    copy_out(gid_entry(device, gid_index, *address), entry, entry_size);
  });
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t max_entries,
                             uint32_t flags, size_t entry_size) {
  std::size_t count = 0;
  const int error = zero_or_errno([&] {
    const Device& device = Context::of(context).device;
    auto* const table = reinterpret_cast<std::byte*>(&given(entries));
    require(flags == 0);
    for (unsigned index = 0; index < limits::gids; ++index) {
      const std::optional<IpAddress> address = device.gid(index);
      if (!address) continue;
      require(count < max_entries);
      copy_out(gid_entry(device, index, *address), table + (count++ * entry_size), entry_size);
    }
  });
  return error != 0 ? -error : static_cast<ssize_t>(count);
}

int ibv_query_pkey(ibv_context* context, uint8_t port_num, int index, __be16* pkey) {
  return zero_or_minus_one([&] {
    port_of(context, port_num);
    require(index == 0);
    given(pkey) = the_pkey;
  });
}

int ibv_get_pkey_index(ibv_context* context, uint8_t port_num, __be16 pkey) {
  return zero_or_minus_one([&] {
    port_of(context, port_num);
    require(pkey == the_pkey, ENOENT);
  });
}

// No page is pinned, so fork() needs no preparing.
int ibv_fork_init() { return 0; }
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }
