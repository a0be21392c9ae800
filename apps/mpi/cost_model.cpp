#include "cost_model.hpp"

#include <algorithm>
#include <cmath>

#include "team/mailbox.hpp"

namespace pmpi {
namespace {

using namespace std::chrono_literals;

constexpr double clear_advantage = 1.25;
constexpr std::size_t kib = 1024;

/// From a common start to the slowest rank. The agreement on that is the start of the next.
Seconds time_of(Handle comm, const std::function<void()>& call) {
  const auto start = Clock::now();
  call();
  std::array<long long, 1> nanoseconds{(Clock::now() - start).count()};
  take_maxima(nanoseconds, comm);
  return std::chrono::nanoseconds(nanoseconds[0]);
}

}  // namespace

CostModel CostModel::measure(Handle comm, std::size_t nodes, const Broadcast& by_multicast) {
  std::vector<std::byte> scratch(64 * kib);
  const auto ours = [&] { return time_of(comm, [&] { by_multicast(scratch); }); };
  const auto theirs = [&] {
    return time_of(comm, [&] {
      check(host().bcast(scratch.data(), static_cast<int>(scratch.size()), host().byte, 0, comm));
    });
  };
  // Large enough for the rate to count, and not the latency.
  Seconds multicast = ours();
  while (multicast < 3ms && scratch.size() < 4096 * kib) {
    scratch.resize(4 * scratch.size());
    multicast = ours();
  }
  // Delays only ever add, and the first of each opens connections. A close result gets more rounds.
  Seconds by_host = theirs();
  const auto is_close = [&] {
    return std::abs(std::log(by_host / multicast / clear_advantage)) < std::log(1.4);
  };
  for (int round = 1; round < 2 || (round < 5 && is_close()); ++round) {
    if (multicast < 4 * by_host || multicast < 30ms) multicast = std::min(multicast, ours());
    if (by_host < 4 * multicast || by_host < 30ms) by_host = std::min(by_host, theirs());
  }
  CostModel model;
  model.multicast_ = multicast.count() / static_cast<double>(scratch.size());
  model.host_ = by_host.count() / static_cast<double>(scratch.size());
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

Seconds CostModel::host_time(std::size_t bytes, std::size_t nodes) const noexcept {
  return Seconds(static_cast<double>(bytes) * multicast_ * advantage(nodes));
}

// In an allgather every link must carry all the blocks either way, so little is saved.
Seconds CostModel::saving(Operation operation, std::size_t bytes,
                          std::size_t nodes) const noexcept {
  const double ratio =
      operation == Operation::bcast ? advantage(nodes) : std::min(advantage(nodes), 1.1);
  return Seconds(static_cast<double>(bytes) * multicast_ * (ratio - 1));
}

}  // namespace pmpi
