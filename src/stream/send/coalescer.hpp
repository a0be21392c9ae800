#pragma once

#include "driver/pump.hpp"
#include "stream/send/sender_protocol.hpp"

namespace verbcast::detail {

/// Decides after each send() whether to transmit at once. It has the aim of Nagle's algorithm, but
/// goes by the program's own pace, as Linux's TCP autocorking does. Nothing tells that a burst is
/// over but a timer, so a short burst leaves message by message, and only a long one shares
/// packets.
class SendCoalescer {
 public:
  static constexpr Duration shortest_hold = std::chrono::microseconds(50);

  /// Either calls `run`, which receives and transmits, and returns `never`; or returns the time by
  /// which a timer must do so.
  template <typename Run>
  Time after_send(SenderProtocol& protocol, Pump& pump, Run run) {
    if (std::exchange(transmissions_, pump.transmissions()) != pump.transmissions()) held_ = 0;
    const bool batch_is_full = protocol.new_packets() >= batch_packets;
    if (held_ >= deep_in_burst && held_ % sends_per_look != 0 && !batch_is_full) {
      ++held_;
      return held_until_;
    }
    const Duration pause = pump.read_clock() - last_send_;
    const bool in_burst = pause < (held_ > deep_in_burst ? sends_per_look * burst_gap : burst_gap);
    if (!in_burst) begin_burst(pause, pump.now());
    const bool eager = eager_sends_ > 0 && protocol.window().waiting() == 1;
    const bool shares = in_burst && !eager && pump.now() < pump.last_receive() + longest_hold;
    if (shares && !batch_is_full) {
      // The longer a burst has lasted, the less likely it is to end now.
      if (held_++ == 0)
        held_until_ =
            pump.now() + std::clamp((pump.now() - burst_began_) / 8, shortest_hold, longest_hold);
      last_send_ = pump.now();
      return held_until_;
    }
    if (in_burst && eager) --eager_sends_;
    protocol.set_cork(shares);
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

  // Pauses earn the eager sends, so a program that hardly pauses spends little time on them.
  void begin_burst(Duration pause, Time now) noexcept {
    constexpr Duration::rep most_eager_sends = 16;
    constexpr Duration pause_per_send = 10 * burst_gap;
    eager_sends_ = std::min(eager_sends_ + (pause / pause_per_send), most_eager_sends);
    if (pause >= pause_per_send) burst_began_ = now;
  }

  std::uint64_t transmissions_ = 0;
  std::size_t held_ = 0;  // Sends since the last transmission.
  Duration::rep eager_sends_ = 0;
  Time burst_began_{};
  Time held_until_{};
  Time last_send_{};
};

}  // namespace verbcast::detail
