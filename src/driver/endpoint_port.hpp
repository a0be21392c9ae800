// The real network and clock of a protocol: an endpoint of its own, joined to one group. Every
// packet passes its PacketGuard, in either direction.
#pragma once

#include <vector>

#include <verbcast/endpoint.hpp>

#include "driver/pump.hpp"
#include "driver/reply_groups.hpp"
#include "envelope/packet_guard.hpp"
#include "runtime/poller.hpp"

namespace verbcast::detail {

class EndpointPort final : public PacketPort {
 public:
  /// Starts the join. An empty `key` leaves it to $VERBCAST_KEY_FILE. Throws Error.
  EndpointPort(const Group& group, const EndpointOptions& options, Role role,
               std::size_t max_reply_groups, const std::optional<Key>& key);

  SendResult send(const PacketDestination& to, std::span<const Message> packets) override;
  std::size_t queued_bytes() override;
  IpAddress reply_group() override { return reply_groups_.own(); }
  [[nodiscard]] LinkFacts link() const override;
  /// Registers the memory. If locked memory is short, the fabric copies.
  void will_send_from(Bytes memory) override;
  bool is_closed(const Peer& peer) override;
  std::span<const Datagram> receive() override;
  Time read_clock() override { return Clock::now(); }

  /// Lets a device send from `memory` in place. The memory must outlive this. Throws Error.
  void register_memory(Bytes memory);
  /// Has the endpoint's descriptor show the next packet. On RDMA that costs a system call and an
  /// interrupt, so receive() leaves it to those who are about to sleep.
  void arm() noexcept;

  /// Readable when there are packets or events.
  [[nodiscard]] int fd();
  /// Those of the group. There is nothing to do about any other.
  std::optional<Event> next_event();
  /// The most that fits a packet beside its envelope, once joined.
  [[nodiscard]] std::size_t max_payload() const noexcept;
  /// What a protocol has `heard`, in words, with what only the endpoint can know of the cause.
  [[nodiscard]] std::string explain(const std::string& heard) const;

  [[nodiscard]] Endpoint& endpoint() noexcept { return endpoint_; }
  [[nodiscard]] const Membership& membership() const noexcept { return member_; }
  [[nodiscard]] const PacketGuard& guard() const noexcept { return guard_; }
  [[nodiscard]] ReplyGroups& reply_groups() noexcept { return reply_groups_; }

 private:
  struct Registered {
    Bytes memory;
    Region region;
  };

  SendResult send_as_is(const PacketDestination& to, std::span<const Message> packets);
  std::span<const Datagram> receive_as_is();
  SendResult multicast(std::span<const Message> packets);
  Region* region_for(const Message& packet) noexcept;

  PacketGuard guard_;
  Endpoint endpoint_;
  // Nobody can know a queue pair's number in advance. So on `verbs`, `via` leads to a socket.
  std::optional<Endpoint> socket_;
  std::optional<Poller> both_;
  bool socket_had_turn_ = false;
  Membership member_;
  ReplyGroups reply_groups_;
  std::vector<Registered> regions_;
  bool armed_ = false;
};

}  // namespace verbcast::detail
