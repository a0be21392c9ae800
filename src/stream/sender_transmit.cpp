// SenderProtocol: what goes out.
#include <array>

#include "stream/sender_protocol.hpp"

namespace verbcast::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration least_heartbeat_gap = 200us;
// Whatever the path allows, there is a limit to the rate that the arithmetic has to bear.
constexpr double top_rate = 1e12;

}  // namespace

void SenderProtocol::transmit(PacketSink& sink, Time now, bool push) {
  refused_ = false;
  const double cap = options_.max_rate == 0 ? top_rate : static_cast<double>(options_.max_rate) / 8;
  review(now);
  pacer_.advance(now, std::min(cap, audience_.summary().rate), window_.packet_size());
  if (window_.waiting() + repairs_.waiting() > 1) pacer_.limit_queue(sink.queued());
  // A welcome goes ahead of the data that it is for.
  if (audience_.has_verdicts() && now >= heartbeat_due()) send_heartbeat(sink, 0, now);

  // Bounded, so that reports are read between one window's worth and the next.
  for (std::size_t round = 0; round * max_batch < window_.slots() / 2 && !refused_; ++round) {
    release();
    const std::uint64_t before = counters_.packet_bytes;
    if (!send_batch(sink, push, now)) break;
    pacer_.measure(counters_.packet_bytes - before);
    last_packet_ = now;
    unanswered_polls_ = 0;
  }
  release();
  keep_in_touch(sink, now);
}

void SenderProtocol::review(Time now) {
  if (fixed_ && audience_.summary().acknowledged >= window_.sent()) {
    // The stream is idle, and so there has been nothing to keep alive or to answer.
    if (window_.waiting() == 0 || backlog() == 0) return;
    last_heartbeat_ = std::max(last_heartbeat_, now - report_period);
    audience_.excuse(Duration::max(), now);
  } else if (const Duration away = now - pacer_.now(); away > 2 * keepalive) {
    // This process was stopped, or kept from its core.
    audience_.excuse(away - keepalive, now);
  }
  audience_.note_silence(report_spacing(), now);
  call_roll(now);
  if (now < next_review_) return;
  audience_.review(window_.sent(), at_end(), takes_back(), now);
  next_review_ = now + std::min<Duration>(keepalive, options_.deadline / 4);
}

// Repairs and new data take turns, so that a receiver which needs much repair does not starve the
// others. Returns whether there was anything that could go.
bool SenderProtocol::send_batch(PacketSink& sink, bool push, Time now) {
  const std::size_t allowance =
      std::min({pacer_.allowance(window_.packet_size()), flight_room(), max_batch});
  if (allowance == 0) return false;
  const bool data_first = std::exchange(repaired_last_, false) || repairs_.waiting() == 0;
  if (data_first && send_new_data(sink, allowance, push, now)) return true;
  if (repairs_.waiting() == 0) return false;
  const RepairPlan::Task task = repairs_.next();
  if (task.parities > 0) {
    send_parities(sink, task, allowance, now);
  } else {
    send_packets_again(sink, task, allowance, now);
  }
  repaired_last_ = true;
  return true;
}

bool SenderProtocol::send_new_data(PacketSink& sink, std::size_t allowance, bool push, Time now) {
  // A packet that could not go yet anyway stays open for more messages.
  const std::size_t possible = std::min(sendable(), allowance);
  if (push && possible == window_.waiting()) window_.close_packet();
  const std::size_t count = std::min(possible, window_.built() - window_.sent());
  if (count > 0) send_data(sink, count, now);
  return count > 0;
}

void SenderProtocol::keep_in_touch(PacketSink& sink, Time now) {
  if (at_end() && audience_.size() == 0 && !finished_) {
    finished_ = true;
    events().push({.kind = SenderEvent::Kind::finished});
  }
  if (refused_ || now < heartbeat_due()) return;
  // Where blocks take long to fill, a loss should not wait for the end of its own.
  const bool crawling =
      window_.sent() < heartbeat_.sent + block_size && now - last_heartbeat_ >= keepalive;
  const bool poll = awaits_reports() || roll_call_.is_pending() ||
                    (crawling && audience_.summary().acknowledged < window_.sent());
  ++unanswered_polls_;
  send_heartbeat(sink, poll ? Heartbeat::poll : 0, now);
  if (!fixed_) return;
  for (const auto& [id, listener] : audience_.listeners()) {
    const bool missed_polls =
        poll && unanswered_polls_ > 1 && now - listener.reported > keepalive / 2;
    if (listener.silent || missed_polls) sink.nudge(id, control_);
  }
}

void SenderProtocol::close(PacketSink& sink, Time now) {
  // Nobody answers this one, so it goes a few times.
  for (int copy = 0; copy < 4; ++copy) send_heartbeat(sink, Heartbeat::closed, now);
}

std::size_t SenderProtocol::sendable() noexcept {
  // What overtook the first welcomes would have to be sent again.
  if (window_.sent() == first_sequence && audience_.has_verdicts()) return 0;
  Sequence limit = window_.sent() + window_.waiting();
  if (options_.slow_receiver != SlowReceiver::run_ahead) {
    const Audience::Summary& worst = audience_.summary();
    limit = std::min(limit, worst.room_until);
    if (limit > worst.stuck_room_until) {
      limit = std::min(
          limit, std::max(worst.stuck_room_until, window_.reach_from(block_start(worst.stuck_at))));
    }
  }
  return limit - std::min(limit, window_.sent());
}

std::size_t SenderProtocol::flight_room() noexcept {
  const Serial until = options_.slow_receiver == SlowReceiver::run_ahead
                           ? serial_ + max_batch
                           : audience_.summary().flight_until;
  return until - std::min(until, serial_);
}

std::size_t SenderProtocol::backlog() noexcept {
  return std::min(sendable() + repairs_.waiting(), flight_room());
}

// With nothing to send, only a report can move things on; and a loss at the tail shows to nobody.
bool SenderProtocol::awaits_reports() noexcept {
  if (audience_.size() == 0 || backlog() > 0) return false;
  return audience_.summary().acknowledged < window_.sent() || window_.waiting() > 0 || at_end();
}

Time SenderProtocol::heartbeat_due() noexcept {
  // Everyone hears every verdict, so for a crowd several share a heartbeat.
  if (audience_.has_verdicts() || has_news_)
    return last_heartbeat_ +
           std::clamp<Duration>(report_spacing() / 8, least_heartbeat_gap, 1500us);
  if (fixed_ && !awaits_reports() && audience_.summary().acknowledged >= window_.sent())
    return never;
  const bool recruiting = !started_ || counters_.messages == 0;
  if (!recruiting && !awaits_reports()) return last_heartbeat_ + keepalive;
  // The first poll follows the last packet closely. The rest back off from the round trip.
  const Duration round_trip = std::max(audience_.summary().round_trip, least_heartbeat_gap);
  const Duration first = recruiting ? Duration(2ms) : round_trip;
  // A fixed audience is given the time to report by itself, since its members also compute.
  const Duration closely = fixed_ ? 2 * report_period : std::min(first, report_period);
  const Duration wait = unanswered_polls_ == 0 && last_packet_ > last_heartbeat_
                            ? closely
                            : (first + report_spacing()) * (1 << std::min(unanswered_polls_, 10U));
  return std::min(std::max(last_packet_, last_heartbeat_) + wait, last_heartbeat_ + keepalive);
}

Time SenderProtocol::deadline() noexcept {
  // The sink should wake us sooner, but a fixed audience has no other timer to fall back on.
  if (refused_) return std::min(next_review_, pacer_.now() + keepalive);
  const std::size_t packets = backlog();
  // What is held back may go once a receiver counts as silent.
  const bool held_back = packets == 0 && window_.waiting() + repairs_.waiting() > 0;
  return std::min({next_review_, heartbeat_due(),
                   held_back ? audience_.next_silence(report_spacing()) : never,
                   packets > 0 ? pacer_.ready_for(packets * window_.packet_size()) : never});
}

PacketHeader SenderProtocol::header(PacketType type, Sequence sequence) const noexcept {
  return {.type = type,
          .tag = tag_of(heartbeat_.stream),
          .serial = static_cast<std::uint32_t>(serial_ + batch_.size()),
          .sequence = static_cast<std::uint32_t>(sequence)};
}

// Hands over the batch, and returns how many were taken.
std::size_t SenderProtocol::emit(PacketSink& sink, Time now) {
  const std::size_t taken = sink.send(batch_);
  std::size_t bytes = 0;
  for (const Message& packet : std::span(batch_).first(taken)) {
    bytes += packet.size();
    sent_at_[serial_++ & (sent_at_.size() - 1)] = now;
  }
  pacer_.spend(bytes);
  counters_.packets += taken;
  counters_.packet_bytes += bytes;
  refused_ = taken < batch_.size();
  batch_.clear();
  return taken;
}

void SenderProtocol::send_data(PacketSink& sink, std::size_t count, Time now) {
  for (std::size_t i = 0; i < count; ++i) {
    PacketHeader next = header(PacketType::data, window_.sent() + i);
    if (i + 1 == window_.waiting()) next.flags = PacketHeader::pause;
    batch_.push_back(window_.packet(window_.sent() + i, next));
  }
  window_.mark_sent(emit(sink, now));
}

void SenderProtocol::send_packets_again(PacketSink& sink, const RepairPlan::Task& task,
                                        std::size_t allowance, Time now) {
  std::array<Sequence, block_size> chosen{};
  for (std::size_t i = 0; i < block_size && batch_.size() < allowance; ++i) {
    if (!task.packets[i]) continue;
    chosen[batch_.size()] = task.block + i;
    PacketHeader again = header(PacketType::data, task.block + i);
    again.flags = PacketHeader::resent;
    batch_.push_back(window_.packet(task.block + i, again));
  }
  const Serial first = serial_;
  const std::size_t taken = emit(sink, now);
  for (std::size_t i = 0; i < taken; ++i) repairs_.sent_packet(chosen[i], first + i);
  counters_.retransmissions += taken;
}

void SenderProtocol::send_parities(PacketSink& sink, const RepairPlan::Task& task,
                                   std::size_t allowance, Time now) {
  const std::size_t count = std::min({task.parities, allowance, max_parity_batch});
  std::array<SymbolPieces, block_size> symbols;
  for (std::size_t i = 0; i < block_size; ++i) symbols[i] = window_.symbol(task.block + i);
  scratch_.resize(count * max_packet_size);
  std::array<std::byte*, max_parity_batch> outputs{};
  for (std::size_t i = 0; i < count; ++i)
    outputs[i] = &scratch_[(i * max_packet_size) + PacketHeader::size];
  const std::size_t size = coder_.encode(symbols, task.first_row, std::span(outputs).first(count));

  for (std::size_t i = 0; i < count; ++i) {
    PacketHeader parity = header(PacketType::parity, task.block);
    parity.row = static_cast<std::uint8_t>(task.first_row + i);
    parity.write(outputs[i] - PacketHeader::size);
    batch_.push_back({.payload = {outputs[i] - PacketHeader::size, PacketHeader::size + size}});
  }
  const Serial first = serial_;
  const std::size_t taken = emit(sink, now);
  for (std::size_t i = 0; i < taken; ++i) repairs_.sent_parity(task.block, first + i);
  counters_.parities += taken;
}

void SenderProtocol::send_heartbeat(PacketSink& sink, std::uint8_t flags, Time now) {
  heartbeat_.serial = static_cast<std::uint32_t>(serial_);
  heartbeat_.flags = at_end() ? flags | Heartbeat::finished : flags;
  if (options_.slow_receiver == SlowReceiver::run_ahead) heartbeat_.flags |= Heartbeat::runs_ahead;
  if (fixed_) heartbeat_.flags |= Heartbeat::fixed;
  heartbeat_.oldest = window_.oldest();
  heartbeat_.sent = window_.sent();
  heartbeat_.messages = window_.messages_begun();
  heartbeat_.spacing_us = static_cast<std::uint32_t>(
      std::chrono::ceil<std::chrono::microseconds>(report_spacing()).count());
  std::size_t room = std::min(window_.packet_size(), max_control_size) - Heartbeat::fixed_size;
  heartbeat_.verdicts.clear();
  for (const auto& [receiver, verdict] : audience_.verdicts()) {
    if (verdict.wire_size() > room) break;
    room -= verdict.wire_size();
    heartbeat_.verdicts.push_back(verdict);
  }
  write(heartbeat_, control_);
  batch_.push_back({.payload = control_});
  if (emit(sink, now) == 0) return;
  for (const Verdict& verdict : heartbeat_.verdicts) audience_.verdicts().erase(verdict.receiver);
  last_heartbeat_ = now;
  has_news_ = false;
}

}  // namespace verbcast::detail
