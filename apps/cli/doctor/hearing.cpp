#include "hearing.hpp"

#include <algorithm>

namespace cli::doctor {
namespace {

/// Each member probes once in this time, so that none has to take more than 2,000 packets a second.
std::chrono::milliseconds round_time(std::size_t members) noexcept {
  return std::chrono::milliseconds(std::max<std::size_t>(members, 100));
}

}  // namespace

std::uint8_t probes_between(std::size_t from, std::size_t to, std::size_t members) noexcept {
  constexpr std::size_t unicast_peers = 32;
  if (from == to) return 0;
  const bool by_unicast = from == 0 || to == 0 || (to + members - from) % members <= unicast_peers;
  return small_multicast | large_multicast | (by_unicast ? unicast : 0);
}

// Several rounds, since a switch learns of a member late and the first unicast waits for ARP.
std::chrono::milliseconds hearing_time(std::size_t members) noexcept {
  return std::max<std::chrono::milliseconds>(std::chrono::seconds(2), 4 * round_time(members));
}

Hearing::Hearing(verbcast::Endpoint& endpoint, verbcast::Membership& member,
                 std::vector<verbcast::Peer> peers, std::size_t own, std::size_t large)
    : endpoint_(endpoint),
      member_(member),
      peers_(std::move(peers)),
      own_(own),
      large_(large),
      heard_(peers_.size()),
      end_(Clock::now() + hearing_time(peers_.size())),
      // The members take turns within a round.
      next_round_(Clock::now() + std::chrono::milliseconds(own)) {}

void Hearing::step() {
  if (Clock::now() >= next_round_) {
    send_probes();
    next_round_ = Clock::now() + round_time(peers_.size());
  }
  endpoint_.receive(
      [this](const verbcast::Datagram& probe) {
        if (probe.payload.size() < 2) return;
        const auto from = std::to_integer<std::size_t>(probe.payload[0]) << 8 |
                          std::to_integer<std::size_t>(probe.payload[1]);
        if (from >= peers_.size()) return;
        const Probe size = probe.payload.size() == large_ ? large_multicast : small_multicast;
        const std::uint8_t kind = probe.is_reply() ? unicast : size;
        if ((probes_between(from, own_, peers_.size()) & kind) != 0) heard_[from] |= kind;
      },
      std::chrono::milliseconds(5));
}

// A probe begins with its sender's number. One that cannot be sent is one that is not heard.
void Hearing::send_probes() {
  std::vector<std::byte> large(large_);
  large[0] = static_cast<std::byte>(own_ >> 8);
  large[1] = static_cast<std::byte>(own_);
  const verbcast::Bytes small = verbcast::Bytes(large).first(2);
  member_.send(small);
  member_.send(verbcast::Bytes(large));
  for (std::size_t to = 0; to < peers_.size(); ++to) {
    if ((probes_between(own_, to, peers_.size()) & unicast) == 0) continue;
    endpoint_.wait_writable(std::chrono::milliseconds(1));
    endpoint_.reply(peers_[to], small);
  }
}

bool Hearing::is_complete() const noexcept {
  std::size_t from = 0;
  while (from < peers_.size() && heard_[from] == probes_between(from, own_, peers_.size())) ++from;
  return from == peers_.size() || Clock::now() >= end_;
}

}  // namespace cli::doctor
