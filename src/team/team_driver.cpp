#include "team/team_driver.hpp"

#include "base/errors.hpp"
#include "stream/report_of.hpp"

namespace verbcast::detail {

TeamDriver::TeamDriver(Seat seat, const Group& group, const EndpointOptions& options)
    : Driver(group, options, Role::full), seat_(seat) {}

TeamDriver::~TeamDriver() {
  stop_service();
  if (protocol_) protocol_->close(read_clock());
}

void TeamDriver::begin(const TeamTerms& terms) {
  protocol_ = std::make_unique<TeamProtocol>(seat_, terms, static_cast<TeamSink&>(*this));
  group_.try_to_register(protocol_->sender().window().memory());
  start_service(report_period);
}

void TeamDriver::on_rejoined() {
  if (!protocol_) return;
  require_room_for(protocol_->sender().window().packet_size(), SenderOptions{}.deadline);
  protocol_->introduce(now());
}

std::vector<JsonObject> TeamDriver::report() {
  if (!protocol_) return {};
  const auto [sent, received] = protocol_->counters();
  std::vector<ReceiverStatus> ranks = protocol_->sender().receivers();
  if (!ranks.empty())
    ranks.front().name = fmt::format("rank {}", static_cast<std::uint64_t>(ranks.front().receiver));
  return {report_of(seat_.rank, sent, ranks), report_of("receiver", seat_.rank, received)};
}

void TeamDriver::handle(const Datagram& datagram) {
  if (protocol_) protocol_->handle(datagram.payload, datagram.source, now());
}

void TeamDriver::transmit() {
  if (protocol_) protocol_->transmit(now());
}

void TeamDriver::check(const Turn& turn) const {
  turn.check();
  if (const auto& error = protocol_->error()) throw Error(*error);
}

bool TeamDriver::unicast(const Peer& peer, std::span<const Message> packets) {
  return open_endpoint().reply(peer, packets).status != Status::unsupported;
}

Ticket TeamDriver::start(Collective collective) {
  const Turn turn(*this);
  check(turn);
  const Ticket ticket = protocol_->start(std::move(collective));
  // Reading the network can wait for wait(). The others cannot wait for what we send.
  attend();
  read_clock();
  transmit();
  return ticket;
}

template <typename Done>
bool TeamDriver::wait_until(Duration timeout, Done done) {
  Turn turn(*this);
  if (!turn.locked()) turn.check();
  // What is complete already is not held up, unless the network has gone unread for long.
  if (!done() || read_clock() - last_pump() >= report_period)
    turn.wait(timeout, [&] { return done() || protocol_->error(); });
  seen_ = protocol_->completed();
  if (done()) return true;
  check(turn);
  return false;
}

std::string TeamDriver::prove(Duration timeout) {
  wait_until(timeout, [this] { return protocol_->flushed(); });
  const Turn turn(*this);
  return protocol_->doubt();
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
  const Turn turn(*this);
  check(turn);
  if (send != nullptr) protocol_->mailbox().post(*send);
  for (Mailbox::Receive& each : receives) protocol_->mailbox().post(each);
  attend();
  read_clock();
  transmit();
}

bool TeamDriver::wait(const Mailbox::Send* send, std::span<const Mailbox::Receive> receives,
                      Duration timeout) {
  return wait_until(timeout, [&] {
    return (send == nullptr || send->done) &&
           std::ranges::all_of(receives, &Mailbox::Receive::done);
  });
}

// A rank acknowledges what it has not asked for yet, and only finds it wrong once it starts that
// collective. So the others get a while to start. No longer, since one may be waiting for this
// rank by other means; and whichever starts later fails by itself.
bool TeamDriver::flush(Duration timeout) {
  constexpr Duration while_to_start = std::chrono::milliseconds(500);
  constexpr Duration poll_period = std::chrono::milliseconds(5);
  const Time deadline = deadline_after(timeout);
  if (!wait_until(timeout, [this] { return protocol_->flushed(); })) return false;
  const Time end = std::min(deadline, deadline_after(while_to_start));
  const auto agreed = [this] {
    return !protocol_->error() && (seen_ == agreed_ || protocol_->sender().all_taken());
  };
  for (Duration spell{}; !wait_until(std::min(spell, end - Clock::now()), agreed);
       spell = poll_period) {
    const Turn turn(*this);
    if (read_clock() >= end) break;
    protocol_->poll(now());
  }
  if (end < deadline) agreed_ = seen_;
  return true;
}

}  // namespace verbcast::detail
