// An endpoint's fabric, kept open through outages. It notices when the interface or the RDMA device
// goes, and opens a new fabric when they are back.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/backoff.hpp"
#include "base/network_namespace.hpp"
#include "discovery/netlink.hpp"
#include "fabric/fabric.hpp"
#include "runtime/poller.hpp"

namespace verbcast::detail {

class DeviceWatch;

class Uplink {
 public:
  /// The owner of the fabric's group joins and memory registrations.
  class User {
   public:
    User() = default;
    User(const User&) = delete;
    User& operator=(const User&) = delete;
    virtual ~User() = default;

    virtual void on_outage(const Error& cause) = 0;
    /// During an outage: the fabric is about to go, so destroy its joins and registrations.
    virtual void on_closing() = 0;
    /// The outage is over. After on_closing(), the fabric is a new one.
    virtual void on_restored(bool reopened) = 0;
  };

  /// `housekeeping` is readable whenever poll_link() or the fabric's progress() has work. Throws
  /// Error.
  Uplink(FabricConfig config, Poller& housekeeping);
  Uplink(const Uplink&) = delete;
  Uplink& operator=(const Uplink&) = delete;
  ~Uplink();

  /// The fabric, or an IdleFabric during an outage.
  [[nodiscard]] Fabric& fabric() const noexcept { return *fabric_; }
  /// Has the interface as it is now, or as it was before the outage.
  [[nodiscard]] const FabricConfig& config() const noexcept { return config_; }
  [[nodiscard]] const std::optional<Error>& outage() const noexcept { return outage_; }
  /// The sums over the present fabric and all closed ones.
  [[nodiscard]] Counters counters() const noexcept;

  /// Reads the kernel's news of the interface, and begins or ends an outage. Call it after the
  /// fabric's progress(). With `retry_now`, an outage is looked at without waiting for the backoff.
  void poll_link(User& user, bool retry_now = false);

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
  Poller& housekeeping_;
  ino_t network_namespace_ = network_namespace();
  std::optional<NetdevMonitor> monitor_;
  std::unique_ptr<DeviceWatch> device_watch_;
  std::unique_ptr<Fabric> fabric_;
  bool closed_ = false;
  bool missed_changes_ = false;
  bool link_deleted_ = false;  // The kernel has dropped our joins, even if the index returns.
  std::optional<Error> outage_;
  std::vector<IpAddress> sources_;  // What the fabric was sending from when the outage began.
  Backoff attempts_;
  std::optional<Timer> timer_;
  Counters closed_counters_;
};

}  // namespace verbcast::detail
