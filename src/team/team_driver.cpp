#include "team/team_driver.hpp"

#include "base/errors.hpp"
#include "endpoint/internal.hpp"

namespace verbcast::detail {

TeamDriver::TeamDriver(RankInfo self, const Group& group, const TeamOptions& options)
    : self_(self),
      driver_(group, options.endpoint,
              {.service_retry = report_period,
               .mtu_grace = SenderOptions{}.deadline,
               .survives_group_loss = true,
               .key = options.key}) {}

TeamDriver::Contact TeamDriver::open_contact() {
  EndpointPort& port = driver_.port();
  return {own_address(port.membership()), lifelines_.open(port.endpoint().interface()),
          port.link().ceiling_mbps()};
}

void TeamDriver::begin(const TeamTerms& terms, std::span<const Contact> contacts) {
  std::vector<Peer> addresses;
  std::vector<Lifelines::Contact> lifelines;
  for (const Contact& each : contacts) {
    addresses.push_back(each.address);
    lifelines.push_back(each.lifelines);
  }
  lifelines_.connect(self_, lifelines);
  const auto make_protocol = [this, terms, addresses = std::move(addresses)] {
    auto made = std::make_unique<TeamProtocol>(self_, terms, addresses, driver_.port());
    protocol_ = made.get();
    return made;
  };
  const auto poll_lifelines = [this] {
    lifelines_.poll([this](std::size_t rank, bool said_goodbye) {
      protocol_->on_lifeline_broken(rank, said_goodbye, driver_.pump().now());
    });
  };
  driver_.start({make_protocol,
                 [this] { return protocol_->error() || protocol_->completed() > seen_; },
                 lifelines_.fd(), poll_lifelines});
}

void TeamDriver::check(const Driver::UserCall& call) const {
  call.check();
  if (const auto& error = protocol_->error()) throw Error(*error);
}

// Reading the network can wait for wait(). The other ranks cannot wait for what we send.
void TeamDriver::transmit_now() {
  driver_.claim_packets();
  driver_.pump().read_clock();
  driver_.pump().transmit();
}

Ticket TeamDriver::start(Collective collective) {
  const Driver::UserCall call(driver_);
  check(call);
  const Ticket ticket = protocol_->start(std::move(collective));
  transmit_now();
  return ticket;
}

template <typename Done>
bool TeamDriver::wait_until(Duration timeout, Done done) {
  Driver::UserCall call(driver_);
  if (!call.locked()) call.check();
  // What is complete already is not held up, unless the network has gone unread for long.
  if (!done() || driver_.pump().is_unread_for(report_period))
    call.wait(timeout, [&] { return done() || protocol_->error(); });
  seen_ = protocol_->completed();
  if (done()) return true;
  check(call);
  return false;
}

ProbeFailure TeamDriver::probe(Duration timeout) {
  wait_until(timeout, [this] { return protocol_->flushed(); });
  const Driver::UserCall call(driver_);
  return protocol_->probe_failure();
}

bool TeamDriver::wait(Ticket ticket, Duration timeout) {
  const auto number = static_cast<std::uint64_t>(ticket);
  return wait_until(timeout, [&] {
    if (number == 0 || number >= protocol_->started()) {
      throw make_error(Status::invalid_argument, "no collective has the ticket {}", number);
    }
    return number < protocol_->completed();
  });
}

void TeamDriver::post(Mailbox::Send* send, std::span<Mailbox::Receive> receives) {
  const Driver::UserCall call(driver_);
  check(call);
  if (send != nullptr) protocol_->mailbox().post(*send);
  for (Mailbox::Receive& each : receives) protocol_->mailbox().post(each);
  transmit_now();
}

bool TeamDriver::wait(const Mailbox::Send* send, std::span<const Mailbox::Receive> receives,
                      Duration timeout) {
  return wait_until(timeout, [&] {
    while (!receives.empty() && receives.front().done) receives = receives.subspan(1);
    return (send == nullptr || send->done) && receives.empty();
  });
}

// A rank acknowledges what it has not asked for yet, and only finds it wrong once it starts that
// collective. So the others get a while to start. No longer, since one may be waiting for this
// rank by other means; and whichever starts later fails by itself.
bool TeamDriver::flush(Duration timeout) {
  constexpr Duration time_to_start = std::chrono::milliseconds(500);
  constexpr Duration poll_period = std::chrono::milliseconds(5);
  const Time deadline = deadline_after(timeout);
  if (!wait_until(timeout, [this] { return protocol_->flushed(); })) return false;
  const Time end = std::min(deadline, deadline_after(time_to_start));
  const auto agreed = [this] {
    return !protocol_->error() && (seen_ == agreed_ || protocol_->sender().all_taken());
  };
  for (Duration slice{}; !wait_until(std::min(slice, end - Clock::now()), agreed);
       slice = poll_period) {
    const Driver::UserCall call(driver_);
    if (driver_.pump().read_clock() >= end) break;
    protocol_->poll(driver_.pump().now());
  }
  if (end < deadline) agreed_ = seen_;
  return true;
}

}  // namespace verbcast::detail
