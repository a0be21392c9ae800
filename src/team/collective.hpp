// One collective at one rank, as a schedule: steps of sends and receives, like the rounds of
// libNBC.
#pragma once

#include <span>
#include <vector>

#include "team/link_share.hpp"
#include "team/terms.hpp"

namespace verbcast::detail {

/// A step begins when the one before has received all, and has put all its sends in the window. So
/// a step may send what an earlier one received, as the inner nodes of a tree do.
///
/// A rank's sends travel in two streams. A receiver must take those of each in the order that they
/// were sent, and before it waits for anything that depends on a later one.
struct Collective {
  enum class Kind : std::uint8_t { broadcast = 1, allgather = 2, barrier = 3 };

  struct Send {
    Bytes rest{};
    bool upward = false;  ///< It goes to the rank's parent, and not to all.
    bool begun = false;
  };
  struct Receive {
    Origin origin{};
    std::span<std::byte> rest{};
    bool begun = false;
    bool done = false;
  };
  struct Step {
    std::vector<Send> sends{};        ///< They are removed as they complete.
    std::vector<Receive> receives{};  ///< In the order of their origins, and at most one from each.
    /// Where roots take turns: so many come before this rank, and so many may be under way at once.
    std::size_t turn = 0;
    std::size_t roots_at_once = 1;
    LinkShare share{};
  };

  Kind kind = Kind::barrier;
  std::uint64_t argument = 0;  ///< What ranks must agree on: the root, or an allgather's bytes.
  std::vector<Step> steps{};
};

/// The end of the error for ranks that disagree.
inline constexpr const char* same_collectives =
    "all ranks must start the same collectives with the same roots";

/// Goes ahead of the data of each Send, as a message of its own.
struct Preface {
  Collective::Kind kind = Collective::Kind::barrier;
  bool degraded = false;     ///< Some of the collective has gone by unicast.
  std::uint32_t number = 0;  ///< Of the collective.
  std::uint64_t size = 0;

  static constexpr void fields(auto& wire, auto& self) {
    wire(self.kind, self.degraded, self.number, self.size);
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
