#include "stream/send/repair_plan.hpp"

namespace verbcast::detail {

bool RepairPlan::request(Sequence block, BlockSet missing, std::size_t parities, Serial heard) {
  Block& plan = blocks_[block];
  waiting_ -= plan.wanted();
  std::size_t coming =
      plan.parities_wanted + static_cast<std::size_t>(std::ranges::count_if(
                                 std::span(plan.parity_sent_as).first(plan.parities_sent),
                                 [heard](Serial each) { return each > heard; }));
  bool in_vain = false;
  for (std::size_t i = 0; i < block_size; ++i) {
    if (!missing[i]) continue;
    if (plan.packets_wanted[i] || plan.resent_as[i] > heard) {
      missing.reset(i);
      ++coming;
    } else {
      in_vain = in_vain || plan.resent_as[i] != 0;
    }
  }
  const std::size_t more = parities - std::min(parities, coming);
  if (parities > 0 && plan.parities_sent + plan.parities_wanted + more <= parity_rows) {
    plan.parities_wanted += more;
    in_vain = more > 0 && (in_vain || plan.parities_sent > 0);
  } else {
    plan.packets_wanted |= missing;
  }
  waiting_ += plan.wanted();
  return in_vain;
}

void RepairPlan::release(Sequence before) {
  while (!blocks_.empty() && blocks_.begin()->first < before) {
    auto& [block, plan] = *blocks_.begin();
    waiting_ -= plan.wanted();
    if (block + block_size > before) {
      plan.parities_wanted = 0;
      plan.packets_wanted &= ~BlockSet{} << (before - block);
      waiting_ += plan.wanted();
      return;
    }
    blocks_.erase(blocks_.begin());
  }
}

std::optional<RepairPlan::Task> RepairPlan::first_from(Sequence sequence) const noexcept {
  for (auto each = blocks_.lower_bound(block_start(sequence)); each != blocks_.end(); ++each) {
    const auto& [block, plan] = *each;
    const BlockSet packets =
        plan.packets_wanted & (~BlockSet{} << (sequence - std::min(block, sequence)));
    if (packets.any()) return Task{block, packets};
    if (plan.parities_wanted > 0) return Task{block, {}, plan.parities_wanted, plan.parities_sent};
  }
  return std::nullopt;
}

RepairPlan::Task RepairPlan::next() const noexcept {
  const std::optional<Task> ahead = first_from(sweep_);
  return ahead ? *ahead : first_from(0).value_or(Task{});
}

void RepairPlan::sent_packet(Sequence sequence, Serial serial) {
  Block& plan = blocks_.at(block_start(sequence));
  plan.packets_wanted.reset(sequence % block_size);
  plan.resent_as[sequence % block_size] = serial;
  sweep_ = sequence + 1;
  --waiting_;
}

void RepairPlan::sent_parity(Sequence block, Serial serial) {
  Block& plan = blocks_.at(block);
  --plan.parities_wanted;
  plan.parity_sent_as[plan.parities_sent++] = serial;
  sweep_ = block + block_size - (plan.parities_wanted > 0 ? 1 : 0);
  --waiting_;
}

}  // namespace verbcast::detail
