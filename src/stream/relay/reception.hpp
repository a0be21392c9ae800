// A receiver's judgement of the ways by which a stream reaches it, and when it tells the sender.
#pragma once

#include "stream/wire/control.hpp"

namespace verbcast::detail {

/// Silence proves nothing, since the sender or this process may have been stopped. So a way counts
/// as dead only once several packets have come by another, over some time, and none by it.
class Reception {
 public:
  /// `expects_keepalives` is false in a team, whose streams are silent while idle.
  explicit Reception(bool expects_keepalives) noexcept : expects_keepalives_(expects_keepalives) {}

  void note_multicast(std::size_t size, Time now) noexcept {
    multicast_ = {};
    last_heard_ = now;
    in_doubt_ = false;
    if (!hears_multicast_ || relayed_) [[unlikely]]
      note_return(size, now);
  }
  /// Call it for every heartbeat, by any way. Returns whether it is the latest so far.
  bool note_heartbeat(std::uint32_t serial, bool by_multicast, Time now) noexcept;
  /// The latest heartbeat has come straight from the sender, and by no other way.
  void note_answer(Time now) noexcept;
  void note_relayed(Stripes stripes, Time now) noexcept;
  void note_route(const Route& route, Time now) noexcept;
  /// The sender has given this receiver up, and so has its place in the trees.
  void forget_route() noexcept {
    relayed_ = false;
    starved_ = 0;
  }
  /// Slow links need more patience. `spacing` is that of reports.
  void set_spacing(Duration spacing) noexcept { patience_ = keepalive + (2 * spacing); }

  [[nodiscard]] bool hears_multicast() const noexcept { return hears_multicast_; }
  /// As the sender has it.
  [[nodiscard]] bool is_relayed() const noexcept { return relayed_; }
  [[nodiscard]] std::uint32_t route() const noexcept { return route_; }

  [[nodiscard]] Time deadline() const noexcept;
  /// Leaves out who it is from.
  Reach tell(Time now) noexcept;

 private:
  /// The packets that have come by other ways since the last by this one.
  struct Misses {
    unsigned count = 0;
    Time first = never;
  };

  bool is_dead_after_miss(Misses& way, unsigned enough, Time now) const noexcept;
  void note_return(std::size_t size, Time now) noexcept;
  void note_stripes_missed(Stripes stripes, Time now) noexcept;
  [[nodiscard]] Time call_due() const noexcept;

  bool expects_keepalives_;
  bool hears_multicast_ = true;
  bool has_lost_multicast_ = false;
  bool relayed_ = false;
  bool in_doubt_ = false;  // Nothing has come since a heartbeat that had to be asked for.
  bool has_news_ = false;
  Stripes starved_ = 0;
  std::uint16_t largest_multicast_ = 0;
  std::uint32_t route_ = 0;
  std::optional<std::uint32_t> latest_heartbeat_;
  Duration patience_ = keepalive;
  Misses multicast_;
  std::array<Misses, stripe_count> stripes_{};
  Time multicast_back_at_ = never;
  Time last_heard_ = never;
  Time last_told_{};
};

}  // namespace verbcast::detail
