#include "stream/send/repairer.hpp"

#include <array>

namespace verbcast::detail {

// A receiver has no more repairs under way than may be in flight to it. So one that lacks a whole
// window makes the others' repairs wait for a few round trips at most.
bool Repairer::plan(const Branch& branch, std::span<const Need> needs) {
  const double of_path = std::min(1.0, emitter_.pacer().rate() / branch.path.rate());
  std::size_t budget =
      Branch::least_flight + static_cast<std::size_t>(branch.path.flight_limit() * of_path);
  // While no repair reaches the receiver, more than a probe would only take the link from others.
  constexpr unsigned hopeless_rounds = 3;
  if (branch.futile_rounds >= hopeless_rounds) budget = 2;
  std::optional<bool> first_in_vain;
  for (const Need& need : needs) {
    const Sequence block = block_start(widen(need.block, window_.sent()));
    if (block + block_size <= window_.oldest() || block >= window_.sent()) continue;
    const std::size_t gone = window_.oldest() - std::min(block, window_.oldest());
    const std::size_t unsent = block + block_size - std::min(block + block_size, window_.sent());
    BlockSet missing = need.missing & (~BlockSet{} << gone) & (~BlockSet{} >> unsent);
    const std::size_t count = missing.count();
    // Parity needs its whole block, and pays only where receivers have different losses.
    const bool may_use_parity = gone == 0 && unsent == 0 && receivers_.size() > 1;
    std::size_t parities = may_use_parity ? std::min<std::size_t>(need.parities, count) : 0;
    if (parities > budget || (parities == 0 && count > budget)) {
      if (first_in_vain) break;
      parities = 0;
      for (std::size_t i = block_size; missing.count() > budget;) missing.reset(--i);
    }
    const bool in_vain =
        plan_.request(block, missing, parities, widen(need.heard, emitter_.next_serial()));
    first_in_vain = first_in_vain.value_or(in_vain);
    budget -= parities > 0 ? parities : missing.count();
  }
  return first_in_vain.value_or(false);
}

// A receiver that is merely stopped sends no report, and so never gets here.
bool Repairer::note_futile(Branch& branch, Time now) noexcept {
  // Ten rounds of at least 40 ms outlast a burst of loss, and a switch that relearns a group.
  constexpr Duration least_round = std::chrono::milliseconds(40);
  constexpr unsigned enough_rounds = 10;
  branch.repaired_in_vain = true;
  if (now - branch.futile_round_began < std::max(least_round, branch.path.round_trip()))
    return false;
  branch.futile_round_began = now;
  return ++branch.futile_rounds % enough_rounds == 0;
}

void Repairer::send(std::size_t allowance, Time now) {
  const RepairPlan::Task task = plan_.next();
  if (task.parities > 0) {
    send_parities(task, allowance, now);
  } else {
    resend(task, allowance, now);
  }
}

void Repairer::resend(const RepairPlan::Task& task, std::size_t allowance, Time now) {
  std::array<Sequence, block_size> chosen{};
  for (std::size_t i = 0, count = 0; i < block_size && count < allowance; ++i) {
    if (!task.packets[i]) continue;
    chosen[count++] = task.block + i;
    PacketHeader header = emitter_.next_header(PacketType::data, task.block + i);
    header.flags = PacketHeader::resent;
    emitter_.add(window_.packet(task.block + i, header));
  }
  const Serial first = emitter_.next_serial();
  const std::size_t taken = emitter_.emit(now);
  for (std::size_t i = 0; i < taken; ++i) plan_.sent_packet(chosen[i], first + i);
  emitter_.counters().retransmissions += taken;
}

void Repairer::send_parities(const RepairPlan::Task& task, std::size_t allowance, Time now) {
  // Each parity reads its whole block, so a longer batch would hold up the reading of reports.
  constexpr std::size_t max_parity_batch = 16;
  const std::size_t count = std::min({task.parities, allowance, max_parity_batch});
  std::array<SymbolPieces, block_size> symbols;
  for (std::size_t i = 0; i < block_size; ++i) symbols[i] = window_.symbol(task.block + i);
  parity_packets_.resize(max_parity_batch * max_packet_size);
  const auto buffer = [this](std::size_t i) {
    return std::span(parity_packets_).subspan(i * max_packet_size, max_packet_size);
  };
  std::array<std::byte*, max_parity_batch> bodies{};
  for (std::size_t i = 0; i < count; ++i) bodies[i] = &buffer(i)[PacketHeader::size];
  const std::size_t size = coder_.encode(symbols, task.first_row, std::span(bodies).first(count));

  for (std::size_t i = 0; i < count; ++i) {
    PacketHeader header = emitter_.next_header(PacketType::parity, task.block);
    header.row_or_stride = static_cast<std::uint8_t>(task.first_row + i);
    encode(header, buffer(i));
    emitter_.add({.payload = buffer(i).first(PacketHeader::size + size)});
  }
  const Serial first = emitter_.next_serial();
  const std::size_t taken = emitter_.emit(now);
  for (std::size_t i = 0; i < taken; ++i) plan_.sent_parity(task.block, first + i);
  emitter_.counters().parities += taken;
}

}  // namespace verbcast::detail
