// An endpoint's receive path: from the fabric's packets to the datagrams that it asked for.
#pragma once

#include <array>
#include <span>

#include <verbcast/endpoint.hpp>

#include "endpoint/subscription_table.hpp"
#include "link/uplink.hpp"

namespace verbcast::detail {

class ReceivePath {
 public:
  ReceivePath(Uplink& uplink, const SubscriptionTable& subscriptions)
      : uplink_(uplink), subscriptions_(subscriptions) {}

  std::span<const Datagram> receive(std::size_t limit) noexcept;
  Retained retain(const Datagram& datagram);
  void add_to(Counters& counters) const noexcept;
  /// The program may still be reading its last batch, so those buffers outlive the fabric.
  void on_closing() noexcept;

 private:
  std::size_t filter(std::span<const Packet> packets) noexcept;
  /// Moves those that some member takes to the front, and returns how many they are.
  std::size_t keep_sources(const Subscription& subscription, std::span<Datagram> run,
                           std::uint64_t& bytes) noexcept;

  Uplink& uplink_;
  std::shared_ptr<SlotPool> last_batch_;
  const SubscriptionTable& subscriptions_;
  std::array<Packet, Endpoint::max_batch> packets_;
  std::array<Datagram, Endpoint::max_batch> datagrams_;
  std::uint64_t received_ = 0;
  std::uint64_t received_bytes_ = 0;
  std::uint64_t not_joined_ = 0;
  std::uint64_t own_echo_ = 0;
};

}  // namespace verbcast::detail
