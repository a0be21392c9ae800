// Stands between a member's protocol and its network, a batch at a time. With a key it seals and
// opens every packet. With or without one, it drops and counts what belongs to another key, and
// remembers who sent it. It does no I/O.
#pragma once

#include <utility>
#include <vector>

#include <verbcast/stream.hpp>

#include "envelope/envelope.hpp"

namespace verbcast::detail {

class PacketGuard {
 public:
  /// A packet, in clear, that tells a peer that this member cannot read it. Without it, a sender
  /// would never hear of a receiver that has the wrong key.
  struct Refusal {
    Peer to;
    std::array<std::byte, sizeof(Marker)> packet;
  };
  static constexpr Duration refusal_interval = std::chrono::milliseconds(250);

  /// Throws Error.
  explicit PacketGuard(const std::optional<Key>& key);

  [[nodiscard]] bool encrypts() const noexcept { return envelope_.has_value(); }
  /// The bytes that each packet grows by.
  [[nodiscard]] std::size_t overhead() const noexcept { return encrypts() ? envelope_overhead : 0; }
  /// As Envelope::fingerprint(), or 0 without a key.
  [[nodiscard]] std::uint64_t fingerprint(std::uint64_t salt) const {
    return envelope_ ? envelope_->fingerprint(salt) : 0;
  }

  /// As PacketSink::send(), by way of `to_network`, which takes a span of Message.
  SendResult send(Lane lane, std::span<const Message> packets, auto to_network) {
    if (!encrypts()) return to_network(packets);
    SendResult result;
    for (std::size_t sent = 0; result && sent < packets.size();) {
      const std::span<const Message> sealed = seal_some(lane, packets.subspan(sent));
      result = sealed.empty() ? SendResult{.status = Status::system} : to_network(sealed);
      result.sent = sent += result.sent;
      burst_ = result ? std::min(burst_ + sealed.size(), largest_burst) : smallest_burst;
    }
    return result;
  }

  /// The packets of `batch` that the protocol may have, opened. They are valid until the next call,
  /// and for no longer than `batch`. `clock` gives the Time. May throw Error.
  std::span<const Datagram> receive(std::span<const Datagram> batch, auto clock) {
    const bool passes = encrypts() ? batch.empty() : std::ranges::none_of(batch, is_enveloped);
    const std::span<const Datagram> admitted = passes ? batch : admit(batch, clock());
    has_admitted_ = has_admitted_ || !admitted.empty();
    return admitted;
  }
  /// After receive(): what the caller is to send by unicast. At most one in a refusal_interval.
  std::optional<Refusal> take_refusal() noexcept { return std::exchange(refusal_, std::nullopt); }

  /// What has been dropped here. The protocol never saw those packets.
  [[nodiscard]] const StreamCounters& drops() const noexcept { return drops_; }
  /// The last member heard whose key differs, in words, with the cure. Empty if there was none.
  [[nodiscard]] std::string key_mismatch() const;
  /// A protocol's diagnosis, with what only the guard knows.
  [[nodiscard]] std::string explain(const std::string& heard) const;

 private:
  // What a full queue refuses must be sealed again, so few are sealed at a time after a refusal.
  static constexpr std::size_t smallest_burst = 8;
  static constexpr std::size_t largest_burst = 128;

  struct Mismatch {
    Peer peer;
    bool peer_has_key;
  };

  static bool is_enveloped(const Datagram& packet) noexcept {
    return !packet.payload.empty() && packet.payload.front() == envelope_magic;
  }
  /// From the front of `packets`, valid until the next call. Empty if OpenSSL has failed.
  std::span<const Message> seal_some(Lane lane, std::span<const Message> packets);
  std::span<const Datagram> admit(std::span<const Datagram> batch, Time now);
  void drop(const Datagram& packet, Opening cause, Time now);
  void note_mismatch(const Mismatch& mismatch, bool refuse, Time now);

  std::optional<Envelope> envelope_;
  std::size_t burst_ = largest_burst;
  std::vector<std::byte> sealed_bytes_;
  std::vector<Message> sealed_;
  std::vector<std::byte> opened_bytes_;
  std::vector<Datagram> admitted_;

  bool has_admitted_ = false;
  StreamCounters drops_;
  std::optional<Mismatch> mismatch_;
  std::optional<Refusal> refusal_;
  Time next_refusal_{};
  Time next_log_line_{};
};

}  // namespace verbcast::detail
