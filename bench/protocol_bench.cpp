// The stream protocol's own CPU time for a packet of 4 KiB, at each end, beside a memcpy of it.
//
//     protocol_bench MESSAGE-SIZE in-place|copy
//
// The fabric is memory. Its copy, which a device would make, is not timed. It prints the
// nanoseconds of the sender, the receiver and the memcpy.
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
  MemoryFabric() : PacketList(packet_size) {}

  SendResult send(const PacketDestination& to, std::span<const Message> batch) override {
    SendResult result;
    add_time(spent, [&] { result = PacketList::send(to, batch); });
    return result;
  }

  Duration spent{};
};

/// The same bytes, from the same source, to a buffer of one message.
Duration time_memcpy(Bytes source, std::size_t message_size) {
  std::vector<std::byte> target(message_size);
  Duration total{};
  add_time(total, [&] {
    for (std::size_t done = 0; done < total_size; done += packet_size) {
      std::memcpy(&target[done % message_size], &source[done % source_size], packet_size);
      asm volatile("" : : "r"(target.data()) : "memory");
    }
  });
  return total;
}

void measure(std::size_t message_size, bool in_place) {
  const std::vector<std::byte> source(source_size, std::byte{1});
  MemoryFabric fabric;
  test::PacketList reports(packet_size);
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
            << each(time_memcpy(source, message_size)) << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  measure(std::stoul(words.at(1)), words.at(2) == "in-place");
  return 0;
} catch (const std::exception& error) {
  std::cerr << "protocol_bench: " << error.what() << '\n';
  return 1;
}
