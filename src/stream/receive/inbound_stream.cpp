#include "stream/receive/inbound_stream.hpp"

#include <utility>

#include "runtime/log.hpp"
#include "stream/window_size.hpp"
#include "stream/wire/fragment_run.hpp"

const char* verbcast::to_string(Delivery::Kind kind) noexcept {
  switch (kind) {
    case Delivery::Kind::message: return "message";
    case Delivery::Kind::started: return "started";
    case Delivery::Kind::gap: return "gap";
    case Delivery::Kind::slow: return "slow";
    case Delivery::Kind::ended: return "ended";
    case Delivery::Kind::lost: return "lost";
    case Delivery::Kind::evicted: return "evicted";
    case Delivery::Kind::refused: return "refused";
  }
  return "unknown";
}

namespace verbcast::detail {
namespace {

using namespace std::chrono_literals;

// So that every keepalive is answered.
constexpr Duration idle_report_period = keepalive / 2;
// Above what 65,536 receivers need. It bounds the arithmetic on a forged heartbeat.
constexpr Duration max_spacing = 20s;
// The end of the deadline, which must pass while this process runs. It has two keepalives in it.
constexpr Duration last_chance = 5 * keepalive / 2;

}  // namespace

void InboundStream::note_packet(std::uint32_t serial, Time now) noexcept {
  path_.note_packet(serial);
  last_heard_ = now;
  last_chance_ends_ = never;
}

// A loss is reported once its block is complete, when one parity can mend it along with others'; or
// at once if the sender pauses.
void InboundStream::note_sent(Sequence end, bool pause) noexcept {
  sent_ = std::max(sent_, end);
  const Sequence edge = pause ? end : block_start(sent_);
  if (edge <= ask_before_) return;
  const Sequence from = std::exchange(ask_before_, edge);
  if (!buffers_ || buffers_->window.acknowledged() >= edge) return;
  urgent_ = true;
  const ReceiveWindow& window = buffers_->window;
  for (Sequence each = std::max(from, window.acknowledged());
       !prompt_ && each < std::min(edge, window.limit()); ++each)
    prompt_ = !window.holds(each);
}

std::size_t InboundStream::slots_given(std::size_t bytes) const noexcept {
  const std::size_t chosen = context_.options.window;
  return slots_for(
      chosen != 0 ? chosen : std::clamp(bytes, least_automatic_window, largest_automatic_window),
      context_.packet_size);
}

void InboundStream::note_unreported(Time now) noexcept {
  if (state_ == Report::State::following) unreported_since_ = std::min(unreported_since_, now);
}

void InboundStream::on_heartbeat(const Heartbeat& heartbeat, const Peer& source, Time now) {
  if (std::exchange(timed_out_, false)) {
    // The sender was only cut off, and may still be waiting for us.
    sender_done_ = false;
    if (state_ < Report::State::confirmed) {
      state_ = Report::State::leaving;
      leave_reason_ = "it lost contact with the sender";
    }
  }
  if (sender_done_) {
    last_heard_ = now;
    return;
  }
  // Our place in the tree may be another's by now. The sender will give us a new parent.
  if (!in_team_ && parent_ && now - last_heard_ > 5 * keepalive) leave_tree(now);
  note_packet(heartbeat.serial, now);
  sender_ = {source, heartbeat.reply_group};
  spacing_ = std::min<Duration>(std::chrono::microseconds(heartbeat.spacing_us), max_spacing);
  const bool poll = (heartbeat.flags & Heartbeat::poll) != 0;
  sender_paused_ = sender_paused_ || poll;
  flow_was_broken_ = flow_was_broken_ || poll;
  prompt_ = prompt_ || (heartbeat.flags & Heartbeat::prompt) != 0;
  if (poll || state_ != Report::State::following || now - last_report_ >= idle_report_period) {
    urgent_ = true;
    unanswered_heartbeat_ = heartbeat.serial;
  }
  if (state_ != Report::State::hello) on_summons(heartbeat.summoned, now);
  if (state_ == Report::State::confirmed && is_among(position_, heartbeat.confirmed))
    sender_done_ = true;
  for (const Verdict& verdict : heartbeat.verdicts) {
    if (verdict.receiver == context_.id) on_verdict(verdict);
  }
  if (buffers_ && !over_) note_senders_window(*buffers_, heartbeat);
  if ((heartbeat.flags & Heartbeat::closed) != 0) lose_sender(Delivery::Kind::lost, Status::closed);
}

void InboundStream::note_senders_window(Buffers& buffers, const Heartbeat& heartbeat) {
  note_sent(heartbeat.sent, (heartbeat.flags & Heartbeat::pause) != 0);
  ReceiveWindow& window = buffers.window;
  // We have been evicted, and have missed the verdict.
  if (heartbeat.oldest > window.acknowledged() && state_ == Report::State::following &&
      (heartbeat.flags & Heartbeat::runs_ahead) == 0) {
    if (senders_reason_.empty()) senders_reason_ = "it lacks packets that the sender has let go";
    lose_sender(Delivery::Kind::evicted, Status::closed);
  }
  // Once a whole window behind, to chase the oldest packet would only fall behind again.
  if (heartbeat.oldest > window.acknowledged() && !final_delivery_) {
    window.give_up(heartbeat.oldest >= window.limit() ? heartbeat.sent : heartbeat.oldest);
    ++overruns_;
  }
  if (!final_delivery_) buffers.assembler.mark(heartbeat.sent, heartbeat.messages);
  if ((heartbeat.flags & Heartbeat::finished) != 0) end_ = heartbeat.sent;
}

void InboundStream::on_verdict(const Verdict& verdict) {
  using Kind = Verdict::Kind;
  if (verdict.kind == Kind::welcome && state_ == Report::State::hello) {
    on_welcome(verdict);
  } else if (verdict.kind == Kind::refused && state_ == Report::State::hello) {
    senders_reason_ = verdict.reason;
    lose_sender(started_ ? Delivery::Kind::evicted : Delivery::Kind::refused,
                started_ ? Status::closed : Status::no_resources);
  } else if (verdict.kind == Kind::dismissed) {
    senders_reason_ = verdict.reason;
    lose_sender(Delivery::Kind::evicted, Status::closed);
  } else if (verdict.kind == Kind::lapsed && state_ == Report::State::following && !over_) {
    state_ = Report::State::hello;
    urgent_ = true;
    leave_tree(last_heard_);
  } else if (verdict.kind == Kind::slow && !over_ && !std::exchange(told_slow_, true)) {
    notices_.push_back({.kind = Delivery::Kind::slow, .stream = stream_});
  } else if (verdict.kind == Kind::heard && answers_) {
    answers_->on_heard(verdict.answered);
  }
  if (!verdict.has_parent || state_ != Report::State::following || in_team_) return;
  parent_ = verdict.parent;
  direct_until_ = {};
  urgent_ = prompt_ = true;
}

void InboundStream::on_summons(std::span<const PositionRange> summoned, Time now) noexcept {
  if (summoned.empty()) return;
  if (subtree_) subtree_->drop(summoned);
  const bool is_named = is_among(position_, summoned);
  if (!is_named && (!parent_ || !is_among(parent_->position, summoned))) return;
  if (parent() != nullptr) urgent_ = prompt_ = true;
  if (is_named && subtree_) subtree_->clear();
  // Nobody hands out parents in a team, so a rank tries its own again.
  direct_until_ = in_team_ ? now + 1s : never;
}

void InboundStream::leave_tree(Time now) noexcept {
  on_summons(std::array{PositionRange::of(position_)}, now);
}

void InboundStream::join_team(const TreeShape& tree, Position position) {
  in_team_ = true;
  on_welcome({.first_packet = first_sequence, .position = position});
  notices_ = std::vector<Delivery>();  // Only `started`, which is no news here.
  if (const auto parent = tree.parent_of(position)) parent_ = {*parent};
  for (const PositionRange child : tree.children_of(position)) {
    if (!subtree_) subtree_ = std::make_unique<Subtree>(context_.pool);
    subtree_->expect(child, slots_);
  }
}

void InboundStream::on_report(const Report& report, Time now) {
  const auto is_member = [](Report::State state) {
    return state == Report::State::following || state == Report::State::confirmed;
  };
  if (sender_done_ || !is_member(state_) || !is_member(report.state) ||
      report.position == position_ || now >= confirms_alone_at()) {
    ++counters_.dropped_unneeded;
    return;
  }
  if (!subtree_) subtree_ = std::make_unique<Subtree>(context_.pool);
  // The child has delayed its acknowledgement already, so we wait only for its siblings.
  if (subtree_->add(report, now))
    unreported_since_ = std::min(unreported_since_, now - (3 * report_period / 4));
}

void InboundStream::on_welcome(const Verdict& welcome) {
  state_ = Report::State::following;
  position_ = welcome.position;
  if (buffers_) {
    // We have joined again. What we lack from before the new start is a gap.
    if (welcome.first_packet > buffers_->window.acknowledged()) ++overruns_;
    buffers_->window.give_up(welcome.first_packet);
    buffers_->assembler.mark(welcome.first_packet, welcome.first_message);
    sent_ = std::max(sent_, welcome.first_packet);
    return;
  }
  slots_ = slots_given(welcome.window);
  buffers_.emplace(welcome, stream_, slots_, context_);
  started_ = true;
  if (sender_.peer) {
    log_line(LogLevel::info, "stream {}: receiving from {}, starting at message {}", stream_,
             *sender_.peer, welcome.first_message);
  }
  sent_ = ask_before_ = reported_consumed_ = welcome.first_packet;
  notices_.push_back(
      {.kind = Delivery::Kind::started, .stream = stream_, .number = welcome.first_message});
}

void InboundStream::on_other_version(std::string reason) {
  senders_reason_ = std::move(reason);
  lose_sender(Delivery::Kind::refused, Status::unsupported);
}

void InboundStream::lose_sender(Delivery::Kind kind, Status status) noexcept {
  sender_done_ = true;
  // A stream that never started needs no end.
  if (!started_ && kind == Delivery::Kind::lost) over_ = true;
  if (!over_ && !final_delivery_)
    final_delivery_ = {.kind = kind, .status = status, .stream = stream_};
}

[[gnu::flatten]] void InboundStream::on_data(const PacketHeader& header, Bytes body, Time now) {
  const Sequence sequence = widen(header.sequence, sent_);
  const bool resent = (header.flags & PacketHeader::resent) != 0;
  if (!buffers_ || over_ || final_delivery_ || !buffers_->window.wants(sequence)) {
    ++counters_.dropped_unneeded;
  } else if (!accepting_) [[unlikely]] {
    ++counters_.dropped_unneeded;
    note_sent(sequence + 1, (header.flags & PacketHeader::pause) != 0);
  } else if (accept(*buffers_, sequence, body, {now, resent})) {
    stride_ = header.row_or_stride * PacketHeader::stride_unit;
    const Time previous_data = std::exchange(last_data_, now);
    sender_paused_ = (header.flags & PacketHeader::pause) != 0;
    flow_was_broken_ =
        flow_was_broken_ || now - previous_data > report_period + context_.options.read_delay;
    note_sent(sequence + 1, sender_paused_);
    if (resent) ++counters_.retransmissions;
    if (buffers_->window.has_parities(sequence))
      restore_block(*buffers_, block_start(sequence), now);
  } else {
    return;
  }
  note_packet(header.serial, now);
  note_unreported(now);
}

[[gnu::flatten]] std::size_t InboundStream::on_fragments(std::span<const Datagram> packets,
                                                         Time now) {
  if (bytes_to_come_ == 0 || !buffers_ || !takes_data() || now != last_data_) return 0;
  ReceiveWindow& window = buffers_->window;
  const Sequence first = sent_;
  const std::span<ReceivedBlock::Slot> slots = window.slots_to_fill(first);
  FragmentRun run(stream_, first);
  std::size_t count = 0;
  for (const std::size_t most = std::min(packets.size(), slots.size()); count < most; ++count) {
    const Bytes packet = packets[count].payload;
    ReceivedBlock::Slot& slot = slots[count];
    if (packet.size() > context_.packet_size || !run.read_next(packet, slot.symbol)) break;
    slot.keep_head(packet.subspan(PacketHeader::size));
    slot.arrived = now;
    slot.repaired = false;
  }
  std::byte* const memory =
      count > 0 ? buffers_->assembler.memory_for(slots[0].symbol, first, window) : nullptr;
  if (memory == nullptr) return 0;
  // A pass of its own, since a copy pushes the next heads out of the cache.
  for (ReceivedBlock::Slot& slot : slots.first(count)) slot.move_body(memory);
  path_.note_packets(run.serial(), static_cast<std::uint32_t>(count));
  const Symbol& last = slots[count - 1].symbol;
  buffers_->assembler.note_run(first + count - 1);
  window.note_filled(count);
  counters_.packets += count;
  counters_.packet_bytes += run.bytes();
  bytes_to_come_ = last.total - last.offset - last.body.size();
  sender_paused_ = false;
  note_sent(first + count, false);
  note_unreported(now);
  return count;
}

void InboundStream::on_parity(const PacketHeader& header, Bytes body, Time now) {
  note_packet(header.serial, now);
  note_unreported(now);
  const Sequence block = block_start(widen(header.sequence, sent_));
  if (!buffers_ || !takes_data() || body.size() < Symbol::packed_head ||
      !buffers_->window.store_parity(block, header.row_or_stride, body)) {
    ++counters_.dropped_unneeded;
    return;
  }
  ++counters_.parities;
  restore_block(*buffers_, block, now);
}

bool InboundStream::accept(Buffers& buffers, Sequence sequence, Bytes bytes, Arrival arrival) {
  Symbol& symbol = buffers.window.symbol_to_read(sequence);
  if (!symbol.read(bytes, stream_, sequence)) {
    ++counters_.dropped_malformed;
    return false;
  }
  if (sequence >= sent_)
    bytes_to_come_ = symbol.fragment ? symbol.total - symbol.offset - symbol.body.size() : 0;
  buffers.window.store(sequence, bytes, arrival,
                       buffers.assembler.memory_for(symbol, sequence, buffers.window));
  if (arrival.repaired) path_.note_repair();
  return true;
}

// A damaged parity restores symbols with wrong checksums, and so does a damaged body that had none.
// More parity might fare no better, so the packets themselves are asked for.
[[gnu::noinline]] void InboundStream::restore_block(Buffers& buffers, Sequence block, Time now) {
  BlockSet missing;
  auto restored = buffers.window.restore(block, context_.coder, missing);
  for (std::size_t i = 0; !restored.empty(); ++i) {
    if (!missing[i]) continue;
    if (!accept(buffers, block + i, restored.front(), {now, true}))
      buffers.window.forgo_parity(block);
    restored = restored.subspan(1);
  }
}

void InboundStream::release() noexcept {
  if (over_ && buffers_) {
    buffers_.reset();
    context_.blocks.shrink();
    context_.messages.shrink();
  }
  if (buffers_) buffers_->assembler.release(buffers_->window);
}

bool InboundStream::has_work() const noexcept {
  return !over_ && (!notices_.empty() || final_delivery_ || at_end() ||
                    (buffers_ && buffers_->assembler.has_work(buffers_->window)));
}

void InboundStream::take(std::vector<Delivery>& out) {
  if (over_ || out.capacity() - out.size() <= notices_.size()) return;
  out.insert(out.end(), notices_.begin(), notices_.end());
  notices_.clear();
  if (buffers_) {
    buffers_->assembler.take(buffers_->window, out);
    if (buffers_->assembler.has_work(buffers_->window)) return;
  }
  if ((!at_end() && !final_delivery_) || out.size() == out.capacity()) return;
  // Whatever became of the sender, a stream that is all here has ended well.
  out.push_back(at_end() ? Delivery{.kind = Delivery::Kind::ended, .stream = stream_}
                         : final_delivery_.value_or(Delivery{}));
  out.back().number = next_message();
  log_line(LogLevel::info, "stream {}: {} at message {}{}{}", stream_, to_string(out.back().kind),
           out.back().number, senders_reason_.empty() ? "" : ": ", senders_reason_);
  over_ = urgent_ = true;
  if (out.back().kind != Delivery::Kind::ended) end_.reset();
  if (context_.options.confirm_at_end) confirm();
}

void InboundStream::confirm() noexcept {
  if (!over_ || !end_ || state_ != Report::State::following) return;
  state_ = Report::State::confirmed;
  urgent_ = prompt_ = true;
}

void InboundStream::leave(std::string_view reason) {
  if (state_ >= Report::State::confirmed) return;
  state_ = Report::State::leaving;
  leave_reason_ = reason.substr(0, max_text_size);
  over_ = urgent_ = true;
}

Time InboundStream::silence_due() const noexcept {
  // A rank may compute, or stand in a debugger, for as long as it likes.
  if (in_team_) return never;
  return last_chance_ends_ != never ? last_chance_ends_
                                    : last_heard_ + context_.options.deadline - last_chance;
}

// In two steps, so that a receiver which was stopped itself listens before it blames the sender.
void InboundStream::check_silence(Time now) noexcept {
  if (sender_done_ || now < silence_due()) return;
  if (last_chance_ends_ == never) {
    last_chance_ends_ = now + last_chance;
    return;
  }
  lose_sender(Delivery::Kind::lost, Status::timed_out);
  timed_out_ = true;
}

// Waking for each packet costs more than all the rest of the work, and slows the sender's host too.
Time InboundStream::coalesce_until() const noexcept {
  // The delay that a small message may suffer when the sender has more waiting behind it.
  const Duration behind_a_backlog = std::min<Duration>(200us, 32 * packet_gap_);
  const Duration to_message_end =
      static_cast<Duration::rep>(bytes_to_come_ / context_.packet_size) * packet_gap_;
  // The sender keeps three strides within what the receive queue holds.
  const Duration::rep most_packets = stride_ != 0 ? stride_ : 32;
  const Duration patience = std::max<Duration>(
      sender_paused_ ? 0s
                     : std::min(std::max(to_message_end / 2, behind_a_backlog), report_period / 2),
      context_.options.read_delay);
  const Duration rest = std::min(patience, most_packets * packet_gap_);
  return flow_was_broken_ || rest <= 2 * packet_gap_ ? Time{} : last_heard_ + rest;
}

}  // namespace verbcast::detail
