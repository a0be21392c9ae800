// What connects either stream protocol to an endpoint, the clock and the service thread.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include <verbcast/endpoint.hpp>

#include "base/json_object.hpp"
#include "base/poller.hpp"
#include "endpoint/service_thread.hpp"

namespace verbcast::detail {

class Driver {
 public:
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  [[nodiscard]] bool inherited() const noexcept { return stamp_.inherited(); }
  [[nodiscard]] const Endpoint& endpoint() const noexcept { return endpoint_; }
  [[nodiscard]] const Membership& membership() const noexcept { return member_; }
  void wait_joined(Duration timeout);
  int fd();

 protected:
  /// One call by the owner. It holds the lock, and at its end sets the timer and the descriptor.
  class Turn {
   public:
    explicit Turn(Driver& driver);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

    /// False in a forked child, and once the driver has failed.
    explicit operator bool() const noexcept { return lock_.owns_lock() && !driver_.error_; }
    [[nodiscard]] bool locked() const noexcept { return lock_.owns_lock(); }
    /// Nothing that the timer or the descriptor depend on has changed.
    void keep_brief() noexcept { brief_ = true; }
    /// Throws Error in those cases.
    void check() const;

    /// Works, and sleeps without the lock, until `done()`, a failure or the timeout.
    template <typename Done>
    bool wait(Duration timeout, Done done) {
      if (!*this) return false;
      const Time deadline = deadline_after(timeout);
      for (bool slept = false;; slept = true) {
        driver_.pump(slept);
        if (done()) return true;
        if (!*this || driver_.now_ >= deadline) return false;
        sleep(deadline);
      }
    }

   private:
    void sleep(Time deadline);

    Driver& driver_;
    std::unique_lock<std::mutex> lock_;
    bool brief_ = false;
  };

  Driver(const Group& group, const EndpointOptions& options, Role role);

  /// A derived class calls the first at the end of its constructor, and the second at the start of
  /// its destructor. While the owner is at work, the service thread looks in after each `patience`.
  void start_service(Duration patience);
  void stop_service() noexcept;

  /// Reads what has come, and sends what is due. `woken` says that a descriptor was readable.
  void pump(bool woken = false);
  /// Has the timer ring by then, whatever the protocol's deadline.
  void wake_by(Time time) noexcept;
  /// The owner is about to wait for packets, so they need not wake the service thread as well. The
  /// timer brings that back once the owner has gone.
  void attend() noexcept;
  void fail(const Error& error);

  [[nodiscard]] Endpoint& open_endpoint() noexcept { return endpoint_; }
  [[nodiscard]] Membership& member() noexcept { return member_; }
  [[nodiscard]] bool on_service_thread() const noexcept { return serving_; }
  /// The last time that the clock was read.
  [[nodiscard]] Time now() const noexcept { return now_; }
  [[nodiscard]] Time last_pump() const noexcept { return last_pump_; }
  Time read_clock() noexcept { return now_ = Clock::now(); }
  /// The largest packet that this member can take.
  [[nodiscard]] std::size_t packet_size() const;
  /// Fails unless packets of that size, which the members have agreed on, fit again in time.
  void require_room_for(std::size_t size, Duration within);

 private:
  virtual void on_joined() = 0;
  virtual void on_failed(const Error& error) = 0;
  /// After an outage. The endpoint may have another address.
  virtual void on_rejoined() {}
  /// For good.
  virtual void on_group_lost(const Error& error) { fail(error); }
  [[nodiscard]] virtual std::vector<JsonObject> report() = 0;
  /// Called between on_joined() and a failure.
  virtual void handle(const Datagram& datagram) = 0;
  virtual void transmit() = 0;
  [[nodiscard]] virtual Time deadline() = 0;
  /// Until then nothing that arrives is worth waking up for.
  [[nodiscard]] virtual Time restful_until() { return {}; }
  /// Whether the program's descriptor should be readable.
  [[nodiscard]] virtual bool has_work() = 0;

  bool serve();
  void take_events();
  void on_membership_joined();
  void answer_stat();
  void publish() noexcept;
  [[nodiscard]] Time next_wake() { return joined_ && !error_ ? deadline() : never; }

  ForkStamp stamp_;
  Progress progress_;
  std::mutex mutex_;
  Endpoint endpoint_;
  int endpoint_fd_;
  Membership member_;
  bool joined_ = false;  // At least once.
  std::optional<Error> error_;
  struct Cramped {
    Time until;
    Error error;
  };
  std::optional<Cramped> cramped_;

  Time now_{};
  Time last_pump_{};
  Time owner_seen_{};
  bool sleeping_ = false;
  bool serving_ = false;
  bool attended_ = false;
  Duration patience_{};
  Timer timer_;
  Time timer_rings_ = never;
  struct Outlet {
    Poller poller;
    Flag work_waiting;
  };
  std::optional<Outlet> outlet_;
  std::optional<Service> service_;
};

/// Destroys the driver, unless it is a parent's.
template <typename Derived>
void dispose(std::unique_ptr<Derived>& driver) noexcept {
  if (driver && driver->inherited()) abandon(std::move(driver));
}

/// Throws Error unless the option is in its range.
void check_stream_options(std::chrono::milliseconds deadline, std::size_t window,
                          std::size_t max_message);

}  // namespace verbcast::detail
