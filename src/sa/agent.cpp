#include "sa/agent.hpp"

#include "base/errors.hpp"
#include "base/random.hpp"

namespace verbcast::detail::sa {

Agent::Agent(const RdmaPort& port, const SaOptions& options, Poller& poller)
    : options_(options),
      poller_(poller),
      port_(port),
      exchange_(options.timeout, options.window, random_value<std::uint64_t>()) {
  poller_.watch(timer_.fd());
  poller_.watch(port_.fd());
}

Agent::~Agent() {
  try {
    if (protocol_) protocol_->end_all({});
    if (!broken_) wait(options_.linger, [this] { return settled(); });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the ledger has what is left
  }
}

Protocol& Agent::protocol() {
  if (broken_) throw Error(*broken_);
  if (protocol_) return *protocol_;
  ledger_ = open_ledger(port().gid);
  return protocol_.emplace(port(), exchange_, *ledger_, options_.check_interval,
                           random_value<std::uint64_t>());
}

void Agent::join(Join& join) {
  join.plan(port());
  port_.require_partition(join.wanted.pkey);
  protocol().join(join);
}

void Agent::leave(Join& join) {
  if (protocol_) protocol_->leave(join);
}

void Agent::receive() {
  try {
    // No more can be due than a reply to each attempt, and the kernel's notice of it.
    for (std::size_t left = std::size_t{8} * options_.window; left > 0; --left) {
      const std::optional<Bytes> mad = port_.receive();
      if (!mad) return;
      exchange_.handle(*mad);
    }
  } catch (const Error& error) {
    broken_ = error;
    poller_.forget(port_.fd());
    if (protocol_) protocol_->end_all(error);
  }
}

void Agent::progress() {
  // The time is read first, so that a reply that came in time is never taken for a late one.
  const Time before = Clock::now();
  if (!broken_) receive();
  exchange_.expire(before);
  if (protocol_) protocol_->poll(before);
  const Time now = Clock::now();
  const std::vector<Mad> mads = exchange_.transmit(now);
  if (std::exchange(silences_, exchange_.silences()) != exchange_.silences()) port_.refresh();
  for (const Mad& mad : mads) port_.send(mad, options_.timeout);
  const bool must_look = port_.fd() < 0 && !exchange_.idle();
  timer_.set(must_look ? std::min(deadline(), now + std::chrono::milliseconds(1)) : deadline());
}

Time Agent::deadline() const noexcept {
  return std::min(exchange_.deadline(), protocol_ ? protocol_->deadline() : never);
}

bool Agent::wait(Duration timeout, const std::function<bool()>& done) {
  const Time end = deadline_after(timeout);
  for (progress(); !done(); progress()) {
    const Time now = Clock::now();
    if (now >= end) return false;
    const Time until = std::min(end, deadline());
    if (broken_) {
      sleep_on(-1, -1, until);
    } else {
      port_.wait(until - now);
    }
  }
  return true;
}

}  // namespace verbcast::detail::sa
