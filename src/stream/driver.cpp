#include "stream/driver.hpp"

#include "endpoint/access.hpp"
#include "endpoint/core.hpp"
#include "stream/packet.hpp"

namespace verbcast::detail {

using namespace std::chrono_literals;

void check_stream_options(std::chrono::milliseconds deadline, std::size_t window,
                          std::size_t max_message) {
  constexpr std::int64_t day_ms = 86'400'000;
  require_within<std::int64_t>("the deadline in ms", deadline.count(), 300, day_ms);
  require_within<std::size_t>("window", window, 1, std::size_t{1} << 30);
  require_within<std::size_t>("max_message", max_message, 0, 0xffffffff);
}

Driver::Driver(const Group& group, const EndpointOptions& options, Role role)
    : progress_(options.progress),
      endpoint_(options),
      endpoint_fd_(endpoint_.fd()),
      member_(endpoint_.join(group, {.role = role, .loopback = false})) {}

void Driver::start_service(Duration patience) {
  patience_ = patience;
  pump();
  if (error_) throw Error(*error_);
  Call(Access::core(endpoint_)).parts().reporter.delegate(true);
  publish();
  if (progress_ == Progress::automatic)
    service_.emplace(std::vector{endpoint_fd_, timer_.fd()}, [this] { return serve(); }, patience);
}

// The optional is emptied before the service's last turn is over, so that turn must not look at it.
void Driver::stop_service() noexcept {
  if (!inherited()) {
    const std::scoped_lock lock(mutex_);
    attended_ = false;
  }
  service_.reset();
}

std::size_t Driver::packet_size() const {
  const std::size_t size = std::min(member_.max_payload(), max_packet_size);
  if (size >= min_packet_size) return size;
  throw make_error(Status::invalid_argument,
                   "a stream needs datagrams of {} bytes, and {} allows {}", min_packet_size,
                   member_.group().to_string(), size);
}

// An interface that is made anew may be up before it has its MTU.
void Driver::require_room_for(std::size_t size, Duration within) {
  if (member_.max_payload() >= size) return cramped_.reset();
  cramped_ = {
      cramped_ ? cramped_->until : now_ + within,
      make_error(Status::too_large,
                 "the MTU has shrunk: the stream has packets of {} bytes, and {} now allows {}",
                 size, endpoint_.interface().name, member_.max_payload())};
}

void Driver::wait_joined(Duration timeout) {
  Turn turn(*this);
  if (turn.wait(timeout,
                [this] { return joined_ && member_.state() == Membership::State::joined; }))
    return;
  turn.check();
  throw make_error(Status::timed_out, "the join to {} is still pending",
                   member_.group().to_string());
}

int Driver::fd() {
  const Turn turn(*this);
  if (!turn.locked()) turn.check();
  if (!outlet_) {
    Outlet outlet;
    for (const int fd : {outlet.work_waiting.fd(), endpoint_fd_, timer_.fd()})
      outlet.poller.watch(fd);
    outlet_.emplace(std::move(outlet));
  }
  return outlet_->poller.fd();
}

// An exception would end the process on the service thread, and leave the protocol half changed.
void Driver::pump(bool woken) try {
  // Bounded, so that a flood does not keep us from answering it.
  constexpr int max_batches = 8;
  bool heard = false;
  for (int round = 0; round < max_batches; ++round) {
    const auto batch = endpoint_.receive_batch();
    read_clock();
    if (batch.empty()) break;
    heard = true;
    if (!joined_) take_events();
    if (!joined_ || error_) continue;
    for (const Datagram& datagram : batch) handle(datagram);
  }
  last_pump_ = now_;
  // Events are rare, and asking costs system calls.
  if (!joined_ || (!heard && (woken || outlet_))) take_events();
  if (cramped_ && now_ >= cramped_->until) [[unlikely]]
    fail(cramped_->error);
  if (joined_ && !error_) transmit();
  if (Access::core(endpoint_)->owes_report()) [[unlikely]]
    answer_stat();
} catch (const Error& error) {
  fail(error);
} catch (const std::bad_alloc&) {
  fail(Error(Status::no_resources, "out of memory"));
}

void Driver::take_events() {
  while (const auto event = endpoint_.next_event()) {
    if (event->id != member_.id() || error_) continue;
    if (event->kind == EventKind::failed) {
      fail(Error(event->status, event->reason));
    } else if (event->kind == EventKind::lost && member_.state() == Membership::State::lost) {
      on_group_lost(Error(event->status, event->reason));
    } else if (event->kind == EventKind::joined) {
      try {
        on_membership_joined();
      } catch (const Error& error) {
        fail(error);
      }
    }
  }
}

void Driver::on_membership_joined() {
  if (!joined_) {
    on_joined();
    joined_ = true;
  } else {
    on_rejoined();
  }
}

void Driver::answer_stat() {
  const std::vector<JsonObject> streams = report();
  if (const Call call(Access::core(endpoint_)); call)
    call->reporter.answer(call->report().add("streams", streams));
}

void Driver::fail(const Error& error) {
  if (error_) return;
  error_ = error;
  // A failed stream is no longer pumped.
  if (const Call call(Access::core(endpoint_)); call) {
    call->reporter.delegate(false);
    if (call->reporter.is_asked()) call->reporter.answer(call->report());
  }
  on_failed(error);
}

bool Driver::serve() {
  constexpr Duration away = 200us;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || sleeping_ || Clock::now() - owner_seen_ < away) return false;
  if (std::exchange(attended_, false) && service_) service_->listen(endpoint_fd_, true);
  serving_ = true;
  pump(true);
  serving_ = false;
  publish();
  return true;
}

void Driver::attend() noexcept {
  if (service_ && !std::exchange(attended_, true)) service_->listen(endpoint_fd_, false);
}

void Driver::wake_by(Time time) noexcept {
  if (time < timer_rings_) timer_.set(timer_rings_ = time);
}

// A timer that rings early does no harm, and so it is set only when it must be.
void Driver::publish() noexcept {
  const Time wake = attended_ ? std::min(next_wake(), now_ + patience_) : next_wake();
  if (timer_rings_ <= now_) {
    timer_.set(timer_rings_ = wake);
  } else {
    wake_by(wake);
  }
  if (outlet_) outlet_->work_waiting.set(has_work());
}

Driver::Turn::Turn(Driver& driver) : driver_(driver) {
  if (!driver.inherited()) lock_ = std::unique_lock(driver.mutex_);
}

Driver::Turn::~Turn() {
  if (!lock_) return;
  driver_.owner_seen_ = driver_.now_;
  if (!brief_) driver_.publish();
}

void Driver::Turn::check() const {
  if (!lock_) throw Error(Status::closed, describe(Status::closed));
  if (driver_.error_) throw Error(*driver_.error_);
}

void Driver::Turn::sleep(Time deadline) {
  const Time until = std::min(deadline, driver_.next_wake());
  const Time rest = std::min(until, driver_.restful_until());
  const bool rests = rest > driver_.now_;
  // A timer that has rung would keep the service thread trying for as long as we sleep.
  if (driver_.timer_rings_ <= driver_.now_) driver_.timer_.set(driver_.timer_rings_ = never);
  driver_.sleeping_ = true;
  lock_.unlock();
  sleep_on(rests ? -1 : driver_.endpoint_fd_, -1, rests ? rest : until);
  lock_.lock();
  driver_.sleeping_ = false;
}

}  // namespace verbcast::detail
