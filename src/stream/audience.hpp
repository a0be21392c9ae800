// A sender's receivers: who they are, how far they have come, and what to do about slow ones.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "base/bounded_queue.hpp"
#include "stream/congestion.hpp"
#include "stream/control.hpp"

namespace verbcast::detail {

class Audience {
 public:
  struct Listener {
    ReceiverId id{};
    Peer address{};
    std::string name{};
    Verdict welcome{};
    Congestion path;

    Sequence acknowledged = welcome.first_packet;
    Sequence consumed = welcome.first_packet;
    std::size_t slots = 0;
    std::uint8_t overruns = 0;
    Serial serial = 0;        ///< The latest that it has named,
    std::uint32_t heard = 0;  ///< and how many packets it had heard by then.
    Time reported{};
    Time progressed{};
    Time overrun_told{};
    bool stalled = false;
    unsigned futile_spells = 0;  ///< In a row, in which it asked for repair and got none.
    Time futile_since{};
  };

  /// The least favourable of each, over all receivers.
  struct Summary {
    Sequence acknowledged = 0;
    Sequence room_until = 0;
    Serial flight_until = 0;
    double rate = 0;
    Duration round_trip{};
  };

  explicit Audience(const SenderOptions& options)
      : policy_(options.slow_receiver), deadline_(options.deadline) {}

  [[nodiscard]] std::size_t size() const noexcept { return listeners_.size(); }
  [[nodiscard]] const std::map<ReceiverId, Listener>& listeners() const noexcept {
    return listeners_;
  }
  /// The caller may change it.
  Listener* find(ReceiverId id) noexcept;
  void add(Listener listener);
  /// `kind` is confirmed, left or evicted.
  void remove(ReceiverId id, SenderEvent::Kind kind, std::string reason = {});
  void note_overrun(Listener& listener, Time now);
  /// Applies the policy. `sent` is how far receivers could have come, and is final if `finished`.
  void review(Sequence sent, bool finished, Time now);
  void set_share(double share) noexcept {
    if (std::exchange(share_, share) != share) summary_.reset();
  }
  [[nodiscard]] double share() const noexcept { return share_; }
  /// Unbounded and unlimited if there is no receiver.
  const Summary& summary() noexcept;
  /// As StreamSender::receivers().
  [[nodiscard]] std::vector<ReceiverStatus> ranked(Sequence sent) const;

  void tell(const Verdict& verdict);
  std::map<ReceiverId, Verdict>& verdicts() noexcept { return verdicts_; }
  [[nodiscard]] bool has_verdicts() const noexcept { return !verdicts_.empty(); }
  BoundedQueue<SenderEvent>& events() noexcept { return events_; }

 private:
  void report(const Listener& listener, SenderEvent::Kind kind, std::string reason = {});
  [[nodiscard]] const char* complaint(const Listener& listener, Sequence sent, bool finished,
                                      Time now) const noexcept;

  SlowReceiver policy_;
  Duration deadline_;
  double share_ = 1;
  std::map<ReceiverId, Listener> listeners_;
  std::optional<Summary> summary_;
  std::map<ReceiverId, Verdict> verdicts_;
  BoundedQueue<SenderEvent> events_;
};

}  // namespace verbcast::detail
