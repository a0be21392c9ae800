// Answers receivers' needs with retransmissions or with parity.
//
// One parity packet can mend a different loss at every receiver, so a block costs only as many
// repairs as its unluckiest receiver lost (Nonnenmacher, Biersack and Towsley, "Parity-based loss
// recovery for reliable multicast transmission", 1998; NORM, RFC 5740).
#pragma once

#include "stream/send/emitter.hpp"
#include "stream/send/receiver_table.hpp"
#include "stream/send/repair_plan.hpp"
#include "stream/send/send_window.hpp"

namespace verbcast::detail {

class Repairer {
 public:
  Repairer(SendWindow& window, const ReceiverTable& receivers, Emitter& emitter) noexcept
      : window_(window), receivers_(receivers), emitter_(emitter) {}

  /// Plans repairs for the needs in a report. Returns whether the first need
  /// has been repaired before, in vain.
  bool plan(const Branch& branch, std::span<const Need> needs);
  /// After such a report, if the receiver has got nothing new either. Returns true each time that
  /// this has gone on for too long to be chance.
  static bool note_futile(Branch& branch, Time now) noexcept;

  /// The repair packets that wait to be sent.
  [[nodiscard]] std::size_t waiting() const noexcept { return plan_.waiting(); }
  /// Sends one batch of at most `allowance` packets. Requires waiting() > 0.
  void send(std::size_t allowance, Time now);
  /// After the window has released packets.
  void release() { plan_.release(window_.oldest()); }

 private:
  void resend(const RepairPlan::Task& task, std::size_t allowance, Time now);
  void send_parities(const RepairPlan::Task& task, std::size_t allowance, Time now);

  SendWindow& window_;
  const ReceiverTable& receivers_;
  Emitter& emitter_;
  RepairPlan plan_;
  ParityCoder coder_;
  std::vector<std::byte> parity_packets_;
};

}  // namespace verbcast::detail
