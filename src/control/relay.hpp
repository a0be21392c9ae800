// How a process hears the control group when its device can attach no more queue pairs to that: 8
// on irdma, 56 on Soft-RoCE. To send needs no attachment, and neither does unicast. So two
// processes of the same host that are attached pass on all that they hear. No I/O and no clock.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include <verbcast/datagram.hpp>

#include "base/clock.hpp"

namespace verbcast::detail {

struct ControlPacket {
  std::optional<Peer> to{};  ///< Empty for the group.
  std::vector<std::byte> bytes{};
};
using ControlOutbox = std::deque<ControlPacket>;

/// The side of a process that is attached.
class RelayServer {
 public:
  /// Takes any packet from another process, and passes it on or answers it. `own` is our GID.
  void handle(Bytes packet, const Peer& source, const Gid& own, Time now, ControlOutbox& out);
  /// For our own packets too, since not every device loops multicast back.
  void pass_on(Bytes packet, const Peer& source, Time now, ControlOutbox& out);

 private:
  struct Lease {
    Peer client;
    Time ends;
  };

  std::map<Qpn, Lease> leases_;
};

/// The side of a process that is not.
class RelayClient {
 public:
  struct Heard {
    Bytes packet;
    Peer source;
  };

  explicit RelayClient(Time now) noexcept : next_turn_(now), alone_since_(now) {}

  /// Gives what a relay has passed on, unless the other relay has already.
  std::optional<Heard> handle(Bytes packet, const Peer& source, Time now, ControlOutbox& out);
  void poll(Time now, ControlOutbox& out);
  [[nodiscard]] Time deadline() const noexcept { return next_turn_; }

  /// Whether any relay passes packets on.
  [[nodiscard]] bool hears() const noexcept { return alone_since_ == never; }
  /// Whether all relays have gone, so that there may be room to attach by now.
  [[nodiscard]] bool has_lost_all() const noexcept { return has_heard_ && !hears(); }
  /// Whether it has sought a relay for long, in vain.
  [[nodiscard]] bool is_hopeless(Time now) const noexcept;

 private:
  struct Relay {
    Peer address;
    Time last_heard;
    std::deque<std::size_t> unmatched{};  ///< Hashes of what only this one has passed on so far.
  };

  bool is_copy(Relay& from, Bytes packet);

  std::vector<Relay> relays_;
  Time next_turn_;
  Time next_search_{};
  Time alone_since_;
  bool has_heard_ = false;
};

}  // namespace verbcast::detail
