#include "fabric/shm/receiver.hpp"

#include <algorithm>
#include <array>

#include "base/bytes.hpp"

namespace verbcast::detail::shm {

Receiver::Receiver(Directory& directory, int listener, std::size_t retainable, Counters& counters)
    : directory_(directory),
      listener_(listener),
      counters_(counters),
      rings_offered_(directory.own().rings_offered - 1),
      pool_(std::make_shared<SlotPool>(segment_size, 1 + retainable, retainable)),
      slot_(pool_->take().value_or(0)) {
  arrivals_.watch(listener);
  wanted_[{{}, directory.qpn()}] = {};
}

void Receiver::join(const Gid& group) {
  EpochRange& span = wanted_[{group}];
  span = {directory_.add_interest(group)};
  for (Source& source : sources_) {
    source.expected.erase({group});
    source.last_span = nullptr;
  }
}

// The epoch range stays for a while, so that what was sent before now is counted as dropped.

void Receiver::leave(const Gid& group) noexcept {
  wanted_.find({group})->second.until = directory_.drop_interest(group);
  any_left_ = true;
  // Rings that were kept for this group can go. An armed receiver is woken for that anyway.
  if (!armed_) answer_lines();
  drop_finished();
}

void Receiver::forget_left_groups() noexcept {
  any_left_ = false;
  std::erase_if(wanted_, [](const auto& each) { return each.second.until != UINT64_MAX; });
  for (Source& source : sources_) {
    std::erase_if(source.expected,
                  [this](const auto& each) { return !wanted_.contains(each.first); });
    source.last_span = nullptr;
  }
}

void Receiver::answer_lines() noexcept {
  rings_offered_ = directory_.own().rings_offered.load(std::memory_order_acquire);
  if (std::exchange(listener_muted_, false)) arrivals_.rewatch(listener_, EPOLLIN);
  constexpr int most_rounds = 1024;
  std::array<epoll_event, 32> events{};
  for (int round = 0; round < most_rounds; ++round) {
    const auto ready = arrivals_.ready(events);
    bool more = ready.size() == events.size();
    for (const epoll_event& event : ready) {
      const auto source = std::ranges::find(
          sources_, event.data.fd, [](const Source& each) { return each.connection.get(); });
      try {
        more = more || source == sources_.end();
        source == sources_.end() ? accept() : read_control(*source);
      } catch (const std::exception&) {
        // Out of descriptors or memory. A sender whose connection we close calls again.
        ++counters_.dropped_overflow;
        if (source == sources_.end()) {
          arrivals_.rewatch(listener_, 0);
          listener_muted_ = true;
        } else {
          source->gone = any_gone_ = true;
        }
      }
    }
    if (!more) return;
  }
}

void Receiver::accept() {
  std::optional<Fd> connection = accept_connection(listener_);
  if (!connection) {
    ++counters_.dropped_foreign;
    return;
  }
  arrivals_.watch(connection->get());
  departures_.watch(connection->get(), EPOLLRDHUP | EPOLLONESHOT);
  read_control(sources_.emplace_back(std::move(*connection)));
}

void Receiver::read_control(Source& source) {
  constexpr int most_messages = 1024;
  for (int i = 0; i < most_messages; ++i) {
    const ControlRead result = receive_control(source.connection.get());
    if (result.what == ControlRead::What::end) source.gone = any_gone_ = true;
    if (result.what != ControlRead::What::message) return;
    take_control(source, result);
  }
}

void Receiver::take_control(Source& source, const ControlRead& result) {
  const ControlMessage& message = result.message;
  if (message.kind == ControlMessage::Kind::ring && !source.ring) {
    if (!result.file) throw Error(Status::no_resources, "no descriptor is left for a ring");
    for (Source& earlier : sources_) {
      if (earlier.qpn == message.about.qpn) source.held_back = earlier.gone = any_gone_ = true;
    }
    source.qpn = message.about.qpn;
    source.ring.emplace(result.file->get(), message.number);
  } else if (message.kind == ControlMessage::Kind::tally) {
    const auto wanted = wanted_.find(message.about);
    if (wanted != wanted_.end() && message.epoch >= wanted->second.from)
      source.expected.try_emplace(message.about, message.number);
  }
}

void Receiver::see_to_departures() noexcept {
  std::array<epoll_event, 32> events{};
  for (const epoll_event& event : departures_.ready(events)) {
    for (Source& source : sources_) {
      // A source with no ring yet has it in a message that receive() will read.
      if (source.connection.get() == event.data.fd && source.ring) source.gone = any_gone_ = true;
    }
  }
  drop_finished();
}

void Receiver::drop_finished() noexcept try {
  Found found;
  any_gone_ = false;
  for (auto each = sources_.begin(); each != sources_.end();) {
    if (!each->gone || each->held_back || find(*each, found)) {
      any_gone_ = any_gone_ || each->gone;
      ++each;
      continue;
    }
    const Qpn qpn = each->qpn;
    arrivals_.forget(each->connection.get());
    departures_.forget(each->connection.get());
    each = sources_.erase(each);
    const auto next = std::ranges::find(sources_, qpn, &Source::qpn);
    if (next != sources_.end()) next->held_back = false;
  }
} catch (const std::exception&) {
  any_gone_ = true;
}

bool Receiver::is_ours(Source& source, const FrameHeader& header) {
  if (source.last_span == nullptr || header.to != source.last_to) [[unlikely]] {
    const auto wanted = wanted_.find(header.to);
    if (wanted == wanted_.end() || header.epoch < wanted->second.from) return false;
    source.last_expected = &source.expected.try_emplace(header.to, header.first).first->second;
    source.last_span = &wanted->second;
    source.last_to = header.to;
  }
  return header.epoch >= source.last_span->from && header.epoch < source.last_span->until;
}

bool Receiver::find(Source& source, Found& found) {
  if (!source.ring || source.held_back) return false;
  RingReader& ring = *source.ring;
  // A sender that is faster than this loop must not hold us here. It sends a wake-up for what is
  // ours.
  constexpr int most_frames = 1 << 20;
  for (int i = 0; i < most_frames; ++i) {
    found.frame = ring.peek();
    const bool has_frame = found.frame.size() >= sizeof(FrameHeader);
    if (has_frame) found.header = load<FrameHeader>(found.frame.data());
    if (!ring.is_intact()) [[unlikely]] {
      ring.catch_up();
      // Reads the tallies. Another wake-up will follow any that this swallows, or arm() finds the
      // frame.
      if (!armed_) read_control(source);
    } else if (!has_frame) {
      return false;
    } else {
      if (is_ours(source, found.header)) {
        if (source.last_span->until == UINT64_MAX) return true;
        counters_.dropped_not_joined += found.header.count;
      }
      ring.pass(found.frame.size());
    }
  }
  return false;
}

void Receiver::refill(QKey qkey) {
  pool_->give_back(slot_);
  slot_ = pool_->take().value_or(0);  // There is one besides those that may be on lease.
  const std::span<std::byte> buffer = (*pool_)[slot_];
  std::size_t used = 0;
  Found found;
  for (auto each = sources_.begin(); each != sources_.end(); ++each) {
    while (find(*each, found) && each->ring) {
      RingReader& ring = *each->ring;  // NOLINT(bugprone-unchecked-optional-access): just checked
      const FrameHeader& header = found.header;
      const std::size_t size = found.frame.size();
      if (used + size > buffer.size()) {
        // The next turn begins after those that have had one.
        sources_.splice(sources_.end(), sources_, sources_.begin(),
                        each == sources_.begin() ? std::next(each) : each);
        return;
      }
      append(&buffer[used], found.frame);
      if (!ring.is_intact()) [[unlikely]]
        continue;
      ring.pass(size);
      const std::uint64_t expected =
          std::exchange(*each->last_expected, header.first + header.count);
      counters_.dropped_overflow += header.first - std::min(expected, header.first);
      if (header.qkey != qkey) [[unlikely]] {
        counters_.dropped_wrong_qkey += header.count;
        continue;
      }
      std::memcpy(&buffer[used], &each->qpn, sizeof each->qpn);
      used += size;
      unread_ = buffer.first(used);
      // After silence a second frame is unlikely, and to look for it would delay the first.
      if (was_idle_) return;
    }
  }
}

// The header is read where it lies, and a field at a time, since a load that spans two recent
// stores has to wait for both.
bool Receiver::next_frame() noexcept {
  if (unread_.size() < sizeof(FrameHeader)) {
    unread_ = {};
    return false;
  }
  frame_ = unread_.data();
  left_in_frame_ = load<std::uint32_t>(frame_ + offsetof(FrameHeader, count));
  unread_ = unread_.subspan(sizeof(FrameHeader));
  return true;
}

std::size_t Receiver::take_records(std::span<Packet> packets) noexcept {
  const auto group = load<Gid>(frame_ + offsetof(FrameHeader, to));
  const auto sender = load<Qpn>(frame_ + offsetof(FrameHeader, word));
  const std::size_t wanted = std::min<std::size_t>(packets.size(), left_in_frame_);
  Bytes rest = unread_;
  std::size_t count = 0;
  for (; count < wanted; ++count) {
    const auto record =
        rest.size() >= sizeof(RecordHeader) ? load<RecordHeader>(rest.data()) : RecordHeader{};
    const std::size_t size = record.size & ~RecordHeader::has_immediate;
    if (record_size(size) > rest.size()) [[unlikely]] {
      ++counters_.dropped_malformed;
      rest = {};
      break;
    }
    Packet& packet = packets[count];
    packet.group = group;
    packet.source.gid = host_gid;
    packet.source.qpn = sender;
    packet.source.lid = 0;
    packet.payload = rest.subspan(sizeof record, size);
    packet.immediate.reset();
    if (record.size != size) packet.immediate.emplace(record.immediate);
    rest = rest.subspan(record_size(size));
  }
  unread_ = rest;
  left_in_frame_ -= static_cast<std::uint32_t>(count);
  return count;
}

std::size_t Receiver::receive(std::span<Packet> packets, QKey qkey) noexcept {
  if (armed_) [[unlikely]] {
    armed_ = false;
    directory_.own().sleep_count.fetch_add(1, std::memory_order_relaxed);
  }
  if (unread_.empty()) {
    if (directory_.own().rings_offered.load(std::memory_order_relaxed) != rings_offered_)
        [[unlikely]]
      answer_lines();
    if (any_gone_) [[unlikely]]
      drop_finished();
    left_in_frame_ = 0;
    try {
      refill(qkey);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the frame stays for later
    }
    was_idle_ = unread_.empty();
    if (was_idle_ && any_left_) [[unlikely]]
      forget_left_groups();
  }

  std::size_t count = 0;
  while (count < packets.size() && !unread_.empty()) {
    if (left_in_frame_ > 0 || next_frame()) count += take_records(packets.subspan(count));
  }
  return count;
}

bool Receiver::arm() noexcept try {
  if (!unread_.empty()) return false;
  answer_lines();
  if (any_gone_) drop_finished();
  // A new number, since the wake-ups for the last one have just been taken.
  directory_.own().sleep_count.fetch_add(std::exchange(armed_, true) ? 2 : 1,
                                         std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // Sender::send() says why.
  Found found;
  return std::ranges::none_of(sources_, [&](Source& each) { return find(each, found); });
} catch (const std::exception&) {
  return false;
}

}  // namespace verbcast::detail::shm
