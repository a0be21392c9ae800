// Runs the claim protocol and answers pings on the control group, once for all the endpoints of a
// process on one interface. It has a lock of its own, so it answers however busy those endpoints
// are.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "control/claim_protocol.hpp"
#include "control/ping_responder.hpp"
#include "control/relay.hpp"
#include "link/uplink.hpp"
#include "runtime/poller.hpp"
#include "runtime/service_thread.hpp"

namespace verbcast::detail {

struct ClaimNotice {
  ClaimOutcome outcome{};
  /// If set, the claim could not be made, and only the token of `outcome` is valid.
  std::optional<Error> error{};
};

/// Where one endpoint's notices wait. Only the channel touches it.
class ControlMailbox {
 public:
  /// Readable while a notice waits.
  [[nodiscard]] int fd() const noexcept { return flag_.fd(); }

 private:
  friend class ControlChannel;
  Flag flag_;
  std::vector<ClaimNotice> notices_;
};

/// The control group that the members of `group` are in.
IpAddress control_group_for(const FabricConfig& config, const Group& group) noexcept;

class ControlChannel final : private Uplink::User {
 public:
  /// The channel that reaches where an endpoint with `config` does. With automatic progress the
  /// service thread runs it; otherwise call run() when fd() is readable. Throws Error.
  static std::shared_ptr<ControlChannel> share(const FabricConfig& config, bool ipv4,
                                               Progress progress);

  ControlChannel(const FabricConfig& config, bool ipv4);

  /// As in ClaimProtocol. `mailbox` must last until release(). These two throw Error.
  ClaimToken claim(const Prefix& range, Duration claim_time, ControlMailbox& mailbox);
  ClaimToken hold(std::uint32_t address, ControlMailbox& mailbox);
  void release(ClaimToken token) noexcept;
  std::vector<ClaimNotice> collect(ControlMailbox& mailbox);

  /// Has pings for a group answered with `presence`, until withdraw() with the same `key`.
  void show(const void* key, const Presence& presence);
  void withdraw(const Gid& mgid, const void* key) noexcept;

  [[nodiscard]] int fd() const noexcept { return work_.fd(); }
  void run();
  [[nodiscard]] std::uint64_t dropped() const;

 private:
  struct Client {
    ControlMailbox* mailbox = nullptr;
    bool waiting = true;
  };

  template <typename Start>
  ClaimToken start(ControlMailbox& mailbox, Start start_protocol);
  void on_outage(const Error& cause) override;
  void on_closing() override;
  void on_restored(bool reopened) override;
  void join(Time now);
  /// False unless `cause` is that the device has no room on the group.
  bool join_unattached(const Error& cause, Time now);
  void leave() noexcept;
  void keep_joined(Time now);
  void pump();
  void answer(const Ping& ping, const Peer& pinger, Time now);
  void handle(Bytes packet, const Peer& source, Time now);
  bool read_packets(Time now);
  void write_packets();
  void discount_unsent();
  void notify(const ClaimNotice& notice);
  void fail_waiting(const Error& cause);

  mutable std::mutex mutex_;
  Poller work_;
  Uplink uplink_;
  Group group_;
  std::unique_ptr<GroupJoin> join_;
  Backoff rejoins_;
  Timer timer_;
  ClaimProtocol protocol_;
  PingResponder responder_;
  std::map<ClaimToken, Client> clients_;
  RelayServer relay_server_;
  struct Unattached {
    Error cause;
    RelayClient relays;
  };
  std::optional<Unattached> unattached_;
  std::vector<ClaimRecord> records_;
  ControlOutbox outbox_;
  std::uint64_t dropped_ = 0;
  bool has_sent_ = false;  // Since discount_unsent() last ran.
  std::uint64_t unsent_checked_at_ = 0;
  std::uint64_t unsent_ = 0;
  unsigned unsent_in_a_row_ = 0;
  std::optional<Service> service_;  // Last, so that it stops first.
};

}  // namespace verbcast::detail
