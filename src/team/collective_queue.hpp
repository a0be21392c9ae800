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
  /// For so many collectives, all prefaces are in the stream.
  [[nodiscard]] std::uint64_t prefaced() const noexcept;
  /// What the present step still awaits.
  [[nodiscard]] std::span<const Collective::Receive> awaited() const noexcept;
  /// The rank from which a broadcast has had nothing yet, if it waits for one.
  [[nodiscard]] std::optional<std::size_t> awaited_root() const noexcept;
  [[nodiscard]] std::optional<Ticket> degraded_at() const noexcept { return degraded_at_; }

 private:
  void append(Collective::Step& step);
  /// Takes what has come for the present step, and returns whether that completed it.
  bool complete_step();
  /// Returns whether the receive is complete.
  bool fill(Collective::Receive& receive);
  void accept(Collective::Receive& receive, const Delivery& delivery);
  /// As RemoteRank::peek(), but passes over what is addressed to other ranks.
  const Delivery* peek(RemoteRank& from);
  /// Throws if a rank has sent something for a collective in which nothing is awaited from it.
  void reject_strays();
  /// The steps of the first collective, from the present one on.
  [[nodiscard]] std::span<const Collective::Step> steps_left() const noexcept;

  TeamTransport& transport_;
  std::deque<Collective> queue_;
  std::size_t step_ = 0;  // Of the first collective.
  std::uint64_t completed_ = 0;
  bool degrading_ = false;  // A preface of the first collective says so.
  std::optional<Ticket> degraded_at_;
};

}  // namespace verbcast::detail
