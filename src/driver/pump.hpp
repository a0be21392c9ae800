// Moves packets between a port and a protocol, and decides how to sleep in between. It does no I/O
// itself, so the simulator runs these same decisions.
#pragma once

#include "driver/protocol.hpp"

namespace verbcast::detail {

/// A host's network and clock, real or simulated.
class PacketPort : public PacketSink {
 public:
  /// The next batch, without waiting. It is valid until the next call.
  virtual std::span<const Datagram> receive() = 0;
  virtual Time read_clock() = 0;
};

class Pump {
 public:
  struct Sleep {
    Time until{};
    bool wakes_for_packets = true;
  };

  /// While there is no protocol, packets are dropped.
  explicit Pump(PacketPort& port, Protocol* protocol = nullptr) noexcept
      : port_(port), protocol_(protocol) {}
  void set_protocol(Protocol* protocol) noexcept { protocol_ = protocol; }

  /// Gives the protocol what has arrived. Returns whether there was anything.
  bool receive() {
    // Bounded, so that a flood does not keep us from answering it, and so that the program takes
    // its messages while they are in the cache.
    constexpr int max_batches = 8;
    constexpr std::size_t max_bytes = std::size_t{96} << 10;
    int batches = 0;
    std::size_t bytes = 0;
    for (; batches < max_batches && bytes < max_bytes; ++batches) {
      const std::span<const Datagram> batch = port_.receive();
      read_clock();
      if (batch.empty()) break;
      if (protocol_ == nullptr) continue;
      for (std::size_t next = 0; next < batch.size();) {
        const Datagram& first = batch[next++];
        first.is_reply() ? protocol_->handle_unicast(first.payload, first.source, now_)
                         : protocol_->handle(first.payload, first.source, now_);
        const std::size_t run = protocol_->handle_run(batch.subspan(next), now_);
        next += run;
        bytes += first.payload.size() * (1 + run);
      }
    }
    last_receive_ = now_;
    was_cut_short_ = batches == max_batches || bytes >= max_bytes;
    return batches > 0;
  }
  void transmit() {
    ++transmissions_;
    if (protocol_ != nullptr) protocol_->transmit(now_);
  }

  [[nodiscard]] Time deadline() const {
    return protocol_ != nullptr ? protocol_->deadline() : never;
  }
  /// How a program that waits until `limit` sleeps. While a protocol coalesces, packets do not wake
  /// it, as with a NIC's interrupt moderation.
  [[nodiscard]] Sleep plan_sleep(Time limit) const {
    if (was_cut_short_) return {now_, true};
    const Time until = std::min(limit, deadline());
    const Time coalesced = protocol_ != nullptr ? protocol_->coalesce_until() : Time{};
    if (std::min(until, coalesced) > now_) return {std::min(until, coalesced), false};
    return {until, true};
  }
  /// Whether receive() last ran `longest` ago or more. It reads the clock.
  bool is_unread_for(Duration longest) { return read_clock() - last_receive_ >= longest; }

  Time read_clock() { return now_ = port_.read_clock(); }
  /// What read_clock() last gave.
  [[nodiscard]] Time now() const noexcept { return now_; }
  [[nodiscard]] Time last_receive() const noexcept { return last_receive_; }
  /// Whether receive() last stopped at its bound, and so more is likely to wait.
  [[nodiscard]] bool was_cut_short() const noexcept { return was_cut_short_; }
  /// Counts the calls of transmit().
  [[nodiscard]] std::uint64_t transmissions() const noexcept { return transmissions_; }

 private:
  PacketPort& port_;
  Protocol* protocol_;
  Time now_{};
  Time last_receive_{};
  bool was_cut_short_ = false;
  std::uint64_t transmissions_ = 0;
};

}  // namespace verbcast::detail
