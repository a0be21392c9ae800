#include <verbcast/team.hpp>

#include "team/formation.hpp"

namespace verbcast {

using detail::TeamProtocol;

Team::Team(std::size_t rank, std::size_t size, const Exchange& exchange, const TeamOptions& options)
    : driver_(detail::form_team({rank, size}, exchange, options)) {}

Team::Team(Team&& other) noexcept = default;

Team& Team::operator=(Team&& other) noexcept {
  Team previous(std::move(other));
  std::swap(driver_, previous.driver_);
  return *this;
}

Team::~Team() { detail::dispose(driver_); }

std::size_t Team::rank() const noexcept { return driver_->self().rank; }
std::size_t Team::size() const noexcept { return driver_->self().size; }
const Membership& Team::membership() const noexcept {
  return driver_->driver().port().membership();
}
const Endpoint& Team::endpoint() const noexcept { return driver_->driver().port().endpoint(); }
TeamCounters Team::counters() const {
  const TeamCounters counters = driver_->get(&TeamProtocol::counters);
  return {counters.sent, driver_->driver().with_guards_drops(counters.received)};
}

Ticket Team::broadcast(std::span<std::byte> data, std::size_t root) {
  return driver_->start(detail::broadcast_schedule(driver_->self(), data, root));
}

Ticket Team::allgather(Bytes mine, std::span<std::byte> all) {
  return allgather(mine, all, std::vector<std::size_t>(size(), mine.size()));
}

Ticket Team::allgather(Bytes mine, std::span<std::byte> all, std::span<const std::size_t> sizes) {
  return driver_->start(detail::allgather_schedule(
      driver_->self(), driver_->get(&TeamProtocol::allgather_limits), mine, all, sizes));
}

Ticket Team::barrier() { return driver_->start(detail::barrier_schedule(driver_->self())); }

bool Team::wait(Ticket ticket, std::chrono::nanoseconds timeout) {
  return driver_->wait(ticket, timeout);
}
bool Team::flush(std::chrono::nanoseconds timeout) { return driver_->flush(timeout); }
std::string Team::diagnosis() const { return driver_->diagnosis(); }
int Team::fd() { return driver_->driver().fd(); }
std::optional<Ticket> Team::degraded_at() const { return driver_->get(&TeamProtocol::degraded_at); }

}  // namespace verbcast
