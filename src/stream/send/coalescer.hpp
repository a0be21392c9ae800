#pragma once

#include "driver/pump.hpp"
#include "stream/send/sender_protocol.hpp"

namespace verbcast::detail {

/// Decides after each send() whether to transmit at once. It has the aim of Nagle's algorithm, but
/// goes by the program's own pace, as Linux's TCP autocorking does: a lone message leaves at once,
/// and one that closely follows another waits for the rest of its burst.
class SendCoalescer {
 public:
  /// Either calls `run`, which receives and transmits, and returns `never`; or returns the time by
  /// which a timer must do so.
  template <typename Run>
  Time after_send(SenderProtocol& protocol, Pump& pump, Run run) {
    if (std::exchange(transmissions_, pump.transmissions()) != pump.transmissions()) held_ = 0;
    const bool batch_is_full = protocol.new_packets() >= batch_packets;
    const Time latest = pump.last_receive() + longest_hold;
    if (held_ >= deep_in_burst && held_ % sends_per_look != 0 && !batch_is_full) {
      ++held_;
      return latest;
    }
    const Duration gap = held_ > deep_in_burst ? sends_per_look * burst_gap : burst_gap;
    const bool in_burst = pump.read_clock() - last_send_ < gap && pump.now() < latest;
    if (in_burst && !batch_is_full) {
      ++held_;
      last_send_ = pump.now();
      return latest;
    }
    protocol.set_cork(in_burst);
    run();
    protocol.set_cork(false);
    last_send_ = pump.read_clock();
    return never;
  }

 private:
  // Sends closer than this come from a loop: a transmission between them would take longer.
  static constexpr Duration burst_gap = std::chrono::microseconds(10);
  // A quarter of a report period, so that a burst does not delay the reading of reports.
  static constexpr Duration longest_hold = std::chrono::microseconds(500);
  // The full Ethernet frames that fit one offloaded send of 64 KiB.
  static constexpr std::size_t batch_packets = 44;
  // Reading the clock costs a quarter of a small send, so deep in a burst only every eighth does.
  static constexpr std::size_t deep_in_burst = 64;
  static constexpr unsigned sends_per_look = 8;

  std::uint64_t transmissions_ = 0;
  std::size_t held_ = 0;  // Sends since the last transmission.
  Time last_send_{};
};

}  // namespace verbcast::detail
