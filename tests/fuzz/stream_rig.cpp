#include "stream_rig.hpp"

#include <deque>
#include <map>

#include "reseal.hpp"
#include "stream/receive/receiver_protocol.hpp"
#include "stream/send/sender_protocol.hpp"

namespace verbcast::fuzz {
namespace {

using namespace detail;
using namespace std::chrono_literals;

constexpr StreamId stream{0x1122334455667788};
constexpr std::size_t packet_size = 300;
constexpr Position fan = 2;  // So that three receivers make a tree.
constexpr std::size_t max_message = 40'000;

/// Every message is the start of this.
Bytes contents() {
  static const Packet bytes = [] {
    Packet made(max_message + 1000);
    for (std::size_t i = 0; i < made.size(); ++i) made[i] = static_cast<std::byte>(i % 251);
    return made;
  }();
  return bytes;
}

class Rig final : public PacketSink {
 public:
  Rig(Input& input, Victim victim)
      : input_(input),
        victim_(victim),
        sender_(stream,
                {.min_receivers = input.PickValueInArray<std::size_t>({2, 0, 3, 4}),
                 .max_receivers = 5,
                 .slow_receiver = static_cast<SlowReceiver>(input.ConsumeIntegralInRange(0, 2)),
                 .deadline = 1s,
                 .window = 1},
                packet_size, *this, input.ConsumeBool() ? 0xfffffff0 : 0, fan,
                input.ConsumeBool()) {
    if (input.ConsumeBool()) sender_.set_patience(400ms);
    for (const std::uint64_t id : {1U, 2U, 3U}) receivers_.emplace_back(ReceiverId{id}, *this);
    sender_.answer_knocks({});
    const bool relays = input.ConsumeBool();
    for (Receiver& each : receivers_) {
      each.hears_multicast = !relays;
      each.protocol.knock_at({}, {});
    }
    for (int round = 0; round < 8; ++round) exchange(1ms);
    require(sender_.counters().reports > 0, "the rig connects");
    // Repair is most of the protocol, and chance alone would seldom begin one.
    receivers_.front().losses = input.ConsumeIntegral<std::uint32_t>() | 4U;
    append(max_message, 1);
    exchange(2ms);
  }

  void step() {
    const auto amount = input_.ConsumeIntegral<std::uint8_t>();
    Receiver& some = receivers_[amount % receivers_.size()];
    switch (input_.ConsumeIntegralInRange(0, 20)) {
      case 0: return append(amount, 1 + (amount % 16));
      case 1:
      case 2: return append(amount * contents().size() / 255, 1);
      case 3: return exchange(amount * 5ms);
      case 4: some.losses = input_.ConsumeIntegral<std::uint32_t>(); return;
      case 5:
      case 6: forge_after_ = amount % 32; return;
      case 7: return replay();
      case 8: some.away = !some.away; return;
      case 9: return end(amount, some);
      case 10: some.stopped = !some.stopped; return;
      case 11: return lend(amount, some);
      case 12: some.hears_multicast = !some.hears_multicast; return;
      case 13:
        for (int round = 0; round < 8; ++round) exchange(60ms);
        return;
      case 14: return some.protocol.answer(stream, contents().first(std::size_t{amount} * 20));
      case 15: return sender_.set_aside(ReceiverId(some.address.qpn), amount % 2 == 0);
      default:
        for (int round = 0; round <= amount % 4; ++round) exchange(2ms);
    }
  }

 private:
  struct Receiver final : PacketSink {
    Receiver(ReceiverId id, Rig& in)
        : rig(in),
          address{.qpn = Qpn(id)},
          protocol(id,
                   {.name = "r",
                    .max_streams = 2,
                    .deadline = 1s,
                    .window = 1,
                    .max_message = max_message,
                    .from_oldest = id == ReceiverId{4}},
                   packet_size, *this) {}

    SendResult send(const PacketDestination& to, std::span<const Message> packets) override {
      return rig.carry(address, to, packets);
    }

    Rig& rig;
    Peer address;

    std::map<std::uint64_t, Packet> lent;  // Each is freed as soon as its message has passed.
    ReceiverProtocol protocol;
    std::map<StreamId, std::uint64_t> next;
    std::uint32_t losses = 0;  // A bit for each of the next packets.
    bool away = false;         // Its program takes nothing.
    bool stopped = false;      // It sends nothing.
    bool hears_multicast = true;
  };

  void append(std::size_t size, int count) {
    for (; count > 0 && !finished_; --count) {
      const std::uint64_t number = sender_.window().messages();
      if (sender_.append(contents().first(size), size % 2 == 0)) sizes_[number] = size;
    }
  }

  static void lend(std::uint8_t amount, Receiver& receiver) {
    const std::uint64_t number = receiver.next[stream] + (amount % 4);
    Packet memory(max_message - (std::size_t{amount} * 50));
    if (receiver.protocol.receive_into(stream, number, memory) == Status::ok)
      receiver.lent[number] = std::move(memory);
  }

  // Seldom, since little can happen afterwards.
  void end(std::uint8_t amount, Receiver& some) {
    if (amount < 32) {
      finished_ = true;
      sender_.finish();
    } else if (amount < 36) {
      some.protocol.leave(stream, "reason");
    } else if (amount < 38) {
      sender_.evict(ReceiverId{1}, "reason");
    } else if (amount < 128 && receivers_.size() < 6) {
      receivers_.emplace_back(ReceiverId{receivers_.size() + 1}, *this);
    }
  }

  void exchange(Duration passed) {
    now_ += passed;
    sender_.transmit(now_);
    for (Receiver& receiver : receivers_) {
      if (receiver.stopped) continue;
      if (!receiver.away) take(receiver);
      receiver.protocol.transmit(now_);
      std::ignore = receiver.protocol.deadline();
    }
    std::ignore = sender_.deadline();
    require(sender_.window().released() <= sender_.window().messages(),
            "only what was sent is released");
  }

  SendResult send(const PacketDestination& to, std::span<const Message> packets) override {
    return carry({}, to, packets);
  }

  /// The sender has the address 0, and each receiver that of its id.
  SendResult carry(const Peer& from, const PacketDestination& to,
                   std::span<const Message> packets) {
    for (const Message& message : packets) {
      require(message.size() <= packet_size, "a packet fits");
      Packet packet(message.size());
      gather(packet.data(), message);
      if (to.peer == Peer{}) {
        sender_.handle(pass(std::move(packet), Victim::sender), from, now_);
        continue;
      }
      packet = pass(std::move(packet), Victim::receiver);
      for (Receiver& receiver : receivers_) {
        if (to.peer ? to.peer != receiver.address : !receiver.hears_multicast) continue;
        const Datagram datagram{.payload = packet};
        if ((std::exchange(receiver.losses, receiver.losses / 2) & 1U) != 0) continue;
        if (to.peer) {
          receiver.protocol.handle_unicast(packet, from, now_);
        } else if (receiver.protocol.handle_run({&datagram, 1}, now_) == 0) {
          receiver.protocol.handle(packet, from, now_);
        }
      }
    }
    return {packets.size()};
  }

  Packet pass(Packet packet, Victim to) {
    if (to != victim_) return packet;
    if (seen_.size() < 1000) seen_.push_back(packet);
    return forge_after_-- == 0 ? forged(std::move(packet)) : packet;
  }

  Packet forged(Packet packet) {
    honest_ = honest_ && victim_ == Victim::sender;
    packet = altered(std::move(packet), input_);
    reseal(packet, stream);
    return packet;
  }

  void replay() {
    Packet packet = seen_[input_.ConsumeIntegralInRange<std::size_t>(0, seen_.size() - 1)];
    if (input_.ConsumeBool()) packet = forged(std::move(packet));
    if (victim_ == Victim::sender) return sender_.handle(packet, {}, now_);
    for (Receiver& receiver : receivers_) receiver.protocol.handle(packet, {}, now_);
  }

  void take(Receiver& receiver) {
    for (const Delivery& each : receiver.protocol.take()) {
      std::uint64_t& next = receiver.next[each.stream];
      if (each.kind == Delivery::Kind::started) next = each.number;
      if (each.kind != Delivery::Kind::message && each.kind != Delivery::Kind::gap) continue;
      require(each.number == next, "every message is accounted for, once");
      next += each.kind == Delivery::Kind::gap ? each.count : 1;
      if (each.kind == Delivery::Kind::gap) continue;
      require(each.payload.size() <= max_message, "a message is within the limit");
      const bool intact = as_text(each.payload) == as_text(contents().first(each.payload.size()));
      require(!honest_ || (intact && each.payload.size() == sizes_.at(each.number)),
              "a message is intact");
    }
    receiver.lent.erase(receiver.lent.begin(), receiver.lent.lower_bound(receiver.next[stream]));
  }

  Input& input_;
  Victim victim_;
  Time now_ = Time{} + 1h;
  SenderProtocol sender_;
  std::deque<Receiver> receivers_;
  std::map<std::uint64_t, std::size_t> sizes_;
  std::vector<Packet> seen_;
  int forge_after_ = -1;
  bool honest_ = true;  // No receiver has been given a forgery.
  bool finished_ = false;
};

}  // namespace

void run_stream(Input input, Victim victim) {
  Rig rig(input, victim);
  for (int step = 0; step < 200 && input.remaining_bytes() > 0; ++step) rig.step();
}

}  // namespace verbcast::fuzz
