// The stream protocol's own CPU time for a packet of 4 KiB, at each end, beside a memcpy of it.
//
//     protocol_bench MESSAGE-SIZE in-place|copy verbs|udp
//
// The fabric is memory, and claims 100 Gbit/s and, as `verbs`, to check the ICRC. Its copy, which a
// device would make, is not timed. It prints the nanoseconds of the sender, the receiver, the
// memcpy, and the sender's checksum alone.
#include <iostream>
#include <vector>

#include "stream/receive/receiver_protocol.hpp"
#include "stream/send/sender_protocol.hpp"
#include "support/packet_list.hpp"

namespace {

using namespace verbcast;
using namespace verbcast::detail;

constexpr std::size_t packet_size = 4096;
constexpr std::size_t source_size = std::size_t{64} << 20;
constexpr std::size_t total_size = std::size_t{1} << 30;

template <typename Work>
void add_time(Duration& total, Work work) {
  const Time start = Clock::now();
  work();
  total += Clock::now() - start;
}

class MemoryFabric final : public test::PacketList {
 public:
  explicit MemoryFabric(bool rdma) : PacketList(packet_size), rdma_(rdma) {}

  SendResult send(const PacketDestination& to, std::span<const Message> batch) override {
    SendResult result;
    add_time(spent, [&] { result = PacketList::send(to, batch); });
    return result;
  }

  [[nodiscard]] LinkFacts link() const override { return {100'000, true, 0, rdma_}; }

  Duration spent{};

 private:
  bool rdma_;
};

/// Calls `work(offset, packet)` for the same bytes, from the same source.
Duration time_each_packet(Bytes source, auto work) {
  Duration total{};
  add_time(total, [&] {
    for (std::size_t done = 0; done < total_size; done += packet_size)
      work(done, source.subspan(done % source_size, packet_size));
  });
  return total;
}

/// To a buffer of one message.
Duration time_memcpy(Bytes source, std::size_t message_size) {
  std::vector<std::byte> target(message_size);
  return time_each_packet(source, [&](std::size_t done, Bytes packet) {
    std::memcpy(&target[done % message_size], packet.data(), packet_size);
    asm volatile("" : : "r"(target.data()) : "memory");
  });
}

Duration time_checksum(Bytes source) {
  return time_each_packet(source, [&](std::size_t done, Bytes packet) {
    prefetch(source.subspan((done + (2 * packet_size)) % source_size, packet_size));
    checksum(0, packet);
  });
}

void measure(std::size_t message_size, bool in_place, bool rdma) {
  const std::vector<std::byte> source(source_size, std::byte{1});
  MemoryFabric fabric(rdma);
  MemoryFabric reports(rdma);
  SenderProtocol sender(StreamId{1}, {.min_receivers = 1}, packet_size, fabric);
  ReceiverProtocol receiver(ReceiverId{2}, {}, packet_size, reports);

  Duration sending{};
  Duration receiving{};
  std::size_t sent = 0;
  // The protocols' clock gives each round the time that 100 Gbit/s would.
  for (Time now = Clock::now(); receiver.counters().message_bytes < total_size;
       now += std::chrono::microseconds(42)) {
    if (now - Clock::now() > std::chrono::minutes(1))
      throw std::runtime_error("the stream is stuck");
    add_time(sending, [&] {
      for (const Bytes each : reports.packets) sender.handle(each, {}, now);
      while (sent < total_size &&
             sender.append(Bytes(source).subspan(sent % source_size, message_size), in_place))
        sent += message_size;
      sender.transmit(now);
    });
    reports.packets.clear();
    add_time(receiving, [&] {
      for (const Bytes packet : fabric.packets) receiver.handle(packet, {}, now);
      while (!receiver.take().empty()) {
      }
      receiver.transmit(now);
    });
    fabric.packets.clear();
  }
  const auto each = [](Duration total) {
    return static_cast<double>(total.count()) * packet_size / total_size;
  };
  std::cout << each(sending - fabric.spent) << ' ' << each(receiving) << ' '
            << each(time_memcpy(source, message_size)) << ' ' << each(time_checksum(source))
            << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  measure(std::stoul(words.at(1)), words.at(2) == "in-place", words.at(3) == "verbs");
  return 0;
} catch (const std::exception& error) {
  std::cerr << "protocol_bench: " << error.what() << '\n';
  return 1;
}
