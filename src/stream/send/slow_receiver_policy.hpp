// What a sender does about a receiver that holds it up: one class for each SlowReceiver.
#pragma once

#include <memory>

#include "stream/send/receiver_table.hpp"
#include "stream/send/send_window.hpp"

namespace verbcast::detail {

/// How far a stream has come.
struct StreamPosition {
  Sequence sent = 0;
  bool started = false;  ///< It has had its first receivers.
  bool at_end = false;   ///< `sent` is final.
};

class SlowReceiverPolicy {
 public:
  static std::unique_ptr<SlowReceiverPolicy> make(SlowReceiver kind, Duration deadline);
  /// For teams, whose ranks may compute for hours: it waits, and has no deadline.
  static std::unique_ptr<SlowReceiverPolicy> wait_indefinitely();
  /// For transfers, which can send anything again: see stream/rounds.hpp.
  static std::unique_ptr<SlowReceiverPolicy> for_rounds(Duration deadline);

  SlowReceiverPolicy(const SlowReceiverPolicy&) = delete;
  SlowReceiverPolicy& operator=(const SlowReceiverPolicy&) = delete;
  virtual ~SlowReceiverPolicy() = default;

  /// Flow control: how far new data may be sent, given that there is data up to `wanted`.
  [[nodiscard]] virtual Sequence send_limit(Sequence wanted,
                                            const ReceiverTable::Summary& receivers,
                                            const SendWindow& window) const noexcept = 0;
  /// The serial at which sending stops until reports come.
  [[nodiscard]] virtual Serial flight_limit(
      const ReceiverTable::Summary& receivers) const noexcept {
    return receivers.flight_limit;
  }
  /// The packets before this one are released even if a receiver lacks them.
  [[nodiscard]] virtual Sequence drop_before(const ReceiverTable::Summary& /*receivers*/,
                                             const SendWindow& /*window*/) const noexcept {
    return 0;
  }
  /// Whether a receiver that is evicted for its silence could still be served as it expects.
  [[nodiscard]] virtual bool readmits(const StreamPosition& position) const noexcept {
    return !position.started;
  }
  [[nodiscard]] virtual std::uint8_t heartbeat_flags() const noexcept { return 0; }

  /// How long a stuck receiver may hold up the others before it is passed. With none, nobody is.
  void set_patience(std::optional<Duration> patience) noexcept { patience_ = patience; }
  /// Looks for receivers that have passed the deadline, if that is due.
  void review(ReceiverTable& receivers, const StreamPosition& position, Time now);
  [[nodiscard]] Time next_review() const noexcept { return next_review_; }

 protected:
  enum class Fault : std::uint8_t { none, silent, not_taking, not_repaired, not_confirming };

  explicit SlowReceiverPolicy(std::optional<Duration> deadline) noexcept
      : deadline_(deadline.value_or(Duration{})), next_review_(deadline ? Time{} : never) {}

  static const char* reason_for(Fault fault) noexcept;

 private:
  /// Called for every branch at every review.
  virtual void enforce(ReceiverTable& receivers, Branch& branch, Fault fault,
                       const StreamPosition& position) const = 0;
  [[nodiscard]] static Fault fault_of(const Branch& branch, const StreamPosition& position,
                                      Duration deadline, Time now) noexcept;

  Duration deadline_;
  Time next_review_;
  std::optional<Duration> patience_;
};

}  // namespace verbcast::detail
