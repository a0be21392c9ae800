// How ranks come to be a team, or all come to the same error.
#pragma once

#include <functional>
#include <memory>

#include "team/team_driver.hpp"

namespace verbcast::detail {

struct FormationExtras {
  bool mail = false;  ///< As in TeamTerms, and alike at all ranks.
  /// Called once at every rank, before the first exchange, while rank 0 claims the group.
  std::function<void()> meanwhile{};
};

/// Throws Error, and whatever `exchange` throws.
std::unique_ptr<TeamDriver> form_team(RankInfo self, const Exchange& exchange,
                                      const TeamOptions& options,
                                      const FormationExtras& extras = {});

}  // namespace verbcast::detail
