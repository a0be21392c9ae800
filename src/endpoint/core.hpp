// What an endpoint's handles share: its parts, its one lock, and its ways of waiting.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "base/network_namespace.hpp"
#include "endpoint/parts.hpp"
#include "endpoint/service_thread.hpp"

namespace verbcast::detail {

class Core {
 public:
  explicit Core(Settings settings);

  [[nodiscard]] const Settings& settings() const noexcept { return settings_; }
  [[nodiscard]] bool inherited() const noexcept { return stamp_.inherited(); }
  void close() noexcept;
  /// Whether a report is wanted that is left to the endpoint's stream. It takes no lock.
  [[nodiscard]] bool owes_report() const noexcept {
    return owes_report_.load(std::memory_order_relaxed);
  }

 private:
  friend class Call;

  bool serve();
  void do_chores();
  void do_chores_if_due();
  void publish() noexcept;

  Settings settings_;
  ForkStamp stamp_;
  ino_t network_namespace_ = network_namespace();
  std::mutex mutex_;
  std::unique_ptr<Parts> parts_;
  bool sleeping_ = false;                // The owner is waiting in a call, and does its own chores.
  std::atomic<bool> chores_due_{false};  // The service thread could not do them.
  std::atomic<bool> owes_report_{false};
  Time next_chores_{};  // With manual progress.
  std::optional<Service> service_;
};

/// One call by the owner. It holds the lock, and at its end brings the descriptor up to date.
class Call {
 public:
  /// What a wait may be woken by, besides chores.
  enum class Wake : std::uint8_t { chores, datagrams, sends };

  /// `core` may be null.
  explicit Call(Core* core) noexcept {
    if (core == nullptr || core->inherited()) return;
    lock_ = std::unique_lock(core->mutex_);
    if (!core->parts_) return;
    core_ = core;
    core->do_chores_if_due();
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    if (core_ != nullptr) core_->publish();
  }

  /// False if the endpoint is closed, or inherited through fork.
  explicit operator bool() const noexcept { return core_ != nullptr; }
  /// Throws Error in those cases.
  Parts& parts() const;  // NOLINT(modernize-use-nodiscard): also called just to throw
  Parts* operator->() const noexcept { return core_->parts_.get(); }

  void do_chores() const { core_->do_chores(); }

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

/// How long a destructor waits for the local device.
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
