// Which repairs are still to be sent, out of all that receivers have asked for.
#pragma once

#include <array>
#include <map>
#include <memory_resource>
#include <optional>

#include "stream/wire/parity.hpp"

namespace verbcast::detail {

/// A report names the last packet that its receiver heard. A repair sent after that one is still on
/// its way, and counts towards the need; one sent before it was lost. So no timer has to guess.
///
/// Repairs go out in sweeps from the oldest packet to the newest, as a disk's elevator does. So a
/// receiver that asks for the same old packets for ever cannot starve another's repairs.
class RepairPlan {
 public:
  /// Of one block: either these packets, or so many parities from `first_row` on.
  struct Task {
    Sequence block = 0;
    BlockSet packets{};
    std::size_t parities = 0;
    std::size_t first_row = 0;
  };

  /// Adds a receiver's need: `missing`, or as many `parities` if that is not 0. `heard` is the
  /// serial that its report names. Returns whether a repair of the same loss has been sent before,
  /// in vain.
  bool request(Sequence block, BlockSet missing, std::size_t parities, Serial heard);
  /// Parity needs its whole block, so a block that is partly released falls back on packets.
  void release(Sequence before);

  [[nodiscard]] std::size_t waiting() const noexcept { return waiting_; }
  /// Requires waiting() > 0.
  [[nodiscard]] Task next() const noexcept;
  void sent_packet(Sequence sequence, Serial serial);
  void sent_parity(Sequence block, Serial serial);

 private:
  struct Block {
    BlockSet packets_wanted;
    std::size_t parities_wanted = 0;
    std::array<Serial, block_size> resent_as{};  // 0 for a packet that was never resent.
    std::size_t parities_sent = 0;
    std::array<Serial, parity_rows> parity_sent_as{};

    [[nodiscard]] std::size_t wanted() const noexcept {
      return packets_wanted.count() + parities_wanted;
    }
  };

  [[nodiscard]] std::optional<Task> first_from(Sequence sequence) const noexcept;

  std::pmr::unsynchronized_pool_resource pool_;  // So that steady loss allocates nothing.
  std::pmr::map<Sequence, Block> blocks_{&pool_};
  Sequence sweep_ = 0;  // How far the present sweep has come.
  std::size_t waiting_ = 0;
};

}  // namespace verbcast::detail
