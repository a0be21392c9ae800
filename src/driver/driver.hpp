// Runs one protocol on an endpoint: on the program's thread during its calls, and on the service
// thread while the program is away.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "driver/endpoint_port.hpp"
#include "runtime/poller.hpp"
#include "runtime/service_thread.hpp"

namespace verbcast::detail {

/// The callbacks of start() run on either thread, under the driver's lock. An owner declares its
/// Driver as its last member, so that they have ended before what they use is destroyed.
class Driver {
 public:
  struct Options {
    Role role = Role::full;
    std::size_t max_reply_groups = 0;
    /// While the program is in a call, the service thread looks again after this long.
    Duration service_retry{};
    /// A program that called this recently is likely to call again, and to do the work sooner.
    Duration program_is_near = std::chrono::microseconds(200);
    /// After an outage, how long the MTU may stay too small for the protocol's packets.
    Duration mtu_grace{};
    /// The protocol can go on by unicast, so it does not fail when its group is lost for good.
    bool survives_group_loss = false;
    std::optional<Key> key{};
  };
  struct Callbacks {
    /// Called once the group is joined, and so the packet size is known. May throw Error.
    std::function<std::unique_ptr<Protocol>()> make_protocol;
    /// Whether the program has something to take, and so fd() is to be readable.
    std::function<bool()> has_work;
    /// A descriptor of the owner's for rare events, and what to call when it may be readable.
    int event_fd = -1;
    std::function<void()> read_events{};
  };

  /// One public call by the program. It holds the lock, and at its end sets the timer and fd().
  class UserCall {
   public:
    explicit UserCall(Driver& driver);
    UserCall(const UserCall&) = delete;
    UserCall& operator=(const UserCall&) = delete;
    ~UserCall();

    /// False in a forked child, and once the driver has failed.
    explicit operator bool() const noexcept { return locked() && !driver_.error_; }
    /// False only in a forked child.
    [[nodiscard]] bool locked() const noexcept { return lock_.owns_lock(); }
    /// Throws Error unless the driver is usable.
    void check() const;
    /// The call has changed nothing that the timer or fd() depend on.
    void skip_update() noexcept { updates_ = false; }

    /// Runs the protocol, and sleeps without the lock, until `done()`, a failure or the timeout.
    template <typename Done>
    bool wait(Duration timeout, Done done) {
      if (!*this) return false;
      const Time deadline = deadline_after(timeout);
      for (bool slept = false;; slept = true) {
        driver_.run(slept);
        if (done()) return true;
        if (!*this || driver_.pump_.now() >= deadline) return false;
        if (!driver_.pump_.was_cut_short()) sleep(deadline);
      }
    }

   private:
    void sleep(Time deadline);

    Driver& driver_;
    std::unique_lock<std::mutex> lock_;
    bool updates_ = true;
  };

  /// Opens the endpoint, and starts the join. Throws Error.
  Driver(const Group& group, const EndpointOptions& endpoint, const Options& options);
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  /// Closes the protocol.
  ~Driver();

  /// Throws Error.
  void start(Callbacks callbacks);

  // These need no UserCall.
  [[nodiscard]] bool inherited() const noexcept { return stamp_.inherited(); }
  [[nodiscard]] EndpointPort& port() noexcept { return port_; }
  void wait_joined(Duration timeout);
  int fd();
  /// What has been heard and what has not. `of_protocol` is called under the lock, if there is one.
  std::string diagnosis(const std::function<std::string()>& of_protocol);
  /// As PacketGuard::key_mismatch().
  std::string key_mismatch();
  /// A protocol's counters, with the packets that were dropped before they reached it.
  StreamCounters with_guards_drops(const StreamCounters& of_protocol);

  // These are for use within a UserCall or a callback.
  [[nodiscard]] const std::optional<Error>& error() const noexcept { return error_; }
  [[nodiscard]] Pump& pump() noexcept { return pump_; }
  /// Reads what has come, and sends what is due. `woken` says that a descriptor was readable.
  void run(bool woken = false);
  /// Has the timer fire by then, whatever the protocol's deadline.
  void wake_by(Time time) noexcept {
    if (time < timer_due_) timer_.set(timer_due_ = time);
  }
  /// The program is about to wait for packets, so they need not wake the service thread as well.
  /// The timer hands them back to that once the program has gone.
  void claim_packets() noexcept;

 private:
  struct MtuTooSmall {
    Time fails_at;
    Error error;
  };
  struct ReadyFd {
    Poller poller;
    Flag has_work;
  };

  bool serve();
  void read_events();
  void on_joined();
  void make_protocol();
  void fail(const Error& error);
  void update_timer_and_fd() noexcept;
  [[nodiscard]] std::vector<StreamSnapshot> snapshot() const;

  ForkStamp stamp_;
  Options options_;
  Progress progress_;
  Callbacks callbacks_;
  std::mutex mutex_;
  std::unique_ptr<Protocol> protocol_;  // It outlives the port, which has registered its memory.
  EndpointPort port_;
  int endpoint_fd_;
  Pump pump_{port_};
  bool joined_ = false;  // At least once.
  std::optional<Error> error_;
  std::optional<MtuTooSmall> mtu_too_small_;

  Time program_seen_{};
  bool program_sleeps_ = false;
  bool packets_claimed_ = false;
  Timer timer_;
  Time timer_due_ = never;
  std::optional<ReadyFd> ready_fd_;
  std::optional<Service> service_;
};

/// For the destructor of a public handle. In a forked child, the parent's state is left untouched.
template <typename State>
void dispose(std::unique_ptr<State>& state) noexcept {
  if (state && state->driver().inherited()) abandon(std::move(state));
}

}  // namespace verbcast::detail
