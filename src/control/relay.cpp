#include "control/relay.hpp"

#include <algorithm>

#include "control/header.hpp"

namespace verbcast::detail {
namespace {

using namespace std::chrono_literals;
using Type = ControlHeader::Type;

// With two, one may end or be stopped, and nothing is missed while the next is found.
constexpr std::size_t wanted_relays = 2;
constexpr Duration renewal_interval = 250ms;
constexpr Duration relay_patience = 4 * renewal_interval;
// Far longer, for a client that is stopped or has manual progress.
constexpr Duration lease_time = 10s;

struct WireRelayed {
  ControlHeader header{.type = Type::relayed};
  Gid source{};
  std::uint32_t qpn = 0;
  std::uint16_t lid = 0;
  std::uint16_t reserved = 0;
};
static_assert(sizeof(WireRelayed) == 32);

ControlPacket bare(Type type, const std::optional<Peer>& to) {
  const ControlHeader header{.type = type};
  const Bytes bytes = std::as_bytes(std::span(&header, 1));
  return {to, {bytes.begin(), bytes.end()}};
}

}  // namespace

void RelayServer::handle(Bytes packet, const Peer& source, const Gid& own, Time now,
                         ControlOutbox& out) {
  constexpr std::size_t most_leases = 4096;
  const auto type = ControlHeader::type_of(packet);
  if (type == Type::claims || type == Type::ping) return pass_on(packet, source, now, out);
  if (source.gid != own || (leases_.size() >= most_leases && !leases_.contains(source.qpn))) return;
  if (type == Type::seek) out.push_back(bare(Type::offer, source));
  if (type != Type::lease) return;
  leases_[source.qpn] = {source, now + lease_time};
  out.push_back(bare(Type::leased, source));
}

void RelayServer::pass_on(Bytes packet, const Peer& source, Time now, ControlOutbox& out) {
  constexpr std::size_t most_waiting = 16384;
  std::erase_if(leases_, [now](const auto& each) { return each.second.ends <= now; });
  if (leases_.empty() || out.size() >= most_waiting) return;
  const WireRelayed head{.source = source.gid,
                         .qpn = big_endian(static_cast<std::uint32_t>(source.qpn)),
                         .lid = big_endian(source.lid)};
  std::vector<std::byte> bytes(sizeof head + packet.size());
  append(append(bytes.data(), std::as_bytes(std::span(&head, 1))), packet);
  for (const auto& [qpn, lease] : leases_) {
    if (lease.client != source) out.push_back({lease.client, bytes});
  }
}

std::optional<RelayClient::Heard> RelayClient::handle(Bytes packet, const Peer& source, Time now,
                                                      ControlOutbox& out) {
  const auto type = ControlHeader::type_of(packet);
  const auto relay = std::ranges::find(relays_, source, &Relay::address);
  if (relay == relays_.end()) {
    if (type != Type::offer || relays_.size() >= wanted_relays) return std::nullopt;
    relays_.push_back({source, now});
    out.push_back(bare(Type::lease, source));
  } else if (type == Type::leased) {
    relay->last_heard = now;
    alone_since_ = never;
    has_heard_ = true;
  } else if (type == Type::relayed && packet.size() >= sizeof(WireRelayed) &&
             !is_copy(*relay, packet)) {
    const auto head = load<WireRelayed>(packet.data());
    return Heard{packet.subspan(sizeof head),
                 {head.source, Qpn{big_endian(head.qpn)}, big_endian(head.lid)}};
  }
  return std::nullopt;
}

bool RelayClient::is_copy(Relay& from, Bytes packet) {
  constexpr std::size_t most_remembered = 256;
  const std::size_t hash = std::hash<std::string_view>()(as_text(packet));
  for (Relay& other : relays_) {
    const auto found = std::ranges::find(other.unmatched, hash);
    if (&other == &from || found == other.unmatched.end()) continue;
    other.unmatched.erase(found);
    return true;
  }
  if (from.unmatched.size() == most_remembered) from.unmatched.pop_front();
  from.unmatched.push_back(hash);
  return false;
}

void RelayClient::poll(Time now, ControlOutbox& out) {
  if (now < next_turn_) return;
  // No relay is to blame for a time in which this process asked it nothing.
  for (Relay& each : relays_) each.last_heard += now - next_turn_;
  next_turn_ = now + renewal_interval;
  std::erase_if(relays_,
                [now](const Relay& each) { return now - each.last_heard > relay_patience; });
  if (relays_.empty()) alone_since_ = std::min(alone_since_, now);
  for (const Relay& each : relays_) out.push_back(bare(Type::lease, each.address));
  if (relays_.size() >= wanted_relays || now < next_search_) return;
  // The whole subnet hears a search, so they are rare once one relay is found.
  next_search_ = now + (relays_.empty() ? Duration{} : Duration{lease_time});
  out.push_back(bare(Type::seek, std::nullopt));
}

bool RelayClient::is_hopeless(Time now) const noexcept {
  return !hears() && now - alone_since_ > 2 * relay_patience;
}

}  // namespace verbcast::detail
