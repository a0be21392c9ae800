#pragma once

#include <vector>

#include "base/bytes.hpp"
#include "driver/protocol.hpp"

namespace verbcast::test {

/// A sink that keeps copies of as many packets as a device's send queue would, and allocates
/// nothing.
class PacketList : public detail::PacketSink {
 public:
  explicit PacketList(std::size_t packet_size)
      : packet_size_(packet_size), buffers_(depth * packet_size) {
    packets.reserve(depth);
  }

  SendResult send(const detail::PacketDestination& /*to*/,
                  std::span<const Message> batch) override {
    const std::size_t count = std::min(batch.size(), depth - packets.size());
    for (const Message& packet : batch.first(count)) {
      std::byte* const start = &buffers_[packets.size() * packet_size_];
      packets.emplace_back(start, detail::gather(start, packet));
    }
    return {count, count < batch.size() ? Status::queue_full : Status::ok};
  }

  std::vector<Bytes> packets;  ///< Clear it to make room.

 private:
  static constexpr std::size_t depth = 128;

  std::size_t packet_size_;
  std::vector<std::byte> buffers_;
};

}  // namespace verbcast::test
