// The parts of an endpoint, wired together. They end when the endpoint is closed, whereas handles
// may keep its Core for longer. Every call is made under the Core's lock.
#pragma once

#include <optional>

#include "endpoint/membership_table.hpp"
#include "endpoint/ready_descriptor.hpp"
#include "endpoint/receive_path.hpp"
#include "endpoint/send_path.hpp"
#include "stat/server.hpp"

namespace verbcast::detail {

class OpenEndpoint final : private Uplink::User {
 public:
  explicit OpenEndpoint(const Settings& settings);

  /// Gives `member` its id. Throws Error.
  void join(Member& member);
  void leave(Member& member) { memberships_.leave(member); }
  /// Gives `region` its id. Throws Error.
  void add_region(RegionAccount& region, Bytes memory);
  [[nodiscard]] EndpointKeys& keys() noexcept { return memberships_.keys(); }

  [[nodiscard]] Fabric& fabric() const noexcept { return uplink_.fabric(); }
  [[nodiscard]] SendPath& send_path() noexcept { return send_path_; }
  [[nodiscard]] ReceivePath& receive_path() noexcept { return receive_path_; }

  [[nodiscard]] bool has_membership_events() noexcept { return !memberships_.events().empty(); }
  std::optional<Event> pop_event() noexcept;
  [[nodiscard]] Counters counters();

  /// Housekeeping is all work off the data path: joins, claims, outages and `verbcast stat`.
  void do_housekeeping();
  /// Readable when do_housekeeping() has work.
  [[nodiscard]] int housekeeping_fd() const noexcept { return housekeeping_.fd(); }

  /// Endpoint::fd(), which is made on first use. Throws Error.
  int fd();
  /// Null until fd() has been called.
  [[nodiscard]] ReadyDescriptor* ready_descriptor() noexcept { return ready_ ? &*ready_ : nullptr; }
  /// At the end of each call. Returns whether a `stat` request waits for answer_stat().
  bool update_ready_descriptor() noexcept { return ready_ && update(*ready_); }

  /// A stream's lock comes before its endpoint's, so housekeeping cannot read a stream's counters.
  /// While `deferred`, requests make fd() readable, and the stream calls answer_stat().
  void defer_stat(bool deferred);
  void answer_stat(std::vector<StreamSnapshot> streams);

 private:
  void on_outage(const Error& cause) override;
  void on_closing() override;
  void on_restored(bool reopened) override;
  bool update(ReadyDescriptor& ready) noexcept;

  Poller housekeeping_;
  Uplink uplink_;
  SendPath send_path_;
  ControlClient control_;
  SubscriptionTable subscriptions_;
  MembershipTable memberships_;
  ReceivePath receive_path_;
  StatServer stat_;
  bool stat_deferred_ = false;
  std::optional<ReadyDescriptor> ready_;
  std::uint64_t last_id_ = 0;
};

}  // namespace verbcast::detail
