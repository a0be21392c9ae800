#include "control/claim_protocol.hpp"

#include <algorithm>
#include <utility>

#include "base/reserved.hpp"

namespace verbcast::detail {
namespace {

using namespace std::chrono_literals;
using Kind = ClaimRecord::Kind;

// A member waits up to this long to defend, and keeps quiet if another has done so meanwhile.
constexpr Duration max_defence_delay = 3ms;
// Every process wakes for every announcement, so all owners together keep to about one in this
// long.
constexpr Duration announcement_spacing = 100ms;
// Owners on a crowded subnet still notice each other within a minute of a partition healing.
constexpr Duration max_announce_interval = 60s;
// Bounds the conflict events, and the memory, that strangers can cause for one address.
constexpr std::size_t max_rivals = 16;

// 224.0.0.0/24 belongs to routing protocols.
bool may_allocate(std::uint32_t address) noexcept {
  return !is_reserved(address) && address >> 8 != 0xe00000;
}

}  // namespace

ClaimToken ClaimProtocol::claim(const Prefix& range, Duration claim_time, Time now) {
  const ClaimToken token{random_()};
  const auto mask = static_cast<std::uint32_t>((std::uint64_t{1} << (32 - range.length)) - 1);
  claims_[token] = {.base = range.address.ipv4() & ~mask,
                    .mask = mask,
                    .offset = static_cast<std::uint32_t>(random_()),
                    .stride = static_cast<std::uint32_t>(random_()) | 1U,
                    .interval = claim_time / probes,
                    .started = now,
                    .due = now};
  return token;
}

ClaimToken ClaimProtocol::hold(std::uint32_t address) {
  const ClaimToken token{random_()};
  give_up_on(address);
  grant(token, address);
  return token;
}

void ClaimProtocol::release(ClaimToken token) noexcept {
  if (const auto claim = claims_.extract(token)) {
    if (const auto candidate = claim.mapped().candidate) candidates_.erase(*candidate);
  } else if (const auto hold = holds_.extract(token)) {
    const auto held = held_.find(hold.mapped());
    if (held->second.owner == token) {
      held->second.owner.reset();
      if (--owned_ == 0) next_announcement_ = never;
    }
    if (--held->second.holders == 0) {
      defences_.erase(held->first);
      held_.erase(held);
    }
  }
}

void ClaimProtocol::discount_probe() noexcept {
  for (auto& [token, claim] : claims_) claim.probes_sent -= std::min(claim.probes_sent, 1U);
}

void ClaimProtocol::handle(std::span<const ClaimRecord> records, Time now) {
  for (const ClaimRecord& record : records) {
    if (record.kind == Kind::probe) {
      on_probe(record, now);
    } else {
      on_taken(record);
    }
  }
  if (owned_ > 0 && std::ranges::count(records, Kind::announce, &ClaimRecord::kind) > 0) {
    ++announcements_heard_;
  }
}

void ClaimProtocol::on_probe(const ClaimRecord& probe, Time now) {
  last_rival_probe_ = now;
  if (const auto held = held_.find(probe.address); held != held_.end()) {
    const Duration delay = held->second.owner ? 0ms : random_between(0ms, max_defence_delay);
    defences_.try_emplace(probe.address, Defence{now + delay, probe.token});
  } else if (const auto ours = candidates_.find(probe.address);
             ours != candidates_.end() && probe.token < ours->second) {
    give_up_on(probe.address);
  }
}

void ClaimProtocol::on_taken(const ClaimRecord& record) {
  give_up_on(record.address);
  if (record.kind == Kind::defend) defences_.erase(record.address);
  const auto found = held_.find(record.address);
  if (found == held_.end()) return;
  Held& held = found->second;
  const std::optional<ClaimToken> owner = held.owner;
  if (!owner) return;

  // Another owner, or an answer to our own probe that came too late.
  const bool conflict = (record.kind == Kind::announce) == (record.token != *owner);
  if (conflict && held.rivals.size() < max_rivals && held.rivals.insert(record.token).second) {
    output_.outcomes.push_back({ClaimOutcome::Kind::conflict, *owner, record.address});
    output_.records.push_back({Kind::announce, record.address, *owner});
  }
}

void ClaimProtocol::give_up_on(std::uint32_t address) {
  const auto candidate = candidates_.extract(address);
  if (!candidate) return;
  Claim& claim = claims_.at(candidate.mapped());
  claim.candidate.reset();
  claim.due = claim.started;
  ++claim.refusals;
}

bool ClaimProtocol::choose_candidate(ClaimToken token, Claim& claim) {
  while (claim.visited <= claim.mask && claim.refusals < max_refusals) {
    ++claim.visited;
    claim.offset += claim.stride;
    const std::uint32_t address = claim.base | (claim.offset & claim.mask);
    if (may_allocate(address) && !held_.contains(address) &&
        candidates_.try_emplace(address, token).second) {
      claim.candidate = address;
      claim.probes_sent = 0;
      return true;
    }
  }
  return false;
}

// Returns whether the claim is over. Time counts in probes sent, so a process that was not running
// does not mistake its own absence for silence.
bool ClaimProtocol::advance(ClaimToken token, Claim& claim, Time now) {
  if (!claim.candidate && !choose_candidate(token, claim)) {
    output_.outcomes.push_back({ClaimOutcome::Kind::range_full, token});
    return true;
  }
  const std::uint32_t address = claim.candidate.value_or(0);
  const bool contended = last_rival_probe_ >= claim.started;
  if (claim.probes_sent < probes * (contended ? contention_factor : 1)) {
    output_.records.push_back({Kind::probe, address, token});
    ++claim.probes_sent;
    claim.due = now + claim.interval;
    return false;
  }
  candidates_.erase(address);
  grant(token, address);
  held_[address].owner = token;
  output_.records.push_back({Kind::announce, address, token});
  if (owned_++ == 0) next_announcement_ = now + announce_interval_;
  return true;
}

void ClaimProtocol::grant(ClaimToken token, std::uint32_t address) {
  holds_[token] = address;
  ++held_[address].holders;
  output_.outcomes.push_back({ClaimOutcome::Kind::granted, token, address});
}

void ClaimProtocol::announce(Time now) {
  for (const auto& [address, held] : held_) {
    if (held.owner) output_.records.push_back({Kind::announce, address, *held.owner});
  }
  const std::size_t packets =
      std::exchange(announcements_heard_, 0) + (owned_ / max_claims_per_packet);
  announce_interval_ = std::clamp(announcement_spacing * static_cast<Duration::rep>(packets),
                                  min_announce_interval, max_announce_interval);
  next_announcement_ = now + random_between(announce_interval_ * 3 / 4, announce_interval_ * 5 / 4);
}

ClaimProtocol::Output ClaimProtocol::poll(Time now) {
  std::erase_if(defences_, [&](const auto& entry) {
    const auto& [address, defence] = entry;
    if (defence.due <= now) output_.records.push_back({Kind::defend, address, defence.against});
    return defence.due <= now;
  });
  for (auto each = claims_.begin(); each != claims_.end();) {
    const bool over = each->second.due <= now && advance(each->first, each->second, now);
    each = over ? claims_.erase(each) : std::next(each);
  }
  if (next_announcement_ <= now) announce(now);
  return std::exchange(output_, {});
}

Time ClaimProtocol::deadline() const noexcept {
  Time earliest = next_announcement_;
  for (const auto& [token, claim] : claims_) earliest = std::min(earliest, claim.due);
  for (const auto& [address, defence] : defences_) earliest = std::min(earliest, defence.due);
  return earliest;
}

Duration ClaimProtocol::random_between(Duration low, Duration high) {
  return Duration{std::uniform_int_distribution(low.count(), high.count())(random_)};
}

}  // namespace verbcast::detail
