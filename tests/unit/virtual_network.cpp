#include "unit/virtual_network.hpp"

#include <rapidcheck.h>

#include "base/bytes.hpp"

namespace verbcast::test {

using namespace std::chrono_literals;

Path arbitrary_path() {
  const auto percent = [](int most) { return *rc::gen::inRange(0, most + 1) / 100.0; };
  return {.loss = percent(20),
          .burst_loss = percent(80),
          .duplication = percent(10),
          .corruption = percent(3),
          .delay = 1us * *rc::gen::inRange(1, 5000),
          .jitter = 1us * *rc::gen::inRange(0, 2000),
          .mbit = static_cast<double>(*rc::gen::element(10, 100, 10'000)),
          .queue_bytes = *rc::gen::element(8'000U, 64'000U, 1'000'000U)};
}

Bytes payload_of(std::uint64_t number, std::size_t size) {
  constexpr std::size_t places = 65521;
  static const std::vector<std::uint64_t> text = [] {
    std::vector<std::uint64_t> words((((8 << 20) + places) / 8) + 1);
    std::ranges::generate(words, std::mt19937_64());
    return words;
  }();
  return std::as_bytes(std::span(text)).subspan(number * 977 % places, size);
}

VirtualNetwork::Packet VirtualNetwork::packet_of(const Message& message) {
  auto packet = std::make_shared<std::vector<std::byte>>(message.size());
  detail::gather(packet->data(), message);
  return packet;
}

void VirtualNetwork::send(Station& to, const Packet& packet, Qpn source) {
  constexpr std::size_t framing = 66;  // Ethernet, IP, UDP and RoCE.
  const auto time_for = [&](std::size_t bytes) {
    return Duration(std::llround(static_cast<double>(bytes) * 8000 / to.path.mbit));
  };
  if (to.link_free - now > time_for(to.path.queue_bytes)) return;
  to.link_free = std::max(to.link_free, now) + time_for(packet->size() + framing);
  carry(to, {to.link_free, 0, &to, packet, source});
}

void VirtualNetwork::carry(Station& link, Entry entry) {
  const Path& path = link.path;
  link.last_lost = chance(link.last_lost ? std::max(path.loss, path.burst_loss) : path.loss);
  if (path.cut || link.last_lost) return;
  if (chance(path.corruption)) {
    auto damaged = std::make_shared<std::vector<std::byte>>(*entry.packet);
    (*damaged)[random_() % damaged->size()] ^= std::byte{1} << (random_() % 8);
    entry.packet = damaged;
  }
  const Time leaves = entry.when;
  for (int copies = chance(path.duplication) ? 2 : 1; copies > 0; --copies) {
    const auto jitter = path.jitter > 0s
                            ? Duration(random_() % static_cast<std::uint64_t>(path.jitter.count()))
                            : 0s;
    entry.when = leaves + path.delay + jitter;
    entry.order = order_++;
    agenda_.push(entry);
  }
}

void VirtualNetwork::set_timer(Station& station, Time deadline) {
  deadline = std::max(deadline, now + 1us);
  if (deadline == detail::never || (station.timer > now && station.timer <= deadline)) return;
  station.timer = deadline;
  agenda_.push({deadline, order_++, &station, nullptr, {}});
}

void VirtualNetwork::stop(Station& station) {
  station.running = false;
  if (!station.unread) station.unread.emplace();
}

void VirtualNetwork::resume(Station& station) {
  station.running = true;
  if (!station.unread) return;
  Time when = now;
  for (const auto& [packet, source] : *station.unread)
    agenda_.push({when += 20us, order_++, &station, packet, source});
  station.unread.reset();
}

bool VirtualNetwork::run_until(const std::function<bool()>& done, Duration limit) {
  const Time end = now + limit;
  for (Station* const station : stations_) set_timer(*station, now);
  while (!done()) {
    if (agenda_.empty() || agenda_.top().when > end) {
      now = end;
      return false;
    }
    const Entry entry = agenda_.top();
    agenda_.pop();
    now = entry.when;
    Station& station = *entry.to;
    constexpr std::size_t socket_packets = 200;
    if (entry.packet && station.unread && station.unread->size() < socket_packets)
      station.unread->emplace_back(entry.packet, entry.source);
    if (!station.running) continue;
    if (entry.packet) station.handle(*entry.packet, {.qpn = entry.source});
    set_timer(station,
              entry.packet && station.batching > 0s ? now + station.batching : station.step());
  }
  return true;
}

}  // namespace verbcast::test
