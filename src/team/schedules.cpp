#include "team/schedules.hpp"

#include <algorithm>
#include <cstring>

#include "base/errors.hpp"

namespace verbcast::detail {

double allgather_share(std::size_t own, std::size_t most_received) noexcept {
  constexpr std::size_t unpaced = 4096;  // Blocks of a packet or so are not worth slowing.
  return std::min(
      1.0, static_cast<double>(own + unpaced) / static_cast<double>(most_received + unpaced));
}

Collective broadcast_schedule(RankInfo self, std::span<std::byte> data, std::size_t root) {
  require_within<std::size_t>("the root", root, 0, self.size - 1);
  Collective result{Collective::Kind::broadcast};
  Collective::Step& step = result.steps.emplace_back();
  if (root != self.rank) {
    step.receives.push_back({root, data});
  } else if (self.size > 1) {
    step.sends.push_back({data});
  }
  return result;
}

Collective allgather_schedule(RankInfo self, Bytes mine, std::span<std::byte> all,
                              std::span<const std::size_t> sizes) {
  if (sizes.size() != self.size) {
    throw make_error(Status::invalid_argument, "a team of {} needs as many sizes, not {}",
                     self.size, sizes.size());
  }
  Collective result{Collective::Kind::allgather};
  Collective::Step& step = result.steps.emplace_back();
  std::span<std::byte> rest = all;
  std::span<std::byte> own;
  for (std::size_t rank = 0; rank < self.size; ++rank) {
    if (sizes[rank] > rest.size()) {
      throw make_error(Status::invalid_argument, "the blocks do not fit in {} bytes", all.size());
    }
    if (rank == self.rank) {
      own = rest.first(sizes[rank]);
    } else {
      step.receives.push_back({rank, rest.first(sizes[rank])});
    }
    rest = rest.subspan(sizes[rank]);
  }
  if (mine.size() != own.size()) {
    throw make_error(Status::invalid_argument, "this rank's block must have {} bytes, not {}",
                     own.size(), mine.size());
  }
  if (!own.empty() && mine.data() != own.data()) std::memmove(own.data(), mine.data(), own.size());
  if (self.size > 1) step.sends.push_back({own});
  step.share = allgather_share(own.size(), all.size() - rest.size() - std::ranges::min(sizes));
  return result;
}

Collective barrier_schedule(RankInfo self) {
  Collective result = allgather_schedule(self, {}, {}, std::vector<std::size_t>(self.size));
  result.kind = Collective::Kind::barrier;
  return result;
}

}  // namespace verbcast::detail
