// How the `udp` fabric's sockets are set up.
#pragma once

#include "base/socket_address.hpp"
#include "fabric/fabric.hpp"
#include "runtime/fd.hpp"

namespace verbcast::detail {

/// Bound to a port of its own on `source`. It can send anything, and take unicast.
Fd open_own_socket(const FabricConfig& config, const IpAddress& source, std::uint16_t port);
/// Another socket at the `address` of that one. The kernel spreads senders over them all.
Fd share_own_port(const FabricConfig& config, int own, const SocketAddress& address);

/// Binds `fd` to the groups' port, which it shares, so that it gets the groups that it joins.
void prepare_group_socket(const FabricConfig& config, int fd, int family);

/// How many packets the kernel has dropped for want of room in the socket's buffer.
std::uint64_t overflow_of(int fd) noexcept;
/// The bytes that the kernel has granted, which are twice those asked for.
std::size_t receive_buffer_of(int fd) noexcept;
std::size_t send_buffer_of(int fd) noexcept;
/// How much of the receive buffer is taken.
std::size_t received_memory_of(int fd) noexcept;

/// Takes the ICMP errors that wait on one of our own sockets, and tells of each port that was
/// closed. False if there were none.
bool clear_errors(int fd,
                  const std::function<void(const SocketAddress&)>& on_refusal = {}) noexcept;

}  // namespace verbcast::detail
