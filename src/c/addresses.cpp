// The C API's addresses and interfaces.
#include <memory>
#include <vector>

#include "base/bytes.hpp"
#include "base/socket_address.hpp"
#include "c/boundary.hpp"

using namespace verbcast;
using namespace verbcast::c;

namespace {

int write_sockaddr(const IpAddress& address, unsigned interface, sockaddr_storage& to) noexcept {
  const detail::SocketAddress from(address, 0, detail::is_link_local(address) ? interface : 0);
  to = {};
  std::memcpy(&to, from.get(), from.size());
  return static_cast<int>(from.size());
}

Group group_in(const verbcast_group* group) {
  return detail::load<Group>(&required(group, "group"));
}

/// One entry of a list, with all that it points to.
struct Node : verbcast_interface {
  Node(Interface from, std::unique_ptr<Node> following)
      : verbcast_interface{}, source(std::move(from)), rest(std::move(following)) {
    for (const Prefix& prefix : source.addresses) {
      verbcast_address& entry = address_list.emplace_back();
      write_sockaddr(prefix.address, source.index, entry.address);
      entry.prefix_length = prefix.length;
    }
    if (const auto& each = source.rdma) {
      port = {each->device.c_str(),
              each->port,
              static_cast<verbcast_link>(each->link),
              each->active,
              static_cast<std::uint16_t>(each->pkey),
              to_c(each->gid),
              each->lid,
              each->mtu,
              each->rate_mbps,
              each->max_groups,
              each->max_attachments_per_group,
              each->max_attachments};
    }
    static_cast<verbcast_interface&>(*this) = {rest.get(),
                                               source.name.c_str(),
                                               source.index,
                                               source.up,
                                               source.loopback,
                                               source.multicast,
                                               source.mtu,
                                               address_list.data(),
                                               address_list.size(),
                                               source.rdma ? &port : nullptr,
                                               static_cast<verbcast_fabric>(source.fabric)};
  }

  Interface source;
  std::unique_ptr<Node> rest;
  std::vector<verbcast_address> address_list;
  verbcast_rdma_port port{};
};

const verbcast_interface* make_list(std::vector<Interface> interfaces) {
  std::unique_ptr<Node> head;
  for (; !interfaces.empty(); interfaces.pop_back()) {
    head = std::make_unique<Node>(std::move(interfaces.back()), std::move(head));
  }
  return head.release();
}

}  // namespace

int verbcast_group_to_text(const verbcast_group* group, char* text, size_t size) {
  return guarded([&] { return write_text(group_in(group).to_string(), text, size); });
}

int verbcast_peer_to_text(const verbcast_peer* peer, char* text, size_t size) {
  return guarded(
      [&] { return write_text(to_cpp(required(peer, "peer")).to_string(), text, size); });
}

int verbcast_group_to_sockaddr(const verbcast_group* group, sockaddr_storage* address) {
  return guarded([&] {
    const IpAddress ip = group_in(group).address();
    if (!ip.is_multicast()) throw Error(Status::not_joined, "the group has no address yet");
    return write_sockaddr(ip, 0, required(address, "address"));
  });
}

bool verbcast_group_equal(const verbcast_group* a, const verbcast_group* b) {
  return a != nullptr && b != nullptr && detail::load<Group>(a) == detail::load<Group>(b);
}

int verbcast_interfaces_list(const verbcast_interface** list) {
  return guarded([&] {
    auto& result = required(list, "list");
    result = make_list(list_interfaces());
  });
}

int verbcast_interfaces_find(const char* name, const verbcast_interface** list) {
  return guarded([&] {
    auto& result = required(list, "list");
    result = make_list({find_interface(&required(name, "name"))});
  });
}

void verbcast_interfaces_free(const verbcast_interface* list) {
  delete static_cast<const Node*>(list);  // NOLINT(*-static-cast-downcast): make_list() made it
}
