#include "sim/host.hpp"

#include <cmath>
#include <utility>

#include "base/bytes.hpp"
#include "sim/network.hpp"

namespace verbcast::test {

Host::Host(Network& on, const Path& link, const Machine& hardware, bool joined)
    : network(on),
      path(link),
      machine(hardware),
      number_(on.add(*this)),
      joined_(joined),
      pause_phase_(on.random()),
      clock_(on.now) {}

Time Host::serialise(Wire& wire, std::size_t bytes, Time now) const noexcept {
  constexpr std::size_t framing = 66;  // Ethernet, IP, UDP and RoCE.
  const auto time_for = [this](std::size_t size) {
    return Duration(std::llround(static_cast<double>(size) * 8000 / path.mbit));
  };
  wire.free_at =
      std::max(wire.free_at, now - time_for(path.burst_bytes)) + time_for(bytes + framing);
  return std::max(wire.free_at, now);
}

double Host::backlog_bytes(const Wire& wire, Time now) const noexcept {
  return std::max(0.0, detail::in_seconds(wire.free_at - now) * path.mbit * 1e6 / 8);
}

SendResult Host::send(const detail::PacketDestination& to, std::span<const Message> packets) {
  clock_ += machine.per_call;
  std::size_t sent = 0;
  for (const Message& message : packets) {
    while (!departures_.empty() && departures_.front() <= clock_) departures_.pop_front();
    if (departures_.size() >= machine.send_ring) {
      wants_send_room_ = true;
      return {sent, Status::queue_full};
    }
    clock_ += machine.per_packet;
    auto packet = std::make_shared<std::vector<std::byte>>(message.size());
    detail::gather(packet->data(), message);
    departures_.push_back(serialise(outbound_, message.size(), clock_));
    network.send_to_switch(*this, to.peer, std::move(packet), departures_.back());
    bytes_sent += message.size();
    ++sent;
  }
  return {sent};
}

std::size_t Host::queued_bytes() {
  if (!machine.shares_send_queue) return 0;
  clock_ += machine.per_call;
  return static_cast<std::size_t>(backlog_bytes(outbound_, clock_));
}

bool Host::is_closed(const Peer& peer) {
  const Host& other = *network.hosts_.at(static_cast<std::size_t>(peer.qpn));
  return !other.running && !other.path.cut;
}

// The ring empties only here, so it is enough to fill it now with all that has come since.
std::span<const Datagram> Host::receive() {
  clock_ += machine.per_call;
  fill_ring(clock_);
  batch_packets_.clear();
  batch_.clear();
  for (; !ring_.empty() && batch_.size() < Endpoint::max_batch; ring_.pop_front()) {
    const Packet& packet = batch_packets_.emplace_back(std::move(ring_.front().packet));
    batch_.push_back(
        {ring_.front().by_multicast ? Group::any() : Group(), ring_.front().source, *packet});
    clock_ += machine.per_packet;
  }
  return batch_;
}

void Host::fill_ring(Time now) {
  for (; !arriving_.empty() && arriving_.front().when <= now; arriving_.pop_front()) {
    if (ring_.size() < machine.receive_ring) {
      ring_.push_back(std::move(arriving_.front()));
    } else {
      ++ring_drops;
    }
  }
}

Time Host::on_arrival(Arrival arrival, Time now) {
  if (!running) return detail::never;
  if (stopped_) fill_ring(now);
  const Time when = arrival.when;
  auto place = arriving_.end();
  while (place != arriving_.begin() && std::prev(place)->when > when) --place;
  arriving_.insert(place, std::move(arrival));
  if (stopped_ || !asleep_ || !wakes_for_packets_) return detail::never;
  return when <= clock_ ? clock_ : when + machine.wake_latency;
}

Time Host::step(Time now) {
  using namespace std::chrono_literals;
  if (!running || stopped_) return detail::never;
  if (now < clock_) return clock_;
  if (machine.pause > 0s) {
    const auto period = static_cast<std::uint64_t>(machine.pause_period.count());
    const Duration phase(
        (static_cast<std::uint64_t>(now.time_since_epoch().count()) + (pause_phase_ % period)) %
        period);
    if (phase < machine.pause) return now + machine.pause - phase;
  }
  clock_ = now;
  const Sleep sleep = run(asleep_);
  wakes_for_packets_ = sleep.wakes_for_packets;
  Time until = sleep.until;
  if (wakes_for_packets_ && !ring_.empty()) until = clock_;
  if (wakes_for_packets_ && !arriving_.empty()) until = std::min(until, arriving_.front().when);
  // As with a socket, there is room again once half of the ring has left.
  if (std::exchange(wants_send_room_, false) && !departures_.empty())
    until = std::min(until, departures_[departures_.size() / 2]);
  asleep_ = sleep.until != no_sleep.until;
  // Even where the CPU is free, a step takes some time, so that a busy loop lets the network go on.
  if (until <= clock_) return std::max(clock_, now + 50ns);
  return until == detail::never ? until : until + machine.wake_latency;
}

}  // namespace verbcast::test
