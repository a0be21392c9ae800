#include "discovery/rdma_ports.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <span>

#include "base/bytes.hpp"
#include "base/errors.hpp"
#include "base/mgid.hpp"
#include "base/sysfs.hpp"

namespace verbcast::detail {
namespace {

class DeviceList {
 public:
  DeviceList() : list_(have_rdma_core() ? rdma().ibv_get_device_list(&count_) : nullptr) {}

  [[nodiscard]] std::span<ibv_device* const> devices() const noexcept {
    return {list_.get(), list_ ? static_cast<std::size_t>(count_) : 0};
  }

 private:
  int count_ = 0;
  RdmaHandle<ibv_device*, &RdmaCore::ibv_free_device_list> list_;
};

std::uint32_t rate_mbps(const ibv_port_attr& attributes, const std::filesystem::path& folder) {
  // NDR is the most that the field can say. sysfs knows what is faster: "800 Gb/sec (4X XDR)".
  constexpr std::uint8_t ndr = 128;
  if (attributes.active_speed == ndr) {
    if (const auto gbps = std::strtoul(first_line(folder / "rate").c_str(), nullptr, 10))
      return static_cast<std::uint32_t>(1000 * gbps);
  }
  // Both fields have one bit set. The speeds are SDR, DDR, QDR, FDR10, FDR, EDR, HDR and NDR.
  constexpr std::array<std::uint32_t, 9> lanes{1, 4, 8, 12, 2};
  constexpr std::array<std::uint32_t, 9> per_lane{2'500,  5'000,  10'000, 10'000,
                                                  14'000, 25'000, 50'000, 100'000};
  return lanes[static_cast<std::size_t>(std::countr_zero(attributes.active_width))] *
         per_lane[static_cast<std::size_t>(std::countr_zero(attributes.active_speed))];
}

LinkType link_type(const ibv_context& device, const ibv_port_attr& attributes,
                   std::span<const GidEntry> gids) noexcept {
  if (device.device->transport_type == IBV_TRANSPORT_IWARP) return LinkType::iwarp;
  if (attributes.link_layer != IBV_LINK_LAYER_ETHERNET) return LinkType::infiniband;
  return gids.empty() || std::ranges::any_of(gids, &GidEntry::roce_v2) ? LinkType::roce_v2
                                                                       : LinkType::roce_v1;
}

std::vector<GidEntry> read_gids(ibv_context& device, std::uint8_t port, std::size_t capacity) {
  std::vector<ibv_gid_entry> table(capacity);
  const ssize_t count =
      rdma()._ibv_query_gid_table(&device, table.data(), table.size(), 0, sizeof(ibv_gid_entry));
  table.resize(count > 0 ? static_cast<std::size_t>(count) : 0);
  std::vector<GidEntry> gids;
  for (const ibv_gid_entry& entry : table) {
    if (entry.port_num != port) continue;
    gids.push_back({load<Gid>(&entry.gid), entry.gid_index, entry.ndev_ifindex,
                    entry.gid_type == IBV_GID_TYPE_ROCE_V2});
  }
  return gids;
}

bool is_full_member(PKey pkey) noexcept {
  return pkey == as_full_member(pkey) && !same_partition(pkey, PKey{});
}

// On mlx5 each of the 128 entries costs a command to the firmware.
std::vector<PKey> read_pkeys(ibv_context& device, std::uint8_t port, int count,
                             std::optional<PKey> partition) {
  std::vector<PKey> pkeys;
  __be16 entry = 0;
  for (int index = 0; index < count && rdma().ibv_query_pkey(&device, port, index, &entry) == 0;
       ++index) {
    const PKey pkey = pkeys.emplace_back(PKey{big_endian<std::uint16_t>(entry)});
    if (is_full_member(pkey) && same_partition(pkey, partition.value_or(pkey))) break;
  }
  return pkeys;
}

// Two limited members of a partition cannot hear each other.
PKey default_pkey_in(std::span<const PKey> pkeys) noexcept {
  const auto full = std::ranges::find_if(pkeys, is_full_member);
  if (full != pkeys.end()) return *full;
  return pkeys.empty() ? default_pkey : pkeys.front();
}

}  // namespace

DeviceContext open_device(std::string_view name) {
  const DeviceList list;
  for (ibv_device* const device : list.devices()) {
    if (name != std::string_view(device->name)) continue;
    if (DeviceContext context{rdma().ibv_open_device(device)}) return context;
    throw errno_error(fmt::format("open the RDMA device {}", name));
  }
  throw make_error(Status::network_down, "the RDMA device {} is gone", name);
}

ibv_port_attr query_port(ibv_context& device, std::uint8_t port) noexcept {
  ibv_port_attr attributes{};
  rdma().ibv_query_port(&device, port, reinterpret_cast<_compat_ibv_port_attr*>(&attributes));
  return attributes;
}

std::filesystem::path folder_of(const ibv_context& device, std::uint8_t port) {
  return std::filesystem::path(device.device->ibdev_path) / "ports" / std::to_string(port);
}

std::vector<PortTables> read_ports(ibv_context& device, std::optional<PKey> partition) {
  ibv_device_attr limits{};
  if (rdma().ibv_query_device(&device, &limits) != 0) return {};

  // The GID table is read for a whole device, into room for all of its ports.
  std::vector<ibv_port_attr> attributes(limits.phys_port_cnt);
  std::size_t gid_capacity = 0;
  for (std::uint8_t i = 0; i < limits.phys_port_cnt; ++i) {
    attributes[i] = query_port(device, i + 1);
    gid_capacity += static_cast<std::size_t>(attributes[i].gid_tbl_len);
  }

  std::vector<PortTables> ports;
  for (const ibv_port_attr& port : attributes) {
    const auto number = static_cast<std::uint8_t>(ports.size() + 1);
    auto gids = read_gids(device, number, gid_capacity);
    auto pkeys = read_pkeys(device, number, port.pkey_tbl_len, partition);
    RdmaPort description{
        .device = device.device->name,
        .port = number,
        .link = link_type(device, port, gids),
        .active = port.state == IBV_PORT_ACTIVE,
        .pkey = default_pkey_in(pkeys),
        .gid = gids.empty() ? Gid{} : gids.front().gid,
        .lid = port.lid,
        .mtu = 128U << port.active_mtu,
        .rate_mbps = rate_mbps(port, folder_of(device, number)),
        .max_groups = static_cast<std::uint32_t>(limits.max_mcast_grp),
        .max_attachments_per_group = static_cast<std::uint32_t>(limits.max_mcast_qp_attach),
        .max_attachments = static_cast<std::uint32_t>(limits.max_total_mcast_qp_attach),
        .max_queue_depth = static_cast<std::uint32_t>(std::min(limits.max_qp_wr, limits.max_cqe)),
    };
    ports.push_back({std::move(description), std::move(gids), std::move(pkeys)});
  }
  return ports;
}

std::vector<PortTables> search_ports(const PortSearch& search) {
  const DeviceList list;
  std::vector devices(list.devices().begin(), list.devices().end());
  // Others, such as EFA and usNIC, have neither InfiniBand's groups nor Ethernet's.
  std::erase_if(devices, [](const ibv_device* each) {
    return each->transport_type != IBV_TRANSPORT_IB && each->transport_type != IBV_TRANSPORT_IWARP;
  });
  std::ranges::stable_partition(devices, [&](const ibv_device* each) {
    return std::ranges::count(search.likely_devices, std::string_view(each->name)) > 0;
  });
  std::vector<PortTables> ports;
  for (ibv_device* const device : devices) {
    if (const DeviceContext context{rdma().ibv_open_device(device)})
      std::ranges::move(read_ports(*context, search.partition), std::back_inserter(ports));
    if (search.is_over && search.is_over(ports)) break;
  }
  return ports;
}

}  // namespace verbcast::detail
