// Runs a rank's collectives on the transport, in the order that they were started.
#pragma once

#include <deque>

#include <verbcast/team.hpp>

#include "team/collective.hpp"
#include "team/transport.hpp"

namespace verbcast::detail {

class CollectiveQueue {
 public:
  explicit CollectiveQueue(TeamTransport& transport) : transport_(transport) {}

  /// Requires at least one step.
  Ticket start(Collective collective) {
    queue_.push_back(std::move(collective));
    return Ticket{started() - 1};
  }
  /// Sends and takes what it can. Throws Error if ranks disagree, or one that is needed has left.
  void advance(Time now);
  /// Whether advance() could put more in the send window.
  [[nodiscard]] bool can_append() const noexcept;
  /// As in Protocol.
  [[nodiscard]] Time coalesce_until() const noexcept;

  /// Every ticket below this is complete.
  [[nodiscard]] std::uint64_t completed() const noexcept { return completed_; }
  [[nodiscard]] std::uint64_t started() const noexcept { return completed_ + queue_.size(); }
  /// The first collective that is not complete, or null.
  [[nodiscard]] const Collective* current() const noexcept {
    return queue_.empty() ? nullptr : &queue_.front();
  }
  /// Of the present step.
  [[nodiscard]] std::span<const Collective::Receive> receives() const noexcept;
  [[nodiscard]] std::optional<Ticket> degraded_at() const noexcept { return degraded_at_; }

 private:
  /// Returns whether that completed it.
  bool advance_step(Collective::Step& step, Time now);
  /// Whether the present step may send.
  [[nodiscard]] bool has_turn() const noexcept;
  void append(Collective::Step& step);
  /// Takes what the present step awaits of that stream, and checks what follows.
  void read(RankStream& from);
  /// Returns whether the receive is complete.
  bool fill(Collective::Receive& receive, RankStream& from);
  void accept(Collective::Receive& receive, const Delivery& delivery);
  /// Throws if the stream's next message is for a collective in which nothing is awaited from it.
  void reject_stray(RankStream& from) const;
  /// The steps of the first collective, from the present one on.
  [[nodiscard]] std::span<const Collective::Step> steps_left() const noexcept;

  TeamTransport& transport_;
  std::deque<Collective> queue_;
  std::size_t step_ = 0;  // Of the first collective.
  bool step_has_begun_ = false;
  std::size_t begun_ = 0;  // These two count the receives of the present step.
  std::size_t received_ = 0;
  std::uint64_t completed_ = 0;
  bool degrading_ = false;  // A preface of the first collective says so.
  std::optional<Ticket> degraded_at_;
};

}  // namespace verbcast::detail
