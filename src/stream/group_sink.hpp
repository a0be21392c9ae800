// Hands a sender's packets to a group, without a copy where the fabric can do that.
#pragma once

#include <vector>

#include <verbcast/endpoint.hpp>

#include "stream/sender_protocol.hpp"

namespace verbcast::detail {

class GroupSink final : public PacketSink {
 public:
  GroupSink(Endpoint& endpoint, Membership& member) noexcept
      : endpoint_(endpoint), member_(member) {}

  /// `memory` must outlive this. Throws Error.
  void register_memory(Bytes memory);
  /// The same, but if locked memory is short, the fabric copies.
  void try_to_register(Bytes memory);

  std::size_t send(std::span<const Message> packets) override;
  std::size_t queued() override;

 private:
  struct Registered {
    Bytes memory;
    Region region;
  };

  Region* region_for(const Message& packet) noexcept;

  Endpoint& endpoint_;
  Membership& member_;
  std::vector<Registered> regions_;
};

}  // namespace verbcast::detail
