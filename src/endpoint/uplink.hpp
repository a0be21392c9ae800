// A fabric that outlasts its network. It notices when the interface or the device goes, and opens
// the fabric anew when they are back.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/backoff.hpp"
#include "base/network_namespace.hpp"
#include "base/poller.hpp"
#include "discovery/netlink.hpp"
#include "fabric/fabric.hpp"

namespace verbcast::detail {

class RemovalWatch;

class Uplink {
 public:
  /// Whoever holds links or registrations of the fabric.
  class User {
   public:
    User() = default;
    User(const User&) = delete;
    User& operator=(const User&) = delete;
    virtual ~User() = default;

    virtual void on_outage(const Error& cause) = 0;
    /// During an outage: the fabric is about to go, so let go of all that is its own.
    virtual void on_closing() = 0;
    /// The outage is over. After on_closing(), the fabric is a new one.
    virtual void on_restored(bool reopened) = 0;
  };

  /// `chores` is readable whenever tend() or the fabric's progress() has work. Throws Error.
  Uplink(FabricConfig config, Poller& chores);
  Uplink(const Uplink&) = delete;
  Uplink& operator=(const Uplink&) = delete;
  ~Uplink();

  /// While it is closed, one that carries nothing.
  Fabric* operator->() const noexcept { return fabric_.get(); }
  /// With the interface as it is now, or was before the outage.
  [[nodiscard]] const FabricConfig& config() const noexcept { return config_; }
  [[nodiscard]] const std::optional<Error>& outage() const noexcept { return outage_; }
  /// Those of every fabric that it has had.
  [[nodiscard]] Counters counters() const noexcept;

  /// Call it after the fabric's progress(). `impatient` does not wait for the next planned attempt.
  void tend(User& user, bool impatient = false);

 private:
  std::optional<Error> take_changes();
  std::optional<Error> apply(const NetdevChange& change);
  std::optional<Error> compare_with_host();
  [[nodiscard]] bool is_tied_to_first_address() const noexcept;
  [[nodiscard]] bool needs(const IpAddress& address) const noexcept;
  [[nodiscard]] bool is_better_source(const IpAddress& address) const noexcept;
  [[nodiscard]] Interface find_steady_interface();
  void restore(User& user);
  void open(FabricConfig config);
  void close(User& user);

  FabricConfig config_;
  Poller& chores_;
  ino_t network_namespace_ = network_namespace();
  std::optional<NetdevMonitor> monitor_;
  std::unique_ptr<RemovalWatch> removal_;
  std::unique_ptr<Fabric> fabric_;
  bool closed_ = false;
  bool missed_changes_ = false;
  bool link_deleted_ = false;  // Its memberships are gone, even if it is back with the same index.
  std::optional<Error> outage_;
  std::vector<IpAddress> sources_;  // What the fabric was sending from when the outage began.
  Backoff attempts_;
  std::optional<Timer> timer_;
  Counters closed_counters_;
};

}  // namespace verbcast::detail
