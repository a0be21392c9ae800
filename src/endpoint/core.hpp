// What an endpoint's handles share: the open endpoint, its one lock, and its ways of waiting.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "base/network_namespace.hpp"
#include "endpoint/open_endpoint.hpp"
#include "runtime/service_thread.hpp"

namespace verbcast::detail {

class Core {
 public:
  explicit Core(Settings settings);

  [[nodiscard]] const Settings& settings() const noexcept { return settings_; }
  [[nodiscard]] bool inherited() const noexcept { return stamp_.inherited(); }
  void close() noexcept;
  /// Whether a deferred `stat` request waits for the endpoint's stream. It takes no lock.
  [[nodiscard]] bool stat_is_waiting() const noexcept {
    return stat_is_waiting_.load(std::memory_order_relaxed);
  }

 private:
  friend class Call;

  bool serve();
  void do_housekeeping();
  void do_housekeeping_if_due();
  void update_descriptor() noexcept;

  Settings settings_;
  ForkStamp stamp_;
  ino_t network_namespace_ = network_namespace();
  std::mutex mutex_;
  std::unique_ptr<OpenEndpoint> open_;
  bool sleeping_ = false;  // The program is waiting in a call, which does the housekeeping.
  std::atomic<bool> housekeeping_due_{false};  // The service thread could not do it.
  std::atomic<bool> stat_is_waiting_{false};
  Time next_housekeeping_{};  // With manual progress.
  std::optional<Service> service_;
};

/// One public call by the program. It holds the lock, and at its end updates Endpoint::fd().
class Call {
 public:
  /// What a wait may be woken by, besides housekeeping.
  enum class Wake : std::uint8_t { housekeeping, datagrams, sends };

  /// `core` may be null.
  explicit Call(Core* core) noexcept {
    if (core == nullptr || core->inherited()) return;
    lock_ = std::unique_lock(core->mutex_);
    if (!core->open_) return;
    core_ = core;
    core->do_housekeeping_if_due();
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    if (core_ != nullptr) core_->update_descriptor();
  }

  /// False if the endpoint is closed, or inherited through fork.
  explicit operator bool() const noexcept { return core_ != nullptr; }
  /// Throws Error in those cases.
  OpenEndpoint& require_open() const;  // NOLINT(modernize-use-nodiscard): also called just to throw
  OpenEndpoint* operator->() const noexcept { return core_->open_.get(); }

  void do_housekeeping() const { core_->do_housekeeping(); }

  /// Sleeps, without the lock, until `done()` or the timeout; and for at most `nap` at a time.
  template <typename Done>
  bool wait(Duration timeout, Wake wake, Done done, Duration nap = forever) {
    if (done()) return true;
    if (timeout <= Duration::zero()) return false;
    const Time deadline = deadline_after(timeout);
    do {
      const bool armed = arm(wake);
      // Only arming for datagrams tells of what came just before.
      if (wake == Wake::sends && done()) return true;
      sleep(wake, armed ? std::min(deadline, deadline_after(nap)) : Time{});
      if (done()) return true;
    } while (Clock::now() < deadline);
    return false;
  }

  /// Waits until all that was sent has left the host.
  bool flush(Duration timeout);

 private:
  [[nodiscard]] bool arm(Wake wake) const noexcept;
  void sleep(Wake wake, Time until);

  Core* core_ = nullptr;
  std::unique_lock<std::mutex> lock_;
};

/// How long a destructor waits for the local device. A working one needs microseconds.
inline constexpr Duration device_grace = std::chrono::seconds(1);

struct MemberState {
  std::shared_ptr<Core> core;
  Member member;
};

struct RegionState {
  std::shared_ptr<Core> core;
  RegionAccount account;
};

/// The core behind a Membership's or a Region's state, which is null in an empty handle.
template <typename State>
Core* core_of(const std::unique_ptr<State>& state) noexcept {
  return state ? state->core.get() : nullptr;
}

}  // namespace verbcast::detail
