#include "driver/driver.hpp"

#include "endpoint/internal.hpp"
#include "runtime/log.hpp"
#include "stat/counters.hpp"

namespace verbcast::detail {

Driver::Driver(const Group& group, const EndpointOptions& endpoint, const Options& options)
    : options_(options),
      progress_(endpoint.progress),
      port_(group, endpoint, options.role, options.max_reply_groups, options.key),
      endpoint_fd_(port_.fd()) {}

Driver::~Driver() {
  // reset() empties `service_` before the service's last run is over, and serve() would use it to
  // hand claimed packets back.
  {
    const std::scoped_lock lock(mutex_);
    packets_claimed_ = false;
  }
  service_.reset();
  if (protocol_) protocol_->close(pump_.read_clock());
}

void Driver::start(Callbacks callbacks) {
  callbacks_ = std::move(callbacks);
  if (joined_) make_protocol();
  run();
  if (error_) throw Error(*error_);
  defer_stat(port_.endpoint(), true);
  update_timer_and_fd();
  if (progress_ == Progress::automatic) {
    service_.emplace(
        std::vector{endpoint_fd_, timer_.fd(), callbacks_.event_fd}, [this] { return serve(); },
        options_.service_retry);
  }
}

void Driver::wait_joined(Duration timeout) {
  const Membership& member = port_.membership();
  UserCall call(*this);
  if (call.wait(timeout, [&] { return joined_ && member.state() == Membership::State::joined; }))
    return;
  call.check();
  throw make_error(Status::timed_out, "the join to {} is still pending",
                   member.group().to_string());
}

std::string Driver::diagnosis(const std::function<std::string()>& of_protocol) {
  const UserCall call(*this);
  if (!call.locked()) return describe(Status::closed);
  if (call) run();
  return error_ ? error_->what() : port_.explain(protocol_ ? of_protocol() : "");
}

std::string Driver::key_mismatch() {
  UserCall call(*this);
  call.skip_update();
  return call.locked() ? port_.guard().key_mismatch() : "";
}

StreamCounters Driver::with_guards_drops(const StreamCounters& of_protocol) {
  UserCall call(*this);
  call.skip_update();
  return call.locked() ? sum(of_protocol, port_.guard().drops()) : of_protocol;
}

// A dropped packet's stream is unknown. It shows with the protocol's own strays: at a sender under
// its stream, and elsewhere under the id 0.
std::vector<StreamSnapshot> Driver::snapshot() const {
  if (!protocol_) return {};
  std::vector<StreamSnapshot> all = protocol_->snapshot();
  const StreamCounters& drops = port_.guard().drops();
  if (std::ranges::all_of(stream_counters,
                          [&](const auto& each) { return drops.*each.second == 0; }))
    return all;
  if (all.empty() || (!all.back().receivers && all.back().id != 0)) all.emplace_back();
  all.back().counters = sum(all.back().counters, drops);
  return all;
}

int Driver::fd() {
  const UserCall call(*this);
  if (!call.locked()) call.check();
  if (!ready_fd_) {
    ReadyFd made;
    for (const int fd : {made.has_work.fd(), endpoint_fd_, timer_.fd(), callbacks_.event_fd})
      made.poller.watch(fd);
    ready_fd_.emplace(std::move(made));
  }
  return ready_fd_->poller.fd();
}

// An exception would end the process on the service thread, and leave the protocol half changed.
void Driver::run(bool woken) try {
  if (!joined_) read_events();
  const bool heard = pump_.receive();
  // Events are rare, and asking for them costs system calls.
  if (!heard && (woken || ready_fd_)) read_events();
  if (mtu_too_small_ && pump_.now() >= mtu_too_small_->fails_at) [[unlikely]]
    fail(mtu_too_small_->error);
  if (port_.reply_groups().has_deferred()) [[unlikely]]
    port_.reply_groups().join_deferred();
  pump_.transmit();
  if (stat_is_waiting(port_.endpoint())) [[unlikely]]
    answer_stat(port_.endpoint(), snapshot());
} catch (const Error& error) {
  fail(error);
} catch (const std::bad_alloc&) {
  fail(Error(Status::no_resources, "out of memory"));
}

void Driver::read_events() {
  if (callbacks_.read_events && protocol_) callbacks_.read_events();
  const Membership& member = port_.membership();
  while (const auto event = port_.next_event()) {
    if (error_) continue;
    const bool lost = event->kind == EventKind::lost && member.state() == Membership::State::lost;
    if (event->kind == EventKind::failed || (lost && !options_.survives_group_loss)) {
      fail(Error(event->status, event->reason));
    } else if (event->kind == EventKind::joined) {
      on_joined();
    }
  }
}

void Driver::on_joined() {
  if (!joined_) {
    make_protocol();
    joined_ = true;  // Only now, so that wait_joined() throws if that has failed.
    return;
  }
  port_.reply_groups().resume();
  const std::size_t needed = protocol_ ? protocol_->resume(pump_.now()) : 0;
  const std::size_t allowed = port_.max_payload();
  if (allowed >= needed) return mtu_too_small_.reset();
  // An interface that is created again may be up before it has its MTU.
  mtu_too_small_ = {
      mtu_too_small_ ? mtu_too_small_->fails_at : pump_.now() + options_.mtu_grace,
      make_error(Status::too_large,
                 "the MTU has shrunk: the stream has packets of {} bytes, and {} now allows {}",
                 needed, port_.endpoint().interface().name, allowed)};
}

void Driver::make_protocol() {
  if (!callbacks_.make_protocol) return;
  protocol_ = callbacks_.make_protocol();
  pump_.set_protocol(protocol_.get());
}

void Driver::fail(const Error& error) {
  if (error_) return;
  error_ = error;
  log_line(LogLevel::info, "stopped using {}: {}", port_.membership().group(), error.what());
  pump_.set_protocol(nullptr);
  defer_stat(port_.endpoint(), false);
  if (protocol_) protocol_->abort(error);
}

// On the service thread. Returns false to be called again after Options::service_retry.
bool Driver::serve() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || program_sleeps_ || Clock::now() - program_seen_ < options_.program_is_near)
    return false;
  if (std::exchange(packets_claimed_, false) && service_) service_->listen(endpoint_fd_, true);
  port_.reply_groups().set_on_service_thread(true);
  run(true);
  port_.reply_groups().set_on_service_thread(false);
  update_timer_and_fd();
  return true;
}

void Driver::claim_packets() noexcept {
  if (service_ && !std::exchange(packets_claimed_, true)) service_->listen(endpoint_fd_, false);
}

// A timer that fires early does no harm, so it is set only to bring it forward or after it has
// fired; or to put it off while the program is at work, which costs less than waking the service
// thread.
void Driver::update_timer_and_fd() noexcept {
  if (!packets_claimed_ || ready_fd_) port_.arm();
  const Time now = pump_.now();
  const Time wake =
      std::min(pump_.deadline(), packets_claimed_ ? now + options_.service_retry : never);
  const Duration notice = packets_claimed_
                              ? std::min(options_.service_retry, std::max(wake, now) - now) / 2
                              : Duration{};
  if (timer_due_ <= now + notice) {
    timer_.set(timer_due_ = wake);
  } else {
    wake_by(wake);
  }
  if (ready_fd_)
    ready_fd_->has_work.set(callbacks_.has_work() || port_.reply_groups().has_deferred());
}

Driver::UserCall::UserCall(Driver& driver) : driver_(driver) {
  if (!driver.inherited()) lock_ = std::unique_lock(driver.mutex_);
}

Driver::UserCall::~UserCall() {
  if (!lock_) return;
  driver_.program_seen_ = driver_.pump_.now();
  if (updates_) driver_.update_timer_and_fd();
}

void Driver::UserCall::check() const {
  if (!lock_) throw Error(Status::closed, describe(Status::closed));
  if (driver_.error_) throw Error(*driver_.error_);
}

void Driver::UserCall::sleep(Time deadline) {
  const Pump::Sleep plan = driver_.pump_.plan_sleep(deadline);
  // A timer that fired would wake the service thread in vain, and keep it retrying while we sleep.
  if (driver_.timer_due_ <= plan.until) driver_.timer_.set(driver_.timer_due_ = never);
  if (plan.wakes_for_packets) driver_.port_.arm();
  driver_.program_sleeps_ = true;
  lock_.unlock();
  sleep_on(plan.wakes_for_packets ? driver_.endpoint_fd_ : -1, driver_.callbacks_.event_fd,
           plan.until);
  lock_.lock();
  driver_.program_sleeps_ = false;
}

}  // namespace verbcast::detail
