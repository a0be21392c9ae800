// One collective by way of multicast. The leaders of the nodes share a channel, and each serves
// the other ranks of its node by the host MPI's messages.
#pragma once

#include <optional>
#include <span>

#include "buffer.hpp"
#include "channel.hpp"
#include "cost_model.hpp"
#include "placement.hpp"

namespace pmpi {

/// Each collective returns Way::multicast, or why multicast is given up from this call on. That is
/// the same at all ranks, since it travels with the data. They throw HostError and runtime_error.
class Relay {
 public:
  /// `channel` is needed only at a leader. With no `model`, multicast is kept however slow it is.
  Relay(Handle comm, const Placement& placement, Channel* channel, std::uint64_t context,
        Messenger messenger, const CostModel* model)
      : comm_(comm),
        places_(placement),
        channel_(channel),
        context_(context),
        messenger_(std::move(messenger)),
        model_(model) {}

  Way broadcast(const Buffer& buffer, std::size_t root);
  /// `blocks` has one for each rank, of less than 2 GiB in all. Without `mine`, ours is in place.
  Way allgather(const std::optional<Buffer>& mine, std::span<const Buffer> blocks);
  /// Whether this rank would need a second buffer for an allgather. It is not collective.
  [[nodiscard]] bool needs_a_copy(std::span<const Buffer> blocks) const;

 private:
  /// Unless these return Way::multicast, the piece has not been delivered.
  Way lead_broadcast(std::span<std::byte> piece, std::size_t root, bool may_give_up);
  Way follow_broadcast(std::span<std::byte> piece, std::size_t root, bool may_give_up);
  /// `node_blocks` lie end to end in `all`.
  Way exchange_with_nodes(std::span<const std::span<std::byte>> node_blocks,
                          std::span<std::byte> all);
  Way judge(Operation operation, std::size_t bytes);
  Way accept(const Mailbox::Receive& letter);

  [[nodiscard]] int leader() const noexcept { return places_.leaders[places_.own_node()]; }

  Handle comm_;
  const Placement& places_;
  Channel* channel_;
  std::uint64_t context_;
  Messenger messenger_;
  const CostModel* model_;
};

}  // namespace pmpi
