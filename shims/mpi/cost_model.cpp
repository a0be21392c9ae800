#include "cost_model.hpp"

#include <algorithm>
#include <cmath>

#include "team/mailbox.hpp"

namespace pmpi {
namespace {

using namespace std::chrono_literals;

constexpr double clear_advantage = 1.25;
constexpr std::size_t kib = 1024;

}  // namespace

// The first call at each size may open connections, so no size is settled on after one call.
Trial::Trial(Handle comm, Broadcast broadcast)
    : comm_(comm), broadcast_(std::move(broadcast)), buffer_(64 * kib) {
  constexpr Seconds long_enough = 3ms;
  while (true) {
    const bool is_largest = buffer_.size() >= 4096 * kib;
    repeat();
    if (time_ >= long_enough || is_largest) repeat();
    if (time_ >= long_enough || is_largest) return;
    buffer_.resize(4 * buffer_.size());
    time_ = Seconds::max();
  }
}

Trial Trial::of_host(Handle comm) {
  return {comm, [comm](std::span<std::byte> bytes) {
            check(host().bcast(bytes.data(), static_cast<int>(bytes.size()), host().byte, 0, comm));
          }};
}

// From a common start to the slowest rank. The agreement on that time is the start of the next.
void Trial::repeat() {
  const auto start = Clock::now();
  broadcast_(buffer_);
  std::array<long long, 1> nanoseconds{(Clock::now() - start).count()};
  take_maxima(nanoseconds, comm_);
  time_ = std::min<Seconds>(time_, std::chrono::nanoseconds(nanoseconds[0]));
}

CostModel CostModel::compare(Trial by_host, Trial by_multicast, std::size_t nodes) {
  // A result near the threshold gets more rounds.
  const auto is_close = [&] {
    const double ratio = by_host.seconds_per_byte() / by_multicast.seconds_per_byte();
    return std::abs(std::log(ratio / clear_advantage)) < std::log(1.4);
  };
  for (int round = 0; round < 3 && is_close(); ++round) {
    by_multicast.repeat();
    by_host.repeat();
  }
  CostModel model;
  model.multicast_ = by_multicast.seconds_per_byte();
  model.host_ = by_host.seconds_per_byte();
  model.nodes_ = nodes;
  return model;
}

// A tree's time grows with the logarithm of the nodes, and on two it is that of one copy.
double CostModel::advantage(std::size_t nodes) const noexcept {
  const double measured = host_ / multicast_;
  if (nodes >= nodes_ || measured <= 1) return measured;
  const auto depth = [](std::size_t count) { return std::log2(static_cast<double>(count)) - 1; };
  return 1 + ((measured - 1) * depth(nodes) / depth(nodes_));
}

bool CostModel::multicast_wins(std::size_t nodes) const noexcept {
  return advantage(nodes) >= clear_advantage;
}

// What takes about half a millisecond. The steps lie midway between the usual rates of links.
std::size_t CostModel::min_bytes() const noexcept {
  const double rate = multicast_rate();
  if (rate < 3e8) return 8 * kib;
  return rate < 3e9 ? 64 * kib : 512 * kib;
}

std::size_t CostModel::min_bytes(Operation operation, std::size_t nodes,
                                 bool shares_nodes) const noexcept {
  // Ranks that share a node wait for its leader, which an eager broadcast would not make them do.
  const std::size_t not_eager = std::max(min_bytes(), verbcast::detail::Mailbox::eager_limit);
  if (operation == Operation::bcast) return shares_nodes ? not_eager : min_bytes();
  return nodes * not_eager;
}

// Whatever its broadcast, a host MPI's allgather takes from 1 to 2 times what the links need.
Seconds CostModel::host_time(Operation operation, std::size_t bytes,
                             std::size_t nodes) const noexcept {
  const double ratio =
      operation == Operation::bcast ? advantage(nodes) : std::min(advantage(nodes), 1.5);
  return Seconds(static_cast<double>(bytes) * multicast_ * ratio);
}

// In an allgather every link must carry all the blocks either way, so little is saved.
Seconds CostModel::saving(Operation operation, std::size_t bytes,
                          std::size_t nodes) const noexcept {
  const double ratio =
      operation == Operation::bcast ? advantage(nodes) : std::min(advantage(nodes), 1.1);
  return Seconds(static_cast<double>(bytes) * multicast_ * (ratio - 1));
}

}  // namespace pmpi
