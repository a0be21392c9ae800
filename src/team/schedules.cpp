#include "team/schedules.hpp"

#include <algorithm>
#include <cstring>

#include "base/errors.hpp"

namespace verbcast::detail {
namespace {

using Step = Collective::Step;

/// The blocks of an allgather, which lie end to end. A barrier has none.
class Blocks {
 public:
  Blocks() = default;
  Blocks(std::span<std::byte> all, std::span<const std::size_t> sizes) : all_(all), offsets_{0} {
    for (const std::size_t size : sizes) {
      if (size > all.size() - offsets_.back())
        throw make_error(Status::invalid_argument, "the blocks do not fit in {} bytes", all.size());
      offsets_.push_back(offsets_.back() + size);
    }
  }

  [[nodiscard]] std::span<std::byte> of_ranks(std::size_t first, std::size_t end) const noexcept {
    if (offsets_.empty()) return {};
    return all_.subspan(offsets_[first], offsets_[end] - offsets_[first]);
  }
  /// In the tree of rank 0.
  [[nodiscard]] std::span<std::byte> of(PositionRange subtree) const noexcept {
    return of_ranks(subtree.first + 1, subtree.end + 1);
  }

 private:
  std::span<std::byte> all_;
  std::vector<std::size_t> offsets_;
};

/// Adds two steps, which bring each group's blocks to its leader. The groups are those of `level`;
/// above the top level, rank 0 leads all. The caller adds the rest to the second.
Step& gather(Collective& collective, RankInfo self, const Blocks& blocks, unsigned level) {
  const TreeShape tree = self.tree();
  Step& first = collective.steps.emplace_back();
  for (const PositionRange child : self.subtrees_of(self.rank)) {
    if (tree.level_of(child.first) < level)
      first.receives.push_back({{self.rank_at(child.first, 0), true}, blocks.of(child)});
  }
  Step& second = collective.steps.emplace_back();
  if (self.rank == 0) return second;
  const Position own = self.position_of(self.rank, 0);
  if (tree.level_of(own) < level)
    second.sends.push_back({blocks.of(tree.group_of(own, tree.level_of(own))), true});
  return second;
}

void gather_and_multicast(Collective& collective, RankInfo self, const Blocks& blocks) {
  Step& last = gather(collective, self, blocks, self.tree().levels() + 1);
  if (self.rank != 0) {
    last.receives.push_back({{0}, blocks.of_ranks(0, self.size)});
  } else if (self.size > 1) {
    last.sends.push_back({blocks.of_ranks(0, self.size)});
  }
}

/// The highest level whose groups are small enough to be gathered.
unsigned gathering_level(RankInfo self, const Blocks& blocks) {
  // Beyond these, to carry the data twice costs more than the packets that it saves.
  constexpr std::size_t largest_mean_block = 1024;
  constexpr std::size_t largest_group = std::size_t{64} << 10;
  const TreeShape tree = self.tree();
  const std::size_t total = blocks.of_ranks(0, self.size).size();
  if (total > self.size * largest_mean_block) return 0;
  if (total <= largest_group) return tree.levels() + 1;
  for (unsigned level = 1; level <= tree.levels(); ++level) {
    for (Position first = 0; first < tree.size(); first = tree.group_of(first, level).end) {
      if (blocks.of(tree.group_of(first, level)).size() > largest_group) return level - 1;
    }
  }
  return tree.levels();
}

/// For a step in which this rank is one of several roots, and `turn` of them come before it.
void pace(Step& step, std::size_t turn, const AllgatherLimits& limits) {
  // Each root also costs a preface, and its reports.
  const auto weight = [&](Bytes block) {
    return static_cast<double>(block.size() + (2 * limits.packet_size));
  };
  const double own = weight(step.sends.front().rest);
  double total = own;
  double least = own;
  for (const Collective::Receive& each : step.receives) {
    total += weight(each.rest);
    least = std::min(least, weight(each.rest));
  }
  // All at once, each with its part of the busiest link. While a rank sends alone, its own inbound
  // link is idle, and among few ranks that would count.
  const std::size_t roots = step.receives.size() + 1;
  step.share = {std::min(1.0, own / std::max(total - least, own)), static_cast<std::size_t>(own),
                static_cast<std::size_t>(total - own)};
  if (roots <= TreeShape::usual_fan) return;

  constexpr double least_at_once = 4;  // So that the link is not idle while one hands over.
  const auto burst = static_cast<double>(limits.burst);
  const double at_once = std::max(least_at_once, burst / (total / static_cast<double>(roots)));
  step.turn = turn;
  step.roots_at_once = static_cast<std::size_t>(at_once);
  step.share = {std::clamp(std::max(1.0, burst / own) / at_once, step.share.least, 1.0)};
}

}  // namespace

AllgatherLimits AllgatherLimits::of(const TeamTerms& terms, const LinkFacts& link) noexcept {
  // Several times what it takes one root to hand over to the next, and less than a switch holds.
  constexpr std::size_t microseconds = 50;
  std::size_t burst =
      std::clamp<std::size_t>(link.rate_mbps * microseconds / 8, 32 << 10, 768 << 10);
  if (link.receive_capacity != 0)
    burst = std::min(burst, link.receive_capacity * terms.packet_size / 2);
  return {terms.packet_size, terms.early_bytes(), burst};
}

Collective broadcast_schedule(RankInfo self, std::span<std::byte> data, std::size_t root) {
  require_within<std::size_t>("the root", root, 0, self.size - 1);
  Collective result{Collective::Kind::broadcast, root};
  Step& step = result.steps.emplace_back();
  if (root != self.rank) {
    step.receives.push_back({{root}, data});
  } else if (self.size > 1) {
    step.sends.push_back({data});
  }
  return result;
}

Collective allgather_schedule(RankInfo self, const AllgatherLimits& limits, Bytes mine,
                              std::span<std::byte> all, std::span<const std::size_t> sizes) {
  if (sizes.size() != self.size) {
    throw make_error(Status::invalid_argument, "a team of {} needs as many sizes, not {}",
                     self.size, sizes.size());
  }
  const Blocks blocks(all, sizes);
  const std::span<std::byte> own = blocks.of_ranks(self.rank, self.rank + 1);
  if (mine.size() != own.size()) {
    throw make_error(Status::invalid_argument, "this rank's block must have {} bytes, not {}",
                     own.size(), mine.size());
  }
  if (!own.empty() && mine.data() != own.data()) std::memmove(own.data(), mine.data(), own.size());

  const std::size_t total = blocks.of_ranks(0, self.size).size();
  Collective result{Collective::Kind::allgather, total};
  const TreeShape tree = self.tree();
  const unsigned level = gathering_level(self, blocks);
  if (level > tree.levels() || self.size == 1) {
    gather_and_multicast(result, self, blocks);
    return result;
  }
  // A rank that comes late could not hold so much, so a barrier goes first.
  if (total > limits.early_bytes) gather_and_multicast(result, self, {});

  Step& last = gather(result, self, blocks, level);
  std::optional<std::size_t> turn;
  const auto add_root = [&](std::size_t rank, std::span<std::byte> data) {
    if (rank != self.rank) return last.receives.push_back({{rank}, data});
    turn = last.receives.size();
    last.sends.push_back({data});
  };
  add_root(0, blocks.of_ranks(0, 1));
  for (Position first = 0; first < tree.size(); first = tree.group_of(first, level).end)
    add_root(self.rank_at(first, 0), blocks.of(tree.group_of(first, level)));
  if (turn) pace(last, *turn, limits);
  return result;
}

Collective barrier_schedule(RankInfo self) {
  Collective result{Collective::Kind::barrier};
  gather_and_multicast(result, self, {});
  return result;
}

}  // namespace verbcast::detail
