// Listing and querying devices.
#include <net/if.h>

#include <algorithm>
#include <array>

#include "rig.hpp"

namespace probe {
namespace {

void list_devices(ibv_context* bound) {
  int count = 0;
  ibv_device** const devices = must(ibv_get_device_list(&count));
  note("the list ends with null", devices[count] == nullptr);
  note("the first is the bound one",
       std::string_view(ibv_get_device_name(devices[0])) == bound->device->name);
  note("node and transport type", +devices[0]->node_type, +devices[0]->transport_type);
  const std::uint64_t guid = be64toh(ibv_get_device_guid(devices[0]));
  note("GUID, but for the host's number", fmt::format("{:014x}", guid >> 8));
  ibv_context* const opened = must(ibv_open_device(devices[0]));
  ibv_free_device_list(devices);
  ibv_device_attr_ex attributes{};
  note("query_device_ex", outcome(ibv_query_device_ex(opened, nullptr, &attributes)));
  const ibv_device_attr& plain = attributes.orig_attr;
  note("ports and groups", plain.phys_port_cnt, plain.max_mcast_grp, plain.max_sge);
  note("the node's GUID is the device's", be64toh(plain.node_guid) == guid);
  make_non_blocking(opened->async_fd);
  ibv_async_event event{};
  note("no asynchronous event", outcome(ibv_get_async_event(opened, &event)));
  note("close", outcome(ibv_close_device(opened)));

  ibv_context** const contexts = must(rdma_get_devices(&count));
  note("rdma_get_devices has the id's context", std::count(contexts, contexts + count, bound));
  rdma_free_devices(contexts);
}

void query_port(ibv_context* device) {
  ibv_port_attr port{};
  note("port 0", outcome(ibv_query_port(device, 0, &port)));
  note("port 2", outcome(ibv_query_port(device, 2, &port)));
  note("port 1", outcome(ibv_query_port(device, 1, &port)));
  note("state", ibv_port_state_str(port.state), port.phys_state);
  note("MTUs", +port.active_mtu, +port.max_mtu);
  note("link layer, LID and flags", port.link_layer, port.lid, port.flags);

  __be16 pkey = 0;
  note("P_Key 0", outcome(ibv_query_pkey(device, 1, 0, &pkey)));
  note("P_Keys", pkey, port.pkey_tbl_len, ibv_get_pkey_index(device, 1, pkey));
  note("P_Key 1", ibv_query_pkey(device, 1, 1, &pkey));
  note("an unknown P_Key's index", ibv_get_pkey_index(device, 1, 0x1234));
}

void query_gids(ibv_context* device) {
  const std::uint8_t index = path_to({}, device).grh.sgid_index;
  ibv_gid_entry entry{};
  note("query_gid_ex", outcome(ibv_query_gid_ex(device, 1, index, &entry, 0)));
  note("its entry", text_of(entry.gid), entry.gid_type, entry.port_num, entry.gid_index == index,
       entry.ndev_ifindex == if_nametoindex("eth0"));
  note("an empty entry", outcome(ibv_query_gid_ex(device, 1, 100, &entry, 0)));
  note("an entry beyond the table", outcome(ibv_query_gid_ex(device, 1, 5000, &entry, 0)));
  note("unknown flags", outcome(ibv_query_gid_ex(device, 1, index, &entry, 1)));
  ibv_gid gid = gid_from("::1");
  note("an empty GID", ibv_query_gid(device, 1, 100, &gid));
  note("its value", text_of(gid));
  note("a GID beyond the table", ibv_query_gid(device, 1, 5000, &gid));

  std::array<ibv_gid_entry, 16> table{};
  note("GIDs in the table", ibv_query_gid_table(device, table.data(), table.size(), 0));
  note("too little room for them", ibv_query_gid_table(device, table.data(), 1, 0));
}

const Scenario devices("devices", [] {
  const Identifier bound;
  list_devices(bound.id->verbs);
  query_port(bound.id->verbs);
  query_gids(bound.id->verbs);
});

}  // namespace
}  // namespace probe
