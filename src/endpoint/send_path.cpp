#include "endpoint/send_path.hpp"

#include <algorithm>
#include <utility>

#include "base/scratch.hpp"
#include "endpoint/access.hpp"
#include "stat/counters.hpp"

namespace verbcast::detail {

SendPath::SendPath(Uplink& uplink, std::size_t depth)
    : uplink_(uplink), depth_(depth), in_flight_(2 * depth) {}

SendPath::~SendPath() {
  while (!regions_.empty()) remove(*regions_.begin()->second);
}

template <typename Send>
SendResult SendPath::send_within(PayloadLimits limits, std::span<const Message> batch,
                                 GroupCounters* group, Send send) noexcept {
  const auto limit_of = [limits](const Message& message) {
    return message.immediate ? limits.with_immediate : limits.plain;
  };
  std::size_t fitting = 0;
  std::uint64_t bytes = 0;
  for (; fitting < batch.size(); ++fitting) {
    const std::size_t size = batch[fitting].size();
    if (size > limit_of(batch[fitting])) [[unlikely]]
      break;
    if (counting) bytes += size;
  }

  SendResult result = fitting == 0 ? SendResult{} : send(batch.first(fitting));
  if (counting) {
    for (std::size_t i = result.sent; i < fitting; ++i) bytes -= batch[i].size();
    sent_ += result.sent;
    sent_bytes_ += bytes;
    if (group != nullptr) {
      group->sent += result.sent;
      group->sent_bytes += bytes;
    }
  }
  if (result.status == Status::queue_full) wants_room_ = true;
  if (result && fitting < batch.size()) [[unlikely]] {
    result.status = Status::too_large;
    result.limit = limit_of(batch[fitting]);
  }
  return result;
}

SendResult SendPath::send_on(Member& member, std::span<const Message> batch,
                             const Registration* in_place, std::uint32_t most) noexcept {
  if (member.state != Membership::State::joined) return {.status = Status::not_joined};
  const PayloadLimits limits{std::min(member.info.limits.plain, most),
                             std::min(member.info.limits.with_immediate, most)};
  return send_within(limits, batch, &member.own_counters, [&](std::span<const Message> fitting) {
    return member.subscription->join->send(fitting, in_place);
  });
}

SendResult SendPath::send(Member& member, std::span<const Message> batch,
                          RegionAccount* region) noexcept {
  if (region == nullptr) return send_on(member, batch, nullptr);
  const SendResult result = send_on(member, batch, region->registration.get());
  if (result.sent > 0) {
    region->sent += result.sent;
    unraised_ += result.sent;
    track({.mark = uplink_.fabric().send_mark(), .region = region, .datagrams = result.sent});
  }
  return result;
}

SendResult SendPath::send(Member& member, std::span<Loan> loans) noexcept {
  std::size_t sent = 0;
  while (sent < loans.size()) {
    Scratch<Message, 128> batch;
    for (Loan& loan : loans.subspan(sent, std::min(batch.room(), loans.size() - sent))) {
      if (!loan || Access::lease(loan).pool() != loans_.get()) break;
      batch.add({.payload = {loan.buffer().data(), loan.size}, .immediate = loan.immediate});
    }
    if (batch.items().empty()) return {sent, Status::invalid_argument};
    // The buffers are as large as the MTU was when they were made, and nothing beyond them is read.
    SendResult result = send_on(member, batch.items(), loans_registration_.get(),
                                static_cast<std::uint32_t>((*loans_)[0].size()));
    const std::uint64_t mark = uplink_.fabric().send_mark();
    for (Loan& loan : loans.subspan(sent, result.sent))
      track({mark, std::move(Access::lease(loan))});
    result.sent = sent += result.sent;
    if (!result) return result;
  }
  return {sent};
}

SendResult SendPath::reply(const Peer& peer, std::span<const Message> batch) noexcept {
  if (IpAddress{peer.gid}.is_multicast() || (peer.gid == Gid{} && peer.lid == 0)) {
    return {.status = Status::invalid_argument};
  }
  return send_within(
      uplink_.fabric().limits_to(peer), batch, nullptr,
      [&](std::span<const Message> fitting) { return uplink_.fabric().send_to(peer, fitting); });
}

Loan SendPath::loan() {
  if (!loans_) {
    auto pool = std::make_shared<SlotPool>(uplink_.fabric().max_payload(), depth_, depth_);
    loans_registration_ = uplink_.fabric().register_memory(pool->memory());
    loans_ = std::move(pool);
  }
  auto slot = loans_->take();
  if (!slot) {
    collect();
    slot = loans_->take();
  }
  if (!slot) {
    wants_room_ = wants_room_ || tracked_ > 0;
    return {};
  }
  Lease lease = loans_->lease(*slot);
  loans_->give_back(*slot);
  return Access::make_loan(std::move(lease), (*loans_)[*slot]);
}

void SendPath::add(RegionAccount& region, Bytes memory) {
  if (memory.empty()) throw Error(Status::invalid_argument, "a region must have at least one byte");
  region.registration = uplink_.fabric().register_memory(memory);
  region.memory = memory;
  regions_[region.id] = &region;
}

void SendPath::remove(RegionAccount& region) noexcept {
  for (std::size_t i = 0; i < tracked_; ++i) {
    InFlight& entry = in_flight_[(oldest_ + i) % in_flight_.size()];
    if (entry.region == &region) entry.region = nullptr;
  }
  unraised_ -= region.sent - region.raised;
  region.completed = region.raised = region.sent;
  region.registration.reset();
  regions_.erase(region.id);
}

// Twice the depth is enough for the ring: there are only `depth` loans, and each entry of a region
// stands for at least one of the `depth` sends that the fabric can hold.
void SendPath::track(InFlight entry) noexcept {
  if (tracked_ == in_flight_.size()) collect();
  in_flight_[(oldest_ + tracked_++) % in_flight_.size()] = std::move(entry);
}

void SendPath::collect() noexcept {
  if (tracked_ > 0) collect_until(uplink_.fabric().completed_mark());
}

void SendPath::collect_until(std::uint64_t mark) noexcept {
  for (; tracked_ > 0 && in_flight_[oldest_].mark <= mark; --tracked_) {
    const InFlight entry = std::exchange(in_flight_[oldest_], {});
    if (entry.region != nullptr) entry.region->completed += entry.datagrams;
    oldest_ = (oldest_ + 1) % in_flight_.size();
  }
}

std::optional<Event> SendPath::due_event() noexcept {
  if (wants_room_ && uplink_.fabric().has_room()) return Event{.kind = EventKind::writable};
  if (unraised_ == 0) return std::nullopt;
  collect();
  for (const auto& [id, region] : regions_) {
    if (region->completed > region->raised) return Event{.kind = EventKind::completed, .id = id};
  }
  return std::nullopt;
}

void SendPath::mark_raised(const Event& event) noexcept {
  if (event.kind == EventKind::writable) {
    wants_room_ = false;
  } else {
    RegionAccount& region = *regions_.find(event.id)->second;
    unraised_ -= region.completed - std::exchange(region.raised, region.completed);
  }
}

void SendPath::on_closing() noexcept {
  collect_until(UINT64_MAX);
  loans_registration_.reset();
  for (const auto& [id, region] : regions_) region->registration.reset();
}

void SendPath::on_reopened() try {
  if (loans_) loans_registration_ = uplink_.fabric().register_memory(loans_->memory());
  for (const auto& [id, region] : regions_)
    region->registration = uplink_.fabric().register_memory(region->memory);
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): what is not registered is copied
}

void SendPath::add_to(Counters& counters) const noexcept {
  counters.sent = sent_;
  counters.sent_bytes = sent_bytes_;
}

}  // namespace verbcast::detail
