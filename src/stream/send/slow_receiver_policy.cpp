#include "stream/send/slow_receiver_policy.hpp"

#include <limits>

namespace verbcast::detail {
namespace {

/// Every receiver's window binds the sender. At the deadline both ends are told, and no more.
class WaitPolicy final : public SlowReceiverPolicy {
 public:
  explicit WaitPolicy(std::optional<Duration> deadline) noexcept : SlowReceiverPolicy(deadline) {}

  [[nodiscard]] Sequence send_limit(Sequence wanted, const ReceiverTable::Summary& receivers,
                                    const SendWindow& /*window*/) const noexcept override {
    return std::min(wanted, receivers.send_limit);
  }

 private:
  void enforce(ReceiverTable& receivers, Branch& branch, Fault fault,
               const StreamPosition& /*position*/) const override {
    const bool stalled = fault != Fault::none;
    if (!std::exchange(branch.stalled, stalled) && stalled)
      receivers.raise(branch, SenderEvent::Kind::stalled, reason_for(fault));
  }
};

/// The stream passes a silent or stuck receiver for as long as the send window holds what that one
/// lacks. At the deadline it is evicted.
class EvictPolicy : public SlowReceiverPolicy {
 public:
  explicit EvictPolicy(Duration deadline) noexcept : SlowReceiverPolicy(deadline) {}

  [[nodiscard]] Sequence send_limit(Sequence wanted, const ReceiverTable::Summary& receivers,
                                    const SendWindow& window) const noexcept override {
    const Sequence limit = std::min(wanted, receivers.healthy_send_limit);
    if (limit <= receivers.stuck_send_limit) return limit;
    return std::min(limit, std::max(receivers.stuck_send_limit,
                                    window.reach_from(block_start(receivers.stuck_consumed))));
  }

 protected:
  void enforce(ReceiverTable& receivers, Branch& branch, Fault fault,
               const StreamPosition& position) const override {
    if (fault == Fault::silent && readmits(position)) {
      receivers.let_lapse(branch);
    } else if (fault != Fault::none) {
      receivers.evict(branch, reason_for(fault));
    }
  }
};

/// No receiver holds the stream up. Half of the window is kept for repair, and what is older
/// becomes a gap for those that lack it.
class RunAheadPolicy final : public EvictPolicy {
 public:
  using EvictPolicy::EvictPolicy;

  [[nodiscard]] Sequence send_limit(Sequence wanted, const ReceiverTable::Summary& /*receivers*/,
                                    const SendWindow& /*window*/) const noexcept override {
    return wanted;
  }
  [[nodiscard]] Serial flight_limit(
      const ReceiverTable::Summary& /*receivers*/) const noexcept override {
    return std::numeric_limits<Serial>::max();
  }
  [[nodiscard]] Sequence drop_before(const ReceiverTable::Summary& /*receivers*/,
                                     const SendWindow& window) const noexcept override {
    return window.start_of_newer_half();
  }
  [[nodiscard]] bool readmits(const StreamPosition& position) const noexcept override {
    return !position.at_end;
  }
  [[nodiscard]] std::uint8_t heartbeat_flags() const noexcept override {
    return Heartbeat::runs_ahead;
  }

 private:
  // Only at the end does the sender wait, and so only then is being slow a fault.
  void enforce(ReceiverTable& receivers, Branch& branch, Fault fault,
               const StreamPosition& position) const override {
    if (fault == Fault::silent || position.at_end)
      EvictPolicy::enforce(receivers, branch, fault, position);
  }
};

/// What only passed receivers lack is dropped once it fills half of the window. A program that
/// takes nothing is not at fault here, since its answers tell the transfer whether it is at work.
class RoundsPolicy final : public EvictPolicy {
 public:
  using EvictPolicy::EvictPolicy;

  [[nodiscard]] Sequence drop_before(const ReceiverTable::Summary& receivers,
                                     const SendWindow& window) const noexcept override {
    if (receivers.awaited == receivers.acknowledged) return 0;
    return std::min(block_start(receivers.awaited), window.start_of_newer_half());
  }
  [[nodiscard]] std::uint8_t heartbeat_flags() const noexcept override {
    return Heartbeat::runs_ahead;
  }

 private:
  void enforce(ReceiverTable& receivers, Branch& branch, Fault fault,
               const StreamPosition& position) const override {
    if (fault == Fault::silent || (fault == Fault::not_repaired && !branch.aside))
      EvictPolicy::enforce(receivers, branch, fault, position);
  }
};

}  // namespace

std::unique_ptr<SlowReceiverPolicy> SlowReceiverPolicy::for_rounds(Duration deadline) {
  return std::make_unique<RoundsPolicy>(deadline);
}

std::unique_ptr<SlowReceiverPolicy> SlowReceiverPolicy::make(SlowReceiver kind, Duration deadline) {
  if (kind == SlowReceiver::wait) return std::make_unique<WaitPolicy>(deadline);
  if (kind == SlowReceiver::run_ahead) return std::make_unique<RunAheadPolicy>(deadline);
  return std::make_unique<EvictPolicy>(deadline);
}

std::unique_ptr<SlowReceiverPolicy> SlowReceiverPolicy::wait_indefinitely() {
  return std::make_unique<WaitPolicy>(std::nullopt);
}

void SlowReceiverPolicy::review(ReceiverTable& receivers, const StreamPosition& position,
                                Time now) {
  if (now < next_review_) return;
  // Often enough to act within a quarter of the deadline after it has passed.
  next_review_ = now + std::min(keepalive, deadline_ / 4);
  receivers.for_each_branch([&](Branch& each) {
    // A receiver that has nothing to take is not to blame for taking nothing.
    if (each.consumed >= position.sent && !position.at_end)
      each.last_progress = each.last_consumed = now;
    // Merged figures do not say who is at fault, so a branch is taken apart well before it counts.
    if (each.head && each.members.size() > 1) {
      if (fault_of(each, position, deadline_ / 4, now) > Fault::silent) receivers.dissolve(each);
    } else {
      enforce(receivers, each, fault_of(each, position, deadline_, now), position);
    }
  });
  if (patience_) receivers.pass_stragglers(*patience_, now);
}

SlowReceiverPolicy::Fault SlowReceiverPolicy::fault_of(const Branch& branch,
                                                       const StreamPosition& position,
                                                       Duration deadline, Time now) noexcept {
  // A program may have real work to do before it confirms, such as syncing a file to its disk.
  constexpr int deadlines_to_confirm = 6;
  const Duration idle = now - branch.last_progress;
  if (now - branch.last_report > deadline) return Fault::silent;
  if (!branch.head) return Fault::none;  // Nothing else is known of them yet.
  if (branch.consumed >= position.sent) {
    return position.at_end && idle > deadlines_to_confirm * deadline ? Fault::not_confirming
                                                                     : Fault::none;
  }
  const bool holds_us_up = position.at_end || branch.acknowledged < position.sent ||
                           position.sent >= block_start(branch.consumed) + branch.slots;
  if (!holds_us_up || idle <= deadline) return Fault::none;
  if (branch.consumed < branch.acknowledged) return Fault::not_taking;
  // Its repairs may be waiting behind those of many others, and one that is lost proves little.
  constexpr unsigned fair_rounds = 4;
  return branch.futile_rounds >= fair_rounds || idle > deadlines_to_confirm * deadline
             ? Fault::not_repaired
             : Fault::none;
}

const char* SlowReceiverPolicy::reason_for(Fault fault) noexcept {
  switch (fault) {
    case Fault::silent: return stopped_answering;
    case Fault::not_taking: return "it stopped taking messages";
    case Fault::not_repaired: return "repairs do not reach it";
    case Fault::not_confirming: return "it did not confirm the end";
    case Fault::none: break;
  }
  return "";
}

}  // namespace verbcast::detail
