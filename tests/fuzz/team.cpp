// What one rank of a team makes of another whose stream is sound, but whose messages are not.
#include "fuzz.hpp"
#include "team/team_protocol.hpp"

namespace verbcast::fuzz {
namespace {

struct Wire final : detail::TeamSink {
  std::size_t send(std::span<const Message> packets) override {
    for (const Message& each : packets) detail::gather(sent.emplace_back(each.size()).data(), each);
    return packets.size();
  }
  bool unicast(const Peer& /*peer*/, std::span<const Message> packets) override {
    return send(packets) > 0;
  }

  std::vector<Packet> sent;
};

void run_team(Input input) {
  constexpr std::size_t packet_size = 256;
  constexpr detail::Seat seat{0, 2};
  Wire to_other;
  Wire to_rank;
  detail::TeamProtocol rank(seat, {7, packet_size, 1}, to_other);
  detail::SenderProtocol other(StreamId{8}, {.window = 1}, packet_size);
  other.fix_audience(std::array{ReceiverId{0}});
  other.append(detail::Preface{}.write(), false);
  std::vector<Packet> buffers;
  for (detail::Time now{std::chrono::hours(1)}; input.remaining_bytes() > 0;
       now += std::chrono::milliseconds(3)) {
    Packet& buffer = buffers.emplace_back(input.ConsumeIntegralInRange<std::size_t>(1, 600));
    const Ticket ticket = rank.start(detail::Collective::broadcast(seat, buffer, 1));
    const auto preface = detail::Preface{detail::Preface::Kind::broadcast, false,
                                         static_cast<std::uint32_t>(ticket), buffer.size()}
                             .write();
    for (const Packet& message : {Packet(preface.begin(), preface.end()), Packet(buffer.size())}) {
      other.append(input.ConsumeIntegralInRange(0, 7) == 0 ? altered(message, input) : message,
                   false);
    }
    other.transmit(to_rank, now);
    for (const Packet& packet : std::exchange(to_rank.sent, {})) {
      rank.handle(input.ConsumeIntegralInRange(0, 7) == 0 ? altered(packet, input) : packet, {},
                  now);
    }
    rank.transmit(now);
    for (const Packet& packet : std::exchange(to_other.sent, {})) other.handle(packet, {}, now);
    require(rank.completed() <= rank.started(), "only what has started completes");
  }
}

}  // namespace
}  // namespace verbcast::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  verbcast::fuzz::run_team({data, size});
  return 0;
}
