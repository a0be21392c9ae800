#include "sim/network.hpp"

namespace verbcast::test {

Bytes payload_of(std::uint64_t number, std::size_t size) {
  constexpr std::size_t places = 65521;
  static const std::vector<std::uint64_t> text = [] {
    std::vector<std::uint64_t> words((((8 << 20) + places) / 8) + 1);
    std::ranges::generate(words, std::mt19937_64());
    return words;
  }();
  return std::as_bytes(std::span(text)).subspan(number * 977 % places, size);
}

std::uint32_t Network::add(Host& host) {
  hosts_.push_back(&host);
  return static_cast<std::uint32_t>(hosts_.size() - 1);
}

std::size_t Network::add_uplink(double loss) {
  uplinks_.push_back({loss});
  return uplinks_.size() - 1;
}

template <typename Arrive>
void Network::cross(const Path& path, Host::Wire& wire, Host::Packet packet, Time leaves,
                    Arrive arrive) {
  wire.last_lost = chance(wire.last_lost ? std::max(path.loss, path.burst_loss) : path.loss);
  if (path.cut || wire.last_lost) return;
  if (chance(path.corruption)) {
    auto damaged = std::make_shared<std::vector<std::byte>>(*packet);
    (*damaged)[random_() % damaged->size()] ^= std::byte{1} << (random_() % 8);
    packet = damaged;
  }
  const auto most_jitter = static_cast<std::uint64_t>(path.jitter.count());
  for (int copies = chance(path.duplication) ? 2 : 1; copies > 0; --copies)
    arrive(packet, leaves + path.delay + Duration(most_jitter > 0 ? random_() % most_jitter : 0));
}

void Network::send_to_switch(Host& from, const std::optional<Peer>& to, Host::Packet packet,
                             Time leaves) {
  const Path flawless{.delay = from.path.delay, .cut = from.path.cut};
  cross(from.path.faults_outbound ? from.path : flawless, from.outbound_, std::move(packet), leaves,
        [&](const Host::Packet& copy, Time when) {
          agenda_.push({when, order_++, &from, copy, to});
        });
}

void Network::forward(const Event& event) {
  if (tap) tap(*event.host, event.to, *event.packet);
  for (Uplink& each : uplinks_) each.loses_this_packet = chance(each.loss);
  if (event.to) {
    const auto number = static_cast<std::size_t>(event.to->qpn);
    if (number < hosts_.size() && !(forbids && forbids(*event.host, *hosts_[number])))
      forward_to(*hosts_[number], event);
    return;
  }
  for (Host* const to : hosts_) {
    if (to != event.host && (to->joined_ || floods) && to->path.hears_multicast)
      forward_to(*to, event);
  }
}

// The switch stores and forwards, and drops at the tail of a full queue.
void Network::forward_to(Host& to, const Event& event) {
  const Path& path = to.path;
  if (path.uplink && uplinks_.at(*path.uplink).loses_this_packet) return;
  const std::size_t size = event.packet->size();
  if (size > path.largest_packet) return;
  if (to.backlog_bytes(to.inbound_, now) + static_cast<double>(size) >
      static_cast<double>(path.queue_bytes)) {
    ++to.queue_drops;
    return;
  }
  const Time leaves = to.serialise(to.inbound_, size, now);
  if (!event.to && !to.joined_) return;
  cross(path, to.inbound_, event.packet, leaves, [&](const Host::Packet& copy, Time when) {
    schedule_step(to, to.on_arrival({when, copy, event.host->address(), !event.to}, now));
  });
}

// A step that is moved forward leaves its old event behind, which is then ignored.
void Network::schedule_step(Host& host, Time when) {
  when = std::max(when, now);
  if (when >= host.step_due_) return;
  host.step_due_ = when;
  agenda_.push({when, order_++, &host});
}

bool Network::run_until(const std::function<bool()>& done, Duration limit) {
  const Time end = now + limit;
  for (Host* const host : hosts_) schedule_step(*host, now);
  while (!done()) {
    if (agenda_.empty() || agenda_.top().when > end) {
      now = end;
      return false;
    }
    const Event event = agenda_.top();
    agenda_.pop();
    now = event.when;
    if (event.packet) {
      forward(event);
    } else if (event.host->step_due_ == now) {
      event.host->step_due_ = detail::never;
      schedule_step(*event.host, event.host->step(now));
    }
  }
  return true;
}

}  // namespace verbcast::test
