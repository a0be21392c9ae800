// The collectives of one communicator, by way of multicast. One rank of each node, its leader, is
// in a team with the other leaders, and the host MPI serves the ranks within a node.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <verbcast/team.hpp>

#include "buffer.hpp"

namespace pmpi {

/// A barrier of the leaders, which each enters when it has no more use for the team.
struct Farewell {
  OwnComm leaders;
  MPI_Request request = MPI_REQUEST_NULL;

  bool is_complete();
};

/// Every call is collective over the communicator, and may throw HostError and verbcast::Error.
class Relay {
 public:
  /// If there can be no team, every rank's trouble() says why, and nothing else may be called.
  explicit Relay(MPI_Comm comm);
  [[nodiscard]] const std::string& trouble() const noexcept { return trouble_; }

  void broadcast(const Buffer& buffer, int root);
  /// `blocks` has one for each rank, of less than 2 GiB in all. Without `mine`, ours is in place.
  void allgather(const std::optional<Buffer>& mine, std::span<const Buffer> blocks);
  void barrier();
  /// Whether this rank would need a second buffer for an allgather. It is not collective.
  [[nodiscard]] bool needs_a_copy(std::span<const Buffer> blocks) const;

  [[nodiscard]] bool is_leader() const noexcept { return team_ != nullptr; }
  /// Known to leaders: multicast has stopped, and they have all gone over to the host MPI.
  [[nodiscard]] bool has_fallen_back() const noexcept { return fallen_back_; }

  void say_farewell();
  /// After say_farewell(): leaves the group once nobody needs a repair from this rank.
  Farewell drain();

 private:
  struct Place {
    int node = 0;
    int local_rank = 0;
  };

  void form_team();
  void broadcast_in_node(std::span<std::byte> bytes, int local_root) const;
  void broadcast_to_nodes(std::span<std::byte> bytes, int root_node);
  void gather_in_node(std::span<std::byte> block, const std::vector<std::size_t>& sizes) const;
  void allgather_of_nodes(std::span<std::byte> all, const std::vector<std::size_t>& sizes);
  void complete(verbcast::Ticket ticket);
  template <typename Done>
  void await(Done done);

  OwnComm node_;
  Farewell farewell_;
  int rank_;
  int local_size_ = 0;
  Place place_;
  std::vector<Place> places_;
  std::vector<std::size_t> by_node_;  // The ranks, in the order of their places.
  std::unique_ptr<verbcast::Team> team_;
  std::string trouble_;
  bool fallen_back_ = false;
};

}  // namespace pmpi
