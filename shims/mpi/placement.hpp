// Where the ranks of a communicator are.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "abi.hpp"

namespace pmpi {

/// A node's leader is its process with the lowest rank in MPI_COMM_WORLD, so that communicators of
/// the same processes have the same leaders, in whatever order their ranks are.
struct Placement {
  /// `node_names` has a number for each process of the job. Empty if `comm` has others too.
  static std::optional<Placement> of(Handle comm, std::span<const std::uint64_t> node_names);

  [[nodiscard]] std::size_t nodes() const noexcept { return leaders.size(); }
  [[nodiscard]] std::size_t own_node() const noexcept { return node[rank]; }
  [[nodiscard]] bool is_leader() const noexcept { return process[rank] == leaders[own_node()]; }
  [[nodiscard]] bool shares_nodes() const noexcept { return nodes() < process.size(); }

  std::size_t rank = 0;
  std::vector<int> process{};             ///< For each rank, its rank in MPI_COMM_WORLD,
  std::vector<std::size_t> node{};        ///< and its node.
  std::vector<int> leaders{};             ///< For each node; they ascend.
  std::vector<std::size_t> by_node{};     ///< The ranks, in the order of their nodes.
  std::vector<std::size_t> neighbours{};  ///< The other ranks on this node.
};

}  // namespace pmpi
