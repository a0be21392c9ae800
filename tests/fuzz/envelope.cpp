// Sealed packets that come altered, twice, out of order, or from strangers; and keys as text.
#include "envelope/packet_guard.hpp"
#include "fuzz.hpp"

using namespace verbcast;
using namespace verbcast::detail;
using fuzz::require;

namespace {

struct Sealed {
  fuzz::Packet text;
  fuzz::Packet packet;
  bool by_member = false;
  bool admitted = false;
};

/// Packets go to an Envelope with a tiny table, and to a PacketGuard with the key and one without.
class EnvelopeRig {
 public:
  explicit EnvelopeRig(fuzz::Input& input) : input_(input) {
    for (std::uint8_t id = 0; id < senders; ++id)
      senders_.emplace_back(id < members ? key_ : Key({std::byte{1}}), OriginId{std::byte{id}});
  }

  void step() {
    if (input_.ConsumeIntegralInRange(0, 7) == 7) now_ += OriginTable::retention;
    const bool is_new = history_.empty() || input_.ConsumeBool();
    if (is_new) seal();
    Sealed& chosen =
        is_new ? history_.back()
               : history_[input_.ConsumeIntegralInRange<std::size_t>(0, history_.size() - 1)];
    const int way = input_.ConsumeIntegralInRange(0, 4);
    if (way == 0) return;  // Held back, and perhaps delivered later.
    const fuzz::Packet packet = way == 1   ? fuzz::altered(chosen.packet, input_)
                                : way == 2 ? noise()
                                           : chosen.packet;
    const bool admitted = deliver(packet);
    require(admitted || !is_new || !chosen.by_member || packet != chosen.packet,
            "a member's newest packet is admitted");
  }

 private:
  static constexpr std::uint8_t members = 4;
  static constexpr std::uint8_t senders = members + 1;

  void seal() {
    const auto from = input_.ConsumeIntegralInRange<std::size_t>(0, senders - 1);
    Sealed& made = history_.emplace_back();
    made.text = input_.ConsumeBytes<std::byte>(input_.ConsumeIntegralInRange<std::size_t>(0, 20));
    made.packet.resize(made.text.size() + envelope_overhead);
    made.by_member = from < members;
    require(senders_[from].seal(input_.ConsumeBool() ? Lane::unicast : Lane::multicast, {made.text},
                                made.packet.data()),
            "sealing works");
  }

  fuzz::Packet noise() {
    const auto start = encode(input_.PickValueInArray(
        {Marker::sealed, Marker::has_other_key, Marker::has_no_key, Marker{0xb723}}));
    fuzz::Packet packet(start.begin(), start.end());
    return input_.ConsumeBool() ? fuzz::altered(packet, input_) : packet;
  }

  bool deliver(const fuzz::Packet& packet) {
    const auto genuine = std::ranges::find(history_, packet, &Sealed::packet);
    const auto is_its_text = [&](Bytes text) {
      return genuine != history_.end() && genuine->by_member &&
             std::ranges::equal(text, genuine->text);
    };
    fuzz::Packet text(packet.size() - std::min(packet.size(), envelope_overhead));
    if (cramped_.open(packet, text.data(), now_) == Opening::opened)
      require(is_its_text(text), "only what a member has sealed opens");

    const Datagram datagram{.payload = packet};
    const auto clock = [this] { return now_; };
    for (const Datagram& each : keyless_.receive({&datagram, 1}, clock))
      require(decode<Marker>(each.payload) != Marker::sealed, "no ciphertext reaches a protocol");
    const auto admitted = guard_.receive({&datagram, 1}, clock);
    for (PacketGuard* const each : {&guard_, &keyless_}) {
      if (each->take_refusal()) require(!each->explain("").empty(), "a refusal has a reason");
    }
    if (admitted.empty()) return false;
    require(is_its_text(admitted.front().payload), "only what a member has sealed is admitted");
    require(!std::exchange(genuine->admitted, true), "no packet is admitted twice");
    return true;
  }

  fuzz::Input& input_;
  Key key_{{}};
  Time now_{};
  std::vector<Envelope> senders_;
  std::vector<Sealed> history_;
  Envelope cramped_{key_, OriginId{}, 2};  // It has the first sender's id, and so hears itself.
  PacketGuard guard_{key_};
  PacketGuard keyless_{std::nullopt};
};

void parse_a_key(fuzz::Input& input) try {
  const fuzz::Packet text = fuzz::altered(fuzz::Packet(2 * Key::size, std::byte{'a'}), input);
  const Key key = Key::parse(as_text(text));
  require(Key::parse(key.to_string()).bytes() == key.bytes(), "a key is written as it was read");
} catch (const Error& error) {
  require(std::string_view(error.what()).find("aaaa") == std::string_view::npos,
          "no error quotes a key");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fuzz::Input input(data, size);
  parse_a_key(input);
  EnvelopeRig rig(input);
  while (input.remaining_bytes() > 0) rig.step();
  return 0;
}
