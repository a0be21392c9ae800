#include "stream/repair_plan.hpp"

#include "stream/parity.hpp"

namespace verbcast::detail {

void RepairPlan::request(Sequence block, BlockSet missing, std::size_t parities, Serial heard) {
  Block& plan = blocks_[block];
  waiting_ -= plan.wanted();
  std::size_t coming = plan.parities_wanted +
                       static_cast<std::size_t>(std::ranges::count_if(
                           plan.parities_sent, [heard](Serial each) { return each > heard; }));
  for (std::size_t i = 0; i < block_size; ++i) {
    if (missing[i] && (plan.packets_wanted[i] || plan.resent_as[i] > heard)) {
      missing.reset(i);
      ++coming;
    }
  }
  const std::size_t more = parities - std::min(parities, coming);
  if (parities > 0 && plan.parities_sent.size() + plan.parities_wanted + more <= parity_rows) {
    plan.parities_wanted += more;
  } else {
    plan.packets_wanted |= missing;
  }
  waiting_ += plan.wanted();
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

RepairPlan::Task RepairPlan::next() const noexcept {
  for (const auto& [block, plan] : blocks_) {
    if (plan.packets_wanted.any()) return {block, plan.packets_wanted};
    if (plan.parities_wanted > 0)
      return {block, {}, plan.parities_wanted, plan.parities_sent.size()};
  }
  return {};
}

void RepairPlan::sent_packet(Sequence sequence, Serial serial) {
  Block& plan = blocks_.at(block_start(sequence));
  plan.packets_wanted.reset(sequence % block_size);
  plan.resent_as[sequence % block_size] = serial;
  --waiting_;
}

void RepairPlan::sent_parity(Sequence block, Serial serial) {
  Block& plan = blocks_.at(block);
  --plan.parities_wanted;
  plan.parities_sent.push_back(serial);
  --waiting_;
}

}  // namespace verbcast::detail
