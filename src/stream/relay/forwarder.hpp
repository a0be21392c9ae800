// Sends a stream's packets on to a member's children in the relay trees.
#pragma once

#include <deque>
#include <memory_resource>

#include "driver/protocol.hpp"
#include "stream/wire/relay.hpp"

namespace verbcast::detail {

/// It is a queue like a switch's: packets wait for the link in order, and beyond a limit are lost.
class Forwarder {
 public:
  /// How soon to flush() again, should the sink fail to wake its driver.
  static constexpr Duration retry = std::chrono::milliseconds(1);

  /// `packet_size` is the most that this member can send.
  Forwarder(std::size_t packet_size, std::pmr::memory_resource& pool)
      : packet_size_(packet_size), queue_(&pool) {}

  void set_children(std::span<const Route::Child> children);
  [[nodiscard]] bool has_children() const noexcept { return !children_.empty(); }

  /// Keeps a copy of the packet, if a child takes any of `stripes`.
  void add(const Message& packet, Stripes stripes, Time now);
  /// Sends as much as the sink takes.
  void flush(PacketSink& sink);
  [[nodiscard]] bool is_flushed() const noexcept { return queue_.empty(); }

 private:
  struct Waiting {
    std::pmr::vector<std::byte> bytes;
    Stripes stripes = 0;
    Time since{};
  };
  struct Child : Route::Child {
    std::size_t next = 0;  ///< In `queue_`.
  };
  /// One datagram of a batch.
  struct Part {
    std::size_t packet = 0;  ///< In `queue_`.
    Bytes bytes{};
    std::optional<std::array<std::byte, PacketHeader::size>> piece_header{};
  };

  /// Returns false if the sink is full.
  bool send_batch(Child& child, PacketSink& sink);
  void add_parts(std::size_t packet, const Child& child);

  std::size_t packet_size_;
  std::vector<Child> children_;
  Stripes wanted_ = 0;
  std::pmr::deque<Waiting> queue_;
  std::vector<Part> parts_;
  std::vector<Message> batch_;
};

}  // namespace verbcast::detail
