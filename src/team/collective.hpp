// One collective at one rank, as a schedule: steps of sends and receives, like the rounds of
// libNBC.
#pragma once

#include <span>
#include <vector>

#include <verbcast/datagram.hpp>

namespace verbcast::detail {

/// A step begins when the one before has received all, and has put all its sends in the window. So
/// a step may send what an earlier one received, as the inner nodes of a tree do.
///
/// A rank's sends travel in one stream, so each receiver must take them in the order that they were
/// sent, and before it waits for anything that depends on a later one.
struct Collective {
  enum class Kind : std::uint8_t { broadcast = 1, allgather = 2, barrier = 3 };
  static constexpr std::uint32_t all_ranks = UINT32_MAX;

  struct Send {
    Bytes rest{};
    std::uint32_t to = all_ranks;
    bool begun = false;
  };
  struct Receive {
    std::size_t rank = 0;
    std::span<std::byte> rest{};
    bool begun = false;
  };
  /// Sends and receives are removed as they complete.
  struct Step {
    std::vector<Send> sends{};
    std::vector<Receive> receives{};  ///< At most one from each rank.
    double share = 1;                 ///< The part of the busiest link that this rank may use.
  };

  Kind kind = Kind::barrier;
  std::vector<Step> steps{};
};

/// Goes ahead of the data of each Send, as a message of its own.
struct Preface {
  Collective::Kind kind = Collective::Kind::barrier;
  bool degraded = false;     ///< Some of the collective has gone by unicast.
  std::uint32_t number = 0;  ///< Of the collective.
  std::uint64_t size = 0;
  std::uint32_t to = Collective::all_ranks;

  static constexpr void fields(auto& wire, auto& self) {
    wire(self.kind, self.degraded, self.number, self.size, self.to);
  }
};

constexpr const char* name_of(Collective::Kind kind) noexcept {
  switch (kind) {
    case Collective::Kind::broadcast: return "broadcast";
    case Collective::Kind::allgather: return "allgather";
    case Collective::Kind::barrier: return "barrier";
  }
  return "unknown collective";
}

}  // namespace verbcast::detail
