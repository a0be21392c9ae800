// What the layers above may ask of an Endpoint beyond its public API.
#pragma once

#include <vector>

#include <verbcast/endpoint.hpp>

#include "stat/snapshot.hpp"

namespace verbcast::detail {

/// For a stream or a team. See FabricConfig::own_protocol.
Endpoint open_for_protocol(const EndpointOptions& options);

/// As ibv_modify_qp() may. Memberships go on, and still name the Q_Key that they began with.
void replace_qkey(Endpoint& endpoint, QKey qkey);

/// The source that a joined member's datagrams show, and to which peers can reply.
Peer own_address(const Membership& member) noexcept;

/// As Fabric::bytes_in_shared_queue().
std::size_t bytes_in_shared_queue(const Endpoint& endpoint) noexcept;

/// As Fabric::receive_capacity().
std::size_t receive_capacity(const Endpoint& endpoint) noexcept;

/// As Fabric::is_closed().
bool is_closed(const Endpoint& endpoint, const Peer& peer) noexcept;

/// `reason` for a loss, with what the endpoint's device has dropped, if it has.
std::string with_device_drops(std::string reason, const Endpoint& endpoint);

/// Endpoint::receive_batch() in two halves. After the first, Endpoint::fd() may be readable or not,
/// whatever has come, until the second.
std::span<const Datagram> receive_unarmed(Endpoint& endpoint) noexcept;
void arm_descriptor(Endpoint& endpoint) noexcept;

/// As in OpenEndpoint: for a stream that adds its own counters to its endpoint's.
void defer_stat(Endpoint& endpoint, bool deferred);
bool stat_is_waiting(const Endpoint& endpoint) noexcept;
void answer_stat(Endpoint& endpoint, std::vector<StreamSnapshot> streams);

}  // namespace verbcast::detail
