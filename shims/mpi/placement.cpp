#include "placement.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "host.hpp"

namespace pmpi {
namespace {

std::vector<int> ranks_in_world(Handle comm) {
  const Host& mpi = host();
  std::vector<int> ranks(static_cast<std::size_t>(size_of(comm)));
  std::iota(ranks.begin(), ranks.end(), 0);
  if (comm == mpi.comm_world) return ranks;
  std::vector<int> in_world(ranks.size());
  Handle own = 0;
  Handle world = 0;
  check(mpi.comm_group(comm, &own));
  check(mpi.comm_group(mpi.comm_world, &world));
  check(mpi.group_translate_ranks(mpi.clean(own), size_of(comm), ranks.data(), mpi.clean(world),
                                  in_world.data()));
  mpi.group_free(&own);
  mpi.group_free(&world);
  return in_world;
}

}  // namespace

std::optional<Placement> Placement::of(Handle comm, std::span<const std::uint64_t> node_names) {
  Placement all{.rank = static_cast<std::size_t>(rank_in(comm)), .process = ranks_in_world(comm)};
  if (std::ranges::count(all.process, undefined_rank) > 0) return std::nullopt;
  const auto name_of = [&](int process) { return node_names[static_cast<std::size_t>(process)]; };

  std::vector<int> ascending = all.process;
  std::ranges::sort(ascending);
  std::map<std::uint64_t, std::size_t> nodes;
  for (const int process : ascending) {
    if (nodes.emplace(name_of(process), nodes.size()).second) all.leaders.push_back(process);
  }
  for (const int process : all.process) all.node.push_back(nodes[name_of(process)]);
  for (std::size_t rank = 0; rank < all.node.size(); ++rank) {
    all.by_node.push_back(rank);
    if (rank != all.rank && all.node[rank] == all.own_node()) all.neighbours.push_back(rank);
  }
  std::ranges::stable_sort(all.by_node, {}, [&](std::size_t rank) { return all.node[rank]; });
  return all;
}

}  // namespace pmpi
